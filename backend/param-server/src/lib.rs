//! A parameter server, which owns one slice of the model: it sums the workers' gradients for that slice, and updates
//! the slice's weights when the engine commits a step.
//!
//! This crate does no I/O. The engine embeds one server, and `shoal_worker::slice_host` runs one in a process of its
//! own.
//!
//! Start with `server.rs`. Its `SliceServer` is the parameter server, while `shoal_protocol::ParamServer` is only the API's
//! view of one. It joins two halves: `reducer/` sums gradients, and keeps nothing from one round to
//! the next. `parameters/` keeps the weights and the optimizer's state.

mod config;
mod parameters;
mod reducer;
mod server;
#[cfg(test)]
mod tests;

pub use config::SliceConfig;
pub use parameters::NonFiniteUpdate;
pub use server::{SavedBlock, SliceOutput, SliceServer};
