//! A parameter server, which holds one slice of a run. For one of Shoal's own models it sums the workers' gradients for
//! that slice, and updates the slice's weights when the engine commits a step. For a script it only sums.
//!
//! This crate does no I/O. The engine embeds one server, and `shoal_worker::slice_host` runs one in a process of its
//! own.
//!
//! Start with `slice.rs`. Its `SliceServer` is the parameter server, while `shoal_protocol::ParamServer` is only the API's
//! view of one. `weight_slice.rs` joins two halves: `reducer/` sums gradients, and keeps nothing from one round to the
//! next, while `parameters/` keeps the weights and the optimizer's state. `pass_slice.rs` is the slice of a script's run.
//! `peer_slice/` takes its place when the script's workers sum their passes among themselves.

mod block_sum;
mod config;
mod parameters;
mod pass_slice;
mod peer_slice;
mod reducer;
mod slice;
#[cfg(test)]
mod tests;
mod weight_slice;

pub use block_sum::{BlockCodec, BlockSum};
pub use config::SliceConfig;
pub use parameters::NonFiniteUpdate;
pub use peer_slice::{PeerOutput, PeerSlice};
pub use slice::{SavedBlock, SliceOutput, SliceServer};
