//! A deterministic simulation of the real engine of a script's run, among replicas that join, lag, freeze, drift and
//! die, with a server that restarts. `schedules.rs` says how to choose the seeds.
//!
//! `script.rs` is the toy training, `replica.rs` runs it as the Python package would, and `network_thread.rs` is the rest
//! of a worker. `world.rs` has the event loop, `mesh.rs` the links between peers, `faults.rs` what goes wrong, and
//! `invariants.rs` what must hold. `traffic.rs` counts the blocks on each link.

mod faults;
mod invariants;
mod mesh;
mod network_thread;
mod replica;
mod script;
mod store;
mod traffic;
mod world;

use world::World;

use super::schedules::run_schedules;

#[test]
fn every_simulated_schedule_with_replicas_keeps_the_invariants() {
    run_schedules(|seed, is_verbose| World::random(seed, is_verbose).run());
}
