//! Spreads the workers of all runs over the machine's CPUs, or over its GPUs.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

/// The number of workers that are placed on each device, by the device's index.
#[derive(Clone, Default)]
pub struct PlacementTable(Arc<Mutex<HashMap<u32, u32>>>);

/// The devices that one worker is placed on. Dropping this frees them.
pub struct Placement {
    pub devices: Vec<u32>,
    table: PlacementTable,
}

impl PlacementTable {
    /// Places a worker on the `count` least used of `candidates`. Each candidate is a set of devices, such as the CPUs of
    /// one NUMA node.
    pub fn place(&self, mut candidates: Vec<Vec<u32>>, count: usize) -> Placement {
        let mut load = self.0.lock();
        candidates
            .sort_by_key(|devices| devices.iter().map(|device| load.get(device).copied().unwrap_or(0)).min());
        let devices: Vec<u32> = candidates.into_iter().take(count).flatten().collect();
        devices.iter().for_each(|device| *load.entry(*device).or_default() += 1);
        Placement { devices, table: self.clone() }
    }
}

impl Drop for Placement {
    fn drop(&mut self) {
        let mut load = self.table.0.lock();
        self.devices.iter().for_each(|device| *load.entry(*device).or_default() -= 1);
    }
}
