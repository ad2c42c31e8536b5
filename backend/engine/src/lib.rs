//! A run's training as one state machine, with no I/O and no clock.
//!
//! The `Engine` holds the coordinator, which decides who computes what, and carries out its decisions: it sends tasks
//! to workers and orders to parameter servers, collects their reports, and reports each step and validation. It also
//! keeps a saved copy of the model, so that the run can go back to it when a parameter server is lost.
//!
//! The caller passes in what happened, with the time, and then calls `Engine::poll_output` until it returns `None`.
//! Start with `engine/mod.rs` (the inputs) and `output.rs`. Then read `engine/step.rs`, which takes a round from its
//! tasks to its commit, and `engine/recovery.rs`. Each other module is one part of the engine's state.
//! `tests/simulation/` runs all of it under random faults.

mod config;
mod engine;
mod output;
mod replay;
mod rounds;
mod saves;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod validation;

pub use config::{EngineConfig, ModelKind, ResumePoint};
pub use engine::{Engine, EngineStatus};
pub use output::{AnsweredTask, Divergence, EngineOutput, RewindReason};
pub use replay::RecordedHistory;
