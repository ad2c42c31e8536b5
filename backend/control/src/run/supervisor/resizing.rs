//! Brings the group to the size that its user wants, as far as the scheduler grants that.

use shoal_coordinator::MembershipError;
use shoal_protocol::{Device, MANUAL_PROVIDER, SHARED_PROVIDER, Step, Worker, WorkerId, WorkerState};

use super::{
    Supervisor,
    departure::{Departure, DrainReason},
    join_command,
    launcher::PoolKey,
    worker_events::check_device,
};
use crate::{
    Error,
    resources::{Claim, Share},
    run::{
        claims::{check_can_fit, claim},
        live_run::LiveRun,
    },
};

/// The commands that resize the group.
impl Supervisor {
    /// This is refused unless the worker gets a slot now, since the caller is told of the worker.
    pub fn add_worker(
        &mut self,
        run: &mut LiveRun,
        provider: Option<String>,
        device: Option<Device>,
    ) -> Result<Worker, Error> {
        let defaults = &run.spec().workers;
        let pool = PoolKey::workers(
            provider.as_ref().unwrap_or(&defaults.provider),
            device.unwrap_or(defaults.device),
        );
        self.grow_pool(run, &pool, 1)?;
        self.reset_backoff();
        self.renew_lease(run);
        let grant = &self.resources.allowance().grant;
        if let Some(shortage) =
            grant.shortage.as_ref().filter(|_| self.granted(&pool) < self.launcher.desired(&pool))
        {
            let refusal = format!("with one more worker, {shortage}; scale the run to have it wait for more");
            self.launcher.shrink(&pool);
            return Err(Error::Conflict(refusal));
        }
        Ok(self.launch_worker(run, &pool)?)
    }

    /// Removing a worker that has ended already is no error.
    pub fn remove_worker(&mut self, run: &mut LiveRun, id: WorkerId, force: bool) -> Result<(), Error> {
        if !self.workers.has_ever_had(id) {
            return Err(Error::not_found("worker", id));
        }
        if self.workers.get(id).is_some() {
            run.engine.check_removal(id)?;
            self.remove_without_replacement(run, id, force);
        }
        Ok(())
    }

    /// Grows or shrinks the group to `size`. New workers come from the spec's pool.
    pub fn scale(&mut self, run: &mut LiveRun, size: u32) -> Result<(), Error> {
        let spec = &run.spec().workers;
        if !(spec.min..=spec.max).contains(&size) {
            return Err(Error::Conflict(format!(
                "workers: {size} is outside workers.min ({}) to workers.max ({})",
                spec.min, spec.max
            )));
        }
        if size > self.target_size() {
            self.grow_pool(run, &PoolKey::workers(&spec.provider, spec.device), size - self.target_size())?;
        }
        while self.target_size() > size {
            // Places that are only waiting for a worker go first, and then the newest workers.
            if let Some(pool) = self.vacancies().last() {
                self.launcher.shrink(&pool);
            } else {
                let newest = self
                    .workers
                    .staying()
                    .last()
                    .expect("a group with no vacancy has its size in workers")
                    .id;
                self.remove_without_replacement(run, newest, false);
            }
        }
        self.reset_backoff();
        run.engine.accept_losses(run.now);
        Ok(())
    }

    /// Raises the number of workers that are wanted from a pool, if the group and the server's machine could hold them.
    fn grow_pool(&mut self, run: &LiveRun, pool: &PoolKey, by: u32) -> Result<(), Error> {
        let spec = run.spec();
        if pool.provider == MANUAL_PROVIDER {
            return Err(Error::Conflict(format!(
                "Shoal does not start `{MANUAL_PROVIDER}` workers; run `{}`, or add a worker with another `provider`",
                join_command(run.recorder.run())
            )));
        }
        self.providers.check_starts_workers("provider", &pool.provider, spec)?;
        let is_local = self.providers.is_local(&pool.provider);
        check_device(run, pool.device, is_local)?;
        if self.target_size() + by > spec.workers.max {
            return Err(MembershipError::Full(spec.workers.max).into());
        }
        let held_bytes = run.context.resources.scheduler.held_bytes();
        let local_workers = self.local_workers() + if is_local { by } else { 0 };
        run.plan.check_memory("workers", spec, local_workers, held_bytes)?;
        self.launcher.grow(pool, by);
        check_can_fit(&run.context.resources.scheduler, &self.claim(run)).map_err(|shortage| {
            (0..by).for_each(|_| self.launcher.shrink(pool));
            Error::Conflict(format!("with {} workers, {shortage}", self.target_size() + by))
        })
    }

