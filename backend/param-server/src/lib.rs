//! The parameter server: merges workers' pieces, reports ready, and applies the update on commit.
//! It does no I/O.

mod merge;
mod server;
#[cfg(test)]
mod tests;

pub use server::{CommitError, ParamServer, PushError, Pushed};
