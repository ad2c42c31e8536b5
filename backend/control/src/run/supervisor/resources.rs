//! A run's share of the server's machine: its lease on threads and memory, and the CPUs and GPUs that its workers are on.

use std::{collections::HashMap, mem};

use shoal_protocol::WorkerId;

use crate::resources::{Demand, Lease, MachineResources, Placement, Shortage};

pub struct Resources {
    machine: MachineResources,
    lease: Lease,
    /// Why the latest renewal did not get all that it asked for.
    shortage: Option<Shortage>,
    placements: HashMap<WorkerId, Vec<Placement>>,
}

impl Resources {
    pub fn new(machine: MachineResources) -> Self {
        Self {
            lease: Lease::new(machine.budget.clone()),
            machine,
            shortage: None,
            placements: HashMap::new(),
        }
    }

    /// Whether the run holds a lease. After a shortage, that may be smaller than the run now needs.
    pub fn is_granted(&self) -> bool {
        self.lease.is_granted()
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// Asks for what the run needs. If that is refused, the run waits and shows the shortage.
    pub fn renew(&mut self, demand: Demand) {
        self.shortage = self.lease.resize(demand).err();
    }

    /// Asks for what a user's command would need. If that is refused, so is the command, and nothing changes.
    pub fn try_grow(&mut self, demand: Demand) -> Result<(), Shortage> {
        self.lease.resize(demand)
    }

    pub fn take_lease(&mut self) -> Lease {
        mem::replace(&mut self.lease, Lease::new(self.machine.budget.clone()))
    }

    /// Places a worker on the `count` least used of these sets of CPUs, and returns their CPUs.
    pub fn place_on_cpus(&mut self, worker: WorkerId, candidates: Vec<Vec<u32>>, count: usize) -> Vec<u32> {
        self.placements
            .entry(worker)
            .or_default()
            .push_mut(self.machine.cpus.place(candidates, count))
            .devices
            .clone()
    }

    /// Places a worker on the least used of these GPUs, and returns its position in the list.
    pub fn place_on_gpu(&mut self, worker: WorkerId, gpus: &[u32]) -> Option<u32> {
        let placement = self.machine.gpus.place(gpus.iter().map(|gpu| vec![*gpu]).collect(), 1);
        let position = gpus.iter().position(|gpu| placement.devices == [*gpu]);
        self.placements.entry(worker).or_default().push(placement);
        position.map(|position| position as u32)
    }

    pub fn release(&mut self, worker: WorkerId) {
        self.placements.remove(&worker);
    }
}

#[cfg(test)]
mod tests {
    use shoal_hardware::Hardware;

    use super::*;
    use crate::settings::Limits;

    /// Returns runs on one machine that has eight threads.
    fn runs<const COUNT: usize>() -> [Resources; COUNT] {
        let machine =
            MachineResources::new(&Limits { threads: Some(8), ..Limits::default() }, &Hardware::detect());
        std::array::from_fn(|_| Resources::new(machine.clone()))
    }

    fn threads(threads: u64) -> Demand {
        Demand { threads, bytes: 0 }
    }

    #[test]
    fn runs_get_their_leases_in_the_order_of_asking() {
        let [mut first, mut large, mut small] = runs();
        first.renew(threads(6));
        large.renew(threads(7));
        small.renew(threads(1));
        assert_eq!(large.shortage(), Some(Shortage::Threads { needed: 7, free: 2, limit: 8 }));
        assert_eq!(small.shortage(), Some(Shortage::Queued));

        drop(first);
        large.renew(threads(7));
        small.renew(threads(1));
        assert!(large.is_granted() && small.is_granted() && small.shortage().is_none());
    }

    #[test]
    fn a_run_that_can_never_fit_holds_up_no_other() {
        let [mut huge, mut small] = runs();
        huge.renew(threads(9));
        small.renew(threads(1));
        assert!(!huge.is_granted() && small.is_granted());
    }

    #[test]
    fn a_refused_growth_keeps_the_lease_and_a_taken_lease_outlasts_the_run() {
        let [mut first, mut second] = runs();
        first.renew(threads(6));
        assert!(first.try_grow(threads(9)).is_err() && first.is_granted() && first.shortage().is_none());
        let _lease = first.take_lease();
        drop(first);
        second.renew(threads(3));
        assert!(!second.is_granted());
    }

    #[test]
    fn workers_of_all_runs_are_spread_over_the_devices_that_others_have_left() {
        let [mut first, mut second] = runs();
        let cpus = || vec![vec![0], vec![1]];
        assert_eq!(first.place_on_cpus(WorkerId(1), cpus(), 1), [0]);
        assert_eq!(second.place_on_cpus(WorkerId(1), cpus(), 1), [1]);
        second.release(WorkerId(1));
        assert_eq!(first.place_on_cpus(WorkerId(2), cpus(), 1), [1]);
        assert_eq!([1, 2].map(|id| first.place_on_gpu(WorkerId(id), &[4, 7])), [Some(0), Some(1)]);
    }
}
