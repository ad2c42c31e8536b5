//! Which CPUs pinned workers keep to. Each takes the places that are least used, by any run.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

/// How many workers may run on each CPU.
#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<HashMap<u32, u32>>>);

/// Dropping it frees its CPUs.
pub struct Seat {
    pub cpus: Vec<u32>,
    seats: Seats,
}

impl Seats {
    /// Takes `count` of these places, each of which is some CPUs.
    pub fn take(&self, mut places: Vec<Vec<u32>>, count: usize) -> Seat {
        let mut load = self.0.lock();
        places.sort_by_key(|place| place.iter().map(|cpu| load.get(cpu).copied().unwrap_or_default()).min());
        let cpus: Vec<u32> = places.into_iter().take(count).flatten().collect();
        cpus.iter().for_each(|cpu| *load.entry(*cpu).or_default() += 1);
        Seat { cpus, seats: self.clone() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut load = self.seats.0.lock();
        self.cpus.iter().for_each(|cpu| *load.entry(*cpu).or_default() -= 1);
    }
}
