//! A run's share of what all runs use: its lease with the scheduler, and the CPUs and GPUs that its workers are on.

use std::collections::HashMap;

use shoal_protocol::WorkerId;

use crate::resources::{Allowance, Claim, Lease, MachineResources, Placement, Share, Shortage};

pub struct Resources {
    machine: MachineResources,
    /// It is `None` once it has been taken at the run's end.
    lease: Option<Lease>,
    allowance: Allowance,
    placements: HashMap<WorkerId, Vec<Placement>>,
}

impl Resources {
    pub fn new(machine: MachineResources, lease: Lease) -> Self {
        Self { machine, lease: Some(lease), allowance: Allowance::default(), placements: HashMap::new() }
    }

    /// Returns what the latest renewal has allowed.
    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    /// Returns why the run does not have even its minimum.
    pub fn shortage(&self) -> Option<&Shortage> {
        self.allowance.grant.shortage.as_ref().filter(|_| !self.allowance.grant.share.has_model)
    }

    pub fn renew(&mut self, claim: Claim, in_use: Share, leaving: &Share) {
        if let Some(lease) = &self.lease {
            self.allowance = lease.renew(claim, in_use, leaving);
        }
    }

    /// Returns the lease, which from now on holds only the model's memory.
    pub fn take_lease(&mut self) -> Option<Lease> {
        self.lease.take().inspect(Lease::keep_only_model)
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
    use std::sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    };

    use shoal_hardware::Hardware;
    use shoal_protocol::{Device, TokenName};
    use shoal_store::RunKey;

    use super::*;
    use crate::{
        resources::{PoolClaim, PoolId, Resource, Scheduler},
        settings::Limits,
    };

    fn pool() -> PoolId {
        ("thread".to_owned(), Device::Cpu)
    }

    fn claim(wanted: u32) -> Claim {
        let pools = [(pool(), PoolClaim { wanted, costs: vec![(Resource::Threads, 1)] })].into();
        Claim { owner: TokenName::server(), priority: 0, is_paused: false, min: 1, model_bytes: 60, pools }
    }

    fn workers(count: u32) -> Share {
        Share { has_model: count > 0, workers: [(pool(), count)].into() }
    }

    /// Returns two runs on a machine with four threads, and how often the second has been woken.
    fn runs(memory: u64) -> ([Resources; 2], Arc<AtomicU32>) {
        let limits =
            Limits { threads: Some(4), memory: Some(bytesize::ByteSize(memory)), ..Limits::default() };
        let machine = MachineResources::new(Scheduler::new(&limits, &Hardware::detect(), [].into()).into());
        machine.scheduler.open();
        let wakes = Arc::new(AtomicU32::new(0));
        let run = |counter: Arc<AtomicU32>| {
            let wake = Box::new(move || _ = counter.fetch_add(1, Ordering::Relaxed));
            let idle = Claim { is_paused: true, model_bytes: 0, ..claim(0) };
            let lease = Lease::new(machine.scheduler.clone(), RunKey::NONE, "a".parse().unwrap(), idle, wake);
            Resources::new(machine.clone(), lease)
        };
        ([run(Arc::default()), run(wakes.clone())], wakes)
    }

    #[test]
    fn a_run_may_start_workers_only_once_another_has_drained_its_own_and_is_then_woken() {
        let ([mut first, mut second], wakes) = runs(1000);
        let granted_and_held =
            |run: &Resources| (run.allowance.grant.share.total(), run.allowance.held.total());
        first.renew(claim(4), workers(0), &workers(0));
        second.renew(claim(4), workers(0), &workers(0));
        assert_eq!([&first, &second].map(granted_and_held), [(4, 4), (2, 0)]);

        let before = wakes.load(Ordering::Relaxed);
        first.renew(claim(4), workers(4), &workers(2));
        assert_eq!((granted_and_held(&first), wakes.load(Ordering::Relaxed)), ((2, 4), before));
        first.renew(claim(4), workers(2), &workers(0));
        assert!(wakes.load(Ordering::Relaxed) > before);
        second.renew(claim(4), workers(0), &workers(0));
        assert_eq!(granted_and_held(&second), (2, 2));
    }

    #[test]
    fn a_lease_that_is_taken_keeps_the_models_memory_from_others_until_it_is_dropped() {
        let ([mut first, mut second], _) = runs(100);
        first.renew(claim(1), workers(0), &workers(0));
        let lease = first.take_lease();
        drop(first);
        second.renew(Claim { priority: 9, ..claim(1) }, workers(0), &workers(0));
        assert_eq!(second.shortage().map(|shortage| &shortage.resource), Some(&Resource::Memory));
        drop(lease);
        second.renew(claim(1), workers(0), &workers(0));
        assert!(second.shortage().is_none() && second.allowance.held == workers(1));
    }

    #[test]
    fn workers_of_all_runs_are_spread_over_the_devices_that_others_have_left() {
        let ([mut first, mut second], _) = runs(1000);
        let cpus = || vec![vec![0], vec![1]];
        assert_eq!(first.place_on_cpus(WorkerId(1), cpus(), 1), [0]);
        assert_eq!(second.place_on_cpus(WorkerId(1), cpus(), 1), [1]);
        second.release(WorkerId(1));
        assert_eq!(first.place_on_cpus(WorkerId(2), cpus(), 1), [1]);
        assert_eq!([1, 2].map(|id| first.place_on_gpu(WorkerId(id), &[4, 7])), [Some(0), Some(1)]);
    }
}
