//! Computes tasks with a model.
//!
//! Start with `worker_loop.rs`. A `GradientSource` is a model on a device.
//! `cpu.rs` and `gpu/` have the two kinds, which
//! `builtin.rs` prepares. `local_steps.rs` wraps any source for the `local` mode. `fused/` takes whole steps
//! in place of a run's thread workers.

mod builtin;
mod cpu;
mod fused;
mod gpu;
mod local_steps;
mod source;
mod worker_loop;

pub use builtin::{DeviceOptions, builtin_worker};
pub use fused::{FusedSetup, FusedThread};
