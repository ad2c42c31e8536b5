//! A deterministic simulation of the real engine of a script's run, among replicas that join, lag, freeze, drift and
//! die, with a server that restarts. `schedules.rs` says how to choose the seeds.
//!
//! `script.rs` is the toy training, and `replica.rs` runs it as the Python package would. `world.rs` has the event loop,
//! `faults.rs` what goes wrong, and `invariants.rs` what must hold.

mod faults;
mod invariants;
mod replica;
mod script;
mod store;
mod world;

use world::World;

use super::schedules::run_schedules;

#[test]
fn every_simulated_schedule_with_replicas_keeps_the_invariants() {
    run_schedules(|seed, is_verbose| World::new(seed, is_verbose).run());
}
