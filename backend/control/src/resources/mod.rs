//! What all runs share: the threads, memory, CPUs and GPUs of the server's machine, providers' slots, and lent workers.
//!
//! A run makes a `Claim`. `allocation.rs` decides each run's share, and `scheduler.rs` tracks what the runs hold meanwhile.

mod allocation;
mod claim;
mod memory;
mod placement;
mod scheduler;

use std::sync::Arc;

pub use claim::{Claim, PoolClaim, PoolId, Resource, Share, Shortage};
pub use memory::check_room_for_values;
pub use placement::{Placement, PlacementTable};
pub use scheduler::{Allowance, Lease, Scheduler, Standing};

#[derive(Clone)]
pub struct MachineResources {
    pub scheduler: Arc<Scheduler>,
    pub cpus: PlacementTable,
    pub gpus: PlacementTable,
}

impl MachineResources {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, cpus: PlacementTable::default(), gpus: PlacementTable::default() }
    }
}
