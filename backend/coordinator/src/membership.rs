//! How workers join the group, and how they leave it.
//!
//! A worker joins through `register_worker`, `handle_connect` and `handle_ready`, in that order. It leaves through
//! `handle_drain`, `handle_departure` or an eviction.

use std::time::{Duration, Instant};

use shoal_protocol::{Cause, WorkerId};

use crate::{
    Action, Coordinator, EvictionReason, MembershipError,
    worker_record::{Phase, WorkerRecord},
};

impl Coordinator {
    /// Reserves a place for a worker. Call it when the worker is launched, or just before `handle_connect` if it was
    /// started by hand.
    pub fn register_worker(&mut self, worker: WorkerId) -> Result<(), MembershipError> {
        if self.workers.get(worker).is_some() {
            return Err(MembershipError::AlreadyJoined(worker));
        }
        if self.staying().count() >= self.config.max_workers as usize {
            return Err(MembershipError::Full(self.config.max_workers));
        }
        self.workers.insert(worker, WorkerRecord::new());
        Ok(())
    }

    /// Call this when a registered worker's link opens. A worker that `sends_heartbeats` is evicted if they stop.
    pub fn handle_connect(
        &mut self,
        worker: WorkerId,
        sends_heartbeats: bool,
    ) -> Result<(), MembershipError> {
        let record = self.workers.get_mut(worker).ok_or(MembershipError::Unknown(worker))?;
        if record.phase != Phase::Starting {
            return Err(MembershipError::AlreadyJoined(worker));
        }
        record.phase = Phase::Preparing;
        record.sends_heartbeats = sends_heartbeats;
        record.silent_for = Duration::ZERO;
        Ok(())
    }