    fn remove_without_replacement(&mut self, run: &mut LiveRun, id: WorkerId, force: bool) {
        if let Some(worker) = self.workers.staying().find(|worker| worker.id == id) {
            // If the run went on wanting more than its grant, the slot would be filled again at once.
            let pool = PoolKey::workers(&worker.provider, worker.device);
            let ungranted = self.launcher.desired(&pool).saturating_sub(self.granted(&pool));
            let vacant = self.vacancies().filter(|vacant| *vacant == pool).count() as u32;
            (0..=ungranted.min(vacant)).for_each(|_| self.launcher.shrink(&pool));
            if pool.provider == SHARED_PROVIDER {
                run.context.resources.scheduler.announce_opening();
            }
        }
        if force {
            self.lose_worker(run, id, Departure::Killed);
        } else {
            self.drain_worker(run, id, DrainReason::WorkerRemoved);
        }
    }
}

/// Following the scheduler.
impl Supervisor {
    /// Returns what the run now asks for.
    pub fn claim(&self, run: &LiveRun) -> Claim {
        let mut pools = self.launcher.worker_pool_sizes();
        for pool in &mut pools {
            // A pool that starts no more workers keeps no slots for them.
            let key = PoolKey::workers(&pool.provider, pool.device);
            if self.launcher.exhausted(&key).is_some() {
                pool.count =
                    pool.count.min(self.workers.staying().filter(|worker| key.has(worker)).count() as u32);
            }
        }
        let by_hand =
            self.workers.staying().filter(|worker| worker.provider == MANUAL_PROVIDER).count() as u32;
        Claim {
            is_paused: self.is_paused,
            ..claim(run.recorder.run(), &run.plan, &self.providers, &pools, by_hand)
        }
    }

    /// Call this with whether the run stands still because its user wants it to.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_vacancy_check_due |= std::mem::replace(&mut self.is_paused, is_paused) != is_paused;
    }

    /// Tells the scheduler what the run wants and has in use, and learns what it may do.
    pub fn renew_lease(&mut self, run: &LiveRun) {
        let mut in_use = Share::default();
        let mut leaving = Share::default();
        for worker in self.launched_workers() {
            let pool = (worker.provider.clone(), worker.device);
            in_use.add_worker(&pool);
            if worker.state == WorkerState::Leaving {
                leaving.add_worker(&pool);
            }
        }
        in_use.has_model = in_use.total() > 0 || run.has_weights_in_memory();
        let openings = self.resources.allowance().openings;
        self.resources.renew(self.claim(run), in_use, &leaving);
        if self.resources.allowance().openings != openings {
            for pool in [Device::Cpu, Device::Gpu].map(|device| PoolKey::workers(SHARED_PROVIDER, device)) {
                self.is_vacancy_check_due |= self.launcher.exhausted(&pool).is_some();
                self.launcher.reset_pool_backoff(&pool);
            }
        }
    }

    fn launched_workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.views().filter(|worker| worker.provider != MANUAL_PROVIDER)
    }

    fn granted(&self, pool: &PoolKey) -> u32 {
        self.resources.allowance().grant.share.of(&pool.id())
    }

    /// Whether the run has the memory for its model.
    pub fn may_load_weights(&self) -> bool {
        let allowance = self.resources.allowance();
        allowance.grant.share.has_model && allowance.held.has_model
    }

    /// Whether the run has lost its share, and its workers have left, so that it should free its model's memory.
    pub fn should_unload_weights(&self) -> bool {
        self.shortage().is_some() && self.launched_workers().next().is_none()
    }

    /// Drains the workers beyond the run's grant, newest first. Launches the workers and servers that are missing, as far as
    /// free slots and each pool's back-off allow.
    pub fn follow_grant(&mut self, run: &mut LiveRun) {
        if run.has_weights() && self.may_load_weights() {
            self.fill_server_slots(run);
        }
        for pool in self.launcher.worker_pools().map(|(pool, _)| pool.clone()).collect::<Vec<_>>() {
            let staying: Vec<WorkerId> =
                self.workers.staying().filter(|worker| pool.has(worker)).map(|worker| worker.id).collect();
            for id in staying.iter().skip(self.granted(&pool) as usize) {
                self.drain_worker(run, *id, DrainReason::SlotMoved);
            }
            let present = self.workers.views().filter(|worker| pool.has(worker)).count() as u32;
            let free_slots = self.resources.allowance().held.of(&pool.id()).saturating_sub(present);
            let missing = self.granted(&pool).saturating_sub(staying.len() as u32);
            for _ in 0..missing.min(free_slots) {
                if self.launcher.may_launch(&pool, run.now) {
                    self.launch_worker(run, &pool).ok();
                }
            }
        }
        if run.engine.status().step == Step(0) {
            let workers = &run.spec().workers;
            let started_by_hand = if workers.provider == MANUAL_PROVIDER { workers.count } else { 0 };
            // This leaves out any further worker that has joined by hand, so that a slow one cannot hold up the start.
            let launched = self.resources.allowance().grant.share.total();
            run.engine.set_expected_workers(launched.max(started_by_hand), run.now);
        }
    }
}
