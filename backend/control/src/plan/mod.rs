//! Works out what a spec means on its data and on this machine. Nothing here reads the database.
//!
//! The result is a `RunPlan` (`run_plan.rs`), which `builtin.rs` makes for Shoal's own models and `external.rs` completes
//! for a script's. The other files choose values for keys that the spec omits: `defaults.rs` from the data, and
//! `devices.rs`, `strategy.rs` and `tuning.rs` from the machine.

pub mod builtin;
pub mod defaults;
pub mod devices;
pub mod external;
mod run_plan;
pub mod strategy;
mod tuning;

pub use run_plan::RunPlan;
pub use tuning::Tuning;
