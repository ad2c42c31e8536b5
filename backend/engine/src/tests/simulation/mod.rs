//! A deterministic simulation of the real engine and parameter servers among unreliable workers, in simulated time.
//!
//! One seed draws a job and its faults. `SHOAL_SCHEDULES` sets how many seeds are tried, and `SHOAL_SEED` replays one
//! and prints each of its events.
//!
//! Start with `world.rs`, which has the event loop, and `invariants.rs`, which says what must hold after each event.

mod event_queue;
mod faults;
mod invariants;
mod network;
mod worker;
mod world;

use std::{env, panic::catch_unwind};

use world::World;

const DEFAULT_SCHEDULES: u64 = 1000;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

#[test]
fn every_simulated_schedule_keeps_the_invariants() {
    let only_seed = setting("SHOAL_SEED");
    let seeds = match only_seed {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SHOAL_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES),
    };
    let mut faults = 0;
    for seed in seeds.clone() {
        match catch_unwind(|| World::new(seed, only_seed.is_some()).run()) {
            Ok(count) => faults += count,
            Err(_) => panic!("seed {seed} broke an invariant; replay it with SHOAL_SEED={seed}"),
        }
    }
    println!("{} schedules, {faults} faults", seeds.end - seeds.start);
    assert!(only_seed.is_some() || faults > 10 * seeds.end, "the runs ended before their faults began");
}
