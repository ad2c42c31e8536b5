//! A run's training as one state machine, with no I/O and no clock.
//!
//! The `Engine` holds the coordinator, which decides who computes what, and carries out its decisions: it sends tasks
//! to workers and orders to parameter servers, collects their reports, and reports each step and validation. The caller
//! passes in what happened, with the time, and then calls `Engine::poll_output` until it returns `None`.
//!
//! Start with `engine.rs` (the inputs) and `output.rs`. There are two kinds of engine. In `builtin/`, parameter servers
//! own the weights of one of Shoal's own models. In `replicas/`, each worker is a script that holds the whole state.
//! `tests/` runs both under random faults.

mod builtin;
mod config;
mod engine;
mod output;
mod replay;
mod replicas;
mod servers;
mod tasks;
#[cfg(test)]
mod tests;

pub use builtin::BuiltinEngine;
pub use config::{EngineConfig, ReplicaConfig, ResumePoint};
pub use engine::{Engine, EngineStatus};
pub use output::{AnsweredTask, Divergence, EngineOutput, PeerStatus, ReplicaOutput, RewindReason};
pub use replay::RecordedHistory;
pub use replicas::ReplicaEngine;
