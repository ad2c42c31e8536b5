//! Links between two workers of a script's run. They speak no HTTP, since each end knows whom to expect.
//!
//! `address.rs` says where a worker listens and what it tells its peers. `handshake.rs` makes a connection into one with a
//! known peer, and `link.rs` carries blocks over it.

mod address;
mod handshake;
mod link;

pub use address::{AddressError, AddressOptions};
pub use handshake::{Caller, HandshakeError, PeerSocket, accept, dial};
pub use link::{LinkError, LinkEvent, LinkSettings, block_channel, carry_blocks, share_memory};
