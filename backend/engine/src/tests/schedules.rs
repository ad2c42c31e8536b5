//! Runs a simulation for many seeds. `SHOAL_SCHEDULES` sets how many, and `SHOAL_SEED` replays one and prints each of
//! its events.

use std::{env, panic::catch_unwind};

const DEFAULT_SCHEDULES: u64 = 1000;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

/// `simulate` takes a seed and whether to print, and returns the number of faults that happened.
pub fn run_schedules(simulate: fn(u64, bool) -> u64) {
    let only_seed = setting("SHOAL_SEED");
    let seeds = match only_seed {
        Some(seed) => seed..seed + 1,
        None => 0..setting("SHOAL_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES),
    };
    let mut faults = 0;
    for seed in seeds.clone() {
        match catch_unwind(|| simulate(seed, only_seed.is_some())) {
            Ok(count) => faults += count,
            Err(_) => panic!("seed {seed} broke an invariant; replay it with SHOAL_SEED={seed}"),
        }
    }
    println!("{} schedules, {faults} faults", seeds.end - seeds.start);
    assert!(only_seed.is_some() || faults > 10 * seeds.end, "the runs ended before their faults began");
}
