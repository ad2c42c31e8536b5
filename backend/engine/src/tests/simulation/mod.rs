//! A deterministic simulation of the real engine and parameter servers among unreliable workers, in simulated time.
//!
//! One seed draws a job and its faults. `schedules.rs` says how to choose the seeds.
//!
//! Start with `world.rs`, which has the event loop, and `invariants.rs`, which says what must hold after each event.

mod events;
mod faults;
mod invariants;
mod network;
mod trainer;
mod worker;
mod world;

use world::World;

use super::schedules::run_schedules;

#[test]
fn every_simulated_schedule_keeps_the_invariants() {
    run_schedules(|seed, is_verbose| World::new(seed, is_verbose).run());
}
