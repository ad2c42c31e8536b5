//! The threads, memory, CPUs and GPUs of the server's machine, which all runs share.

mod budget;
mod memory;
mod placement;

use std::sync::Arc;

pub use budget::{Budget, Demand, Lease, Shortage};
pub use memory::check_room_for_values;
pub use placement::{Placement, PlacementTable};
use shoal_hardware::Hardware;

use crate::settings::Limits;

#[derive(Clone)]
pub struct MachineResources {
    pub budget: Arc<Budget>,
    pub cpus: PlacementTable,
    pub gpus: PlacementTable,
}

impl MachineResources {
    pub fn new(limits: &Limits, machine: &Hardware) -> Self {
        let budget = Arc::new(Budget::new(limits, machine));
        Self { budget, cpus: PlacementTable::default(), gpus: PlacementTable::default() }
    }
}
