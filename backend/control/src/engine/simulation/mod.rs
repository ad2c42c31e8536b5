//! A deterministic simulation of the real engine and parameter servers among unreliable workers, in simulated time.
//!
//! One seed draws a run and its faults. `SHOAL_SCHEDULES` sets how many seeds are tried, and
//! `SHOAL_SEED` replays one and prints each of its events.

mod faults;
mod machine;
mod promises;
mod servers;
mod task;
mod world;

use std::{env, panic::catch_unwind};

use world::World;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

#[test]
fn every_simulated_schedule_keeps_the_promises() {
    let replay = setting("SHOAL_SEED");
    let seeds = replay.map_or(0..setting("SHOAL_SCHEDULES").unwrap_or(10_000), |seed| seed..seed + 1);
    let mut faults = 0;
    for seed in seeds.clone() {
        match catch_unwind(|| World::new(seed, replay.is_some()).run()) {
            Ok(count) => faults += count,
            Err(_) => panic!("seed {seed} broke a promise; replay it with SHOAL_SEED={seed}"),
        }
    }
    println!("{} schedules, {faults} faults", seeds.end - seeds.start);
    assert!(replay.is_some() || faults > 10 * seeds.end, "the runs ended before their faults began");
}
