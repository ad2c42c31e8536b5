//! Which CPUs pinned workers keep to, and which GPUs workers use. Each takes the places that are least used, by any run.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

/// How many workers may run on each unit.
#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<HashMap<u32, u32>>>);

/// Dropping it frees its units.
pub struct Seat {
    pub units: Vec<u32>,
    seats: Seats,
}

impl Seats {
    /// Takes `count` of these places, each of which is some units.
    pub fn take(&self, mut places: Vec<Vec<u32>>, count: usize) -> Seat {
        let mut load = self.0.lock();
        places
            .sort_by_key(|place| place.iter().map(|unit| load.get(unit).copied().unwrap_or_default()).min());
        let units: Vec<u32> = places.into_iter().take(count).flatten().collect();
        units.iter().for_each(|unit| *load.entry(*unit).or_default() += 1);
        Seat { units, seats: self.clone() }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut load = self.seats.0.lock();
        self.units.iter().for_each(|unit| *load.entry(*unit).or_default() -= 1);
    }
}