    /// Call this on each heartbeat from a worker.
    pub fn handle_heartbeat(&mut self, worker: WorkerId) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.silent_for = Duration::ZERO;
        }
    }

    /// Call this when a worker's links have carried bytes. The worker is then alive, and its answer is on its way
    /// however late that is.
    pub fn handle_transfer(&mut self, worker: WorkerId) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.silent_for = Duration::ZERO;
            record.without_progress_for = Duration::ZERO;
        }
    }

    /// Call this when a worker has its data, and has taken `warm_up` to compute one whole batch. It joins the group
    /// at the next step boundary.
    pub fn handle_ready(&mut self, worker: WorkerId, warm_up: Duration, now: Instant) {
        if let Some(record) = self.workers.get_mut(worker)
            && record.phase == Phase::Preparing
        {
            record.phase = Phase::Ready;
            self.pending_joins.push(worker);
            self.step_times
                .record_warm_up(warm_up.saturating_mul(self.config.schedule.sync.batches_per_step()));
        }
        self.advance(now);
    }

    /// Checks that removing `worker` would leave at least `workers.min`. Call it before `handle_drain` when a user
    /// asks for the removal.
    pub fn check_removal(&self, worker: WorkerId) -> Result<(), MembershipError> {
        let is_leaving =
            self.workers.get(worker).ok_or(MembershipError::Unknown(worker))?.phase == Phase::Leaving;
        // When a member is removed, only other members count towards the minimum. When a pending worker is, every worker
        // that is staying does.
        let is_member = self.group.contains(worker);
        let counts = |other: &WorkerId| !is_member || self.group.contains(*other);
        let others = self.staying().filter(|other| *other != worker).filter(counts).count();
        if is_leaving || others >= self.config.min_workers as usize {
            Ok(())
        } else {
            Err(MembershipError::BelowMinimum(self.config.min_workers))
        }
    }

    /// Call this when a worker should leave gracefully. It is released at the next step boundary, or at once if it
    /// is not yet a member.
    pub fn handle_drain(&mut self, worker: WorkerId, now: Instant) {
        match self.workers.get_mut(worker) {
            Some(record) if self.group.contains(worker) => {
                record.phase = Phase::Leaving;
                self.pending_departures.extend((!self.config.follows_script).then_some(worker));
            }
            _ => self.release(worker),
        }
        self.advance(now);
    }

    /// Call this when a worker is already gone. Its outstanding shards of the open round go to others.
    pub fn handle_departure(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        self.remove_worker(worker, cause);
        self.advance(now);
    }

    /// Returns whether a worker has been late for a whole heartbeat, and so is worth reporting to the user.
    pub fn is_overdue(&self, worker: WorkerId) -> bool {
        self.workers
            .get(worker)
            .and_then(|record| record.late_for)
            .is_some_and(|late| late > self.config.timers.heartbeat)
    }

    /// Returns whether no step can end until some member answers or is evicted.
    pub fn is_stalled(&self) -> bool {
        let mut members = self.group.members();
        if self.config.work_stealing || self.shared_round.is_none() {
            members.all(|member| self.is_overdue(member))
        } else {
            members.any(|member| self.is_overdue(member))
        }
    }

    /// Stops waiting for replacements of the members that have failed. Call it when the user resumes or resizes the
    /// run.
    pub fn accept_losses(&mut self, now: Instant) {
        self.full_size = self.group.size();
        self.advance(now);
    }

    /// Returns the registered workers that are not leaving.
    fn staying(&self) -> impl Iterator<Item = WorkerId> {
        self.workers.iter().filter(|(_, record)| record.phase != Phase::Leaving).map(|(worker, _)| worker)
    }

    /// Removes a worker, and frees its work for others. Returns false if it was not registered.
    fn remove_worker(&mut self, worker: WorkerId, cause: Cause) -> bool {
        let Some(mut record) = self.workers.remove(worker) else { return false };
        self.recall_batch(worker);
        self.pending_joins.retain(|joiner| *joiner != worker);
        if let Some(round) = &mut self.shared_round {
            round.unassigned.extend(record.unassign_shards(round.plan.round_id));
        }
        if let Some(snapshot) = self.group.remove(worker, cause, self.position.step) {
            self.full_size -= u32::from(cause == Cause::Leave);
            self.actions.push_back(Action::Snapshot(snapshot));
        }
        true
    }

    /// Lets a worker leave at once.
    pub fn release(&mut self, worker: WorkerId) {
        if self.remove_worker(worker, Cause::Leave) {
            self.actions.push_back(Action::Released(worker));
        }
    }

    pub(crate) fn evict(&mut self, worker: WorkerId, reason: EvictionReason) {
        if self.remove_worker(worker, Cause::Failure) {
            self.actions.push_back(Action::Evicted(worker, reason));
        }
    }

    /// Releases the members that are draining, except those that are still on time with a whole batch.
    pub(crate) fn apply_pending_departures(&mut self) {
        let idle: Vec<WorkerId> = self
            .pending_departures
            .extract_if(.., |worker| !self.async_batches.is_on_time(*worker))
            .collect();
        for worker in idle {
            self.release(worker);
        }
    }

    /// Adds the workers that are ready to the group, as far as `workers.max` allows.
    pub(crate) fn apply_pending_joins(&mut self) {
        let free_places = (self.config.max_workers - self.group.size()) as usize;
        for worker in self.pending_joins.drain(..free_places.min(self.pending_joins.len())) {
            self.actions.push_back(Action::Snapshot(self.group.join(worker, self.position.step)));
            self.full_size = self.full_size.max(self.group.size());
        }
    }

    /// Evicts the workers that have been silent or late for too long. It is called once every heartbeat interval.
    pub(crate) fn check_worker_health(&mut self) {
        let timers = self.config.timers;
        let late_limit = self.step_times.evict_late_after(&timers);
        let evictions =
            self.workers.iter_mut().filter_map(|(id, record)| Some((id, record.check(&timers, late_limit)?)));
        for (worker, reason) in evictions.collect::<Vec<_>>() {
            self.evict(worker, reason);
        }
    }
}

/// The members of a run that `follows_script`.
impl Coordinator {
    /// Returns how many more workers `workers.max` lets the group have.
    pub fn free_places(&self) -> usize {
        (self.config.max_workers - self.group.size()) as usize
    }

    pub fn is_member(&self, worker: WorkerId) -> bool {
        self.group.contains(worker)
    }

    /// Makes a connected worker a member at once, unless it is one. There must be a free place.
    pub fn admit(&mut self, worker: WorkerId, now: Instant) {
        // A script cannot warm up outside its loop. Until a pass has been measured, a generous time stands in for that.
        self.gather_times.record_warm_up(self.config.timers.eviction);
        self.handle_ready(worker, self.config.timers.eviction, now);
        self.apply_pending_joins();
    }

    /// Sets whether a member is kept from getting shards. One that is excused while no round is open loses its tasks.
    pub fn set_excused(&mut self, worker: WorkerId, is_excused: bool, now: Instant) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.is_excused = is_excused;
            if is_excused {
                record.cancel_tasks();
            }
        }
        self.advance(now);
    }
}
