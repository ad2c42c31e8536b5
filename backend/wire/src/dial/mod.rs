//! The dialling end of a link, which workers and parameter servers share.

mod client;
mod membership;

use std::time::Duration;

pub use client::{Endpoint, Socket, root_cause};
pub use membership::{Ending, Membership, Pulse};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the server refused ({status}): {detail}")]
    Refused { status: u16, detail: String },
    #[error("gave up reconnecting after {0:?}: {1}")]
    GaveUp(Duration, Box<Error>),
    #[error("the server is gone, or has evicted this process")]
    Disconnected,
}
