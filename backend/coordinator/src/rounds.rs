//! A round from its plan to its commit: assigning work, assigning it again, and acting on the results.
//!
//! The inputs come first. Then come the parts that all rounds have in common, shared rounds, and the whole batches of
//! `bounded` and `async`.

use std::{
    collections::BTreeSet,
    iter,
    time::{Duration, Instant},
};

use shoal_protocol::{
    Cause, Pass, RoundId, RoundPlan, ShardRange, Summation, Task, TrainingPosition, WorkerId,
};

use crate::{
    Action, Commit, Coordinator, CoordinatorConfig, EvictionReason,
    async_batches::{InFlightBatch, WHOLE_BATCH},
    balance,
    group::shard_ranges,
    learning_rate,
    shared_round::SharedRound,
    worker_record::{Phase, WorkerRecord},
};

/// A gathering's deadline grows with its number of batches, up to this many.
const MAX_TIMED_BATCHES: u32 = 10_000;

impl Coordinator {
    /// Call this when every parameter server has received all that `worker` pushed for `task`. The worker spent `busy`
    /// computing it.
    pub fn handle_answer(&mut self, worker: WorkerId, task: Task, busy: Duration, now: Instant) {
        let was_outstanding =
            self.workers.get_mut(worker).is_some_and(|record| record.finish_task(task, Some(busy), now));
        if was_outstanding
            && let Some(round) = &mut self.shared_round
            && round.plan.round_id == task.plan.round_id
        {
            // A late member may have answered after all, and then its shards need nobody else.
            round.unassigned.retain(|shards| !task.shards.contains(*shards));
        }
        self.advance(now);
    }

    /// Call this when a replica has not computed a task, because its round was over by then.
    pub fn handle_skipped(&mut self, worker: WorkerId, task: Task, now: Instant) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.finish_task(task, None, now);
        }
        self.advance(now);
    }

    /// Call this when a replica takes back what it has pushed for a task. If that round is still open, it is replaced.
    pub fn handle_retracted(&mut self, worker: WorkerId, task: Task, now: Instant) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.finish_task(task, None, now);
        }
        if self.shared_round.as_ref().is_some_and(|round| round.plan.round_id == task.plan.round_id) {
            self.reopen_pass(now);
        }
        self.advance(now);
    }

    /// Opens a round for a pass of a script, over this many rows. With `pushes_early`, members may push during their
    /// backward pass, unless a spare repeats one's task in this round.
    pub fn open_pass(&mut self, pass: Pass, rows: u32, pushes_early: bool, now: Instant) {
        let plan = self.open_round(pass, self.position.offset, rows, self.config.summation);
        self.share_round(plan, pushes_early, now);
    }

    /// Replaces the round of a script's pass with a new one. Each member keeps its shards, whose pieces it still has, so
    /// only those of members that are gone or late are computed again.
    pub fn reopen_pass(&mut self, now: Instant) {
        let Some(SharedRound { plan, assigned, suspects, .. }) = self.shared_round.take() else { return };
        let mut kept: Vec<(WorkerId, ShardRange)> = Vec::new();
        for (member, shards) in assigned {
            let can_keep = self.workers.get(member).is_some_and(WorkerRecord::takes_shards);
            if can_keep && !kept.iter().any(|(_, other)| other.overlaps(shards)) {
                kept.push((member, shards));
            }
        }
        kept.sort_by_key(|(_, shards)| *shards);
        let ends = iter::once(0).chain(kept.iter().map(|(_, shards)| shards.end));
        let starts = kept.iter().map(|(_, shards)| shards.start).chain([plan.summation.shards]);
        let gaps =
            ends.zip(starts).map(|(end, start)| ShardRange::new(end, start)).filter(|gap| !gap.is_empty());

        self.actions.push_back(Action::Close(plan.round_id));
        let plan = self.open_round(plan.pass, plan.offset, plan.rows, plan.summation);
        self.shared_round = Some(SharedRound { suspects, ..SharedRound::new(plan, gaps.collect(), now) });
        self.assign_shards(kept.into_iter(), now);
        self.reassign_shards(now);
    }

    /// Returns the shards that each member has been asked for in the shared round.
    pub fn assigned_shards(&self) -> &[(WorkerId, ShardRange)] {
        self.shared_round.as_ref().map_or(&[], |round| &round.assigned)
    }

    /// Whether members may push during their backward pass in the shared round.
    pub fn pushes_early(&self) -> bool {
        self.shared_round.as_ref().is_some_and(|round| round.pushes_early)
    }

    /// Call this when a parameter server finds that what `worker` sent for `task` is not finite.
    ///
    /// The worker's other blocks may already have been added, so the whole round is done again. If the same shards are
    /// then finite, the worker is evicted. If they are not, the run has diverged.
    pub fn handle_non_finite(&mut self, worker: WorkerId, task: Task, now: Instant) {
        let is_repeat = match self.shared_round.take_if(|round| round.plan.round_id == task.plan.round_id) {
            Some(round) => self.retry_shared_round(round, worker, task.shards, now),
            None => self.retry_batch(worker, task),
        };
        if is_repeat {
            self.halt();
            self.actions.push_back(Action::Diverged(task.plan, task.shards));
        }
        self.advance(now);
    }

    /// Call this when the parameter servers hold the sum over all shards of a round. The mean gradient's `norm` matters
    /// only to a run that clips.
    pub fn handle_sum_ready(&mut self, round_id: RoundId, norm: f64, now: Instant) {
        match self.shared_round.take_if(|round| round.plan.round_id == round_id) {
            Some(round) => self.finish_shared_round(round, norm, now),
            None => self.finish_batch(round_id, norm, now),
        }
        self.advance(now);
    }

    /// Marks the members that have missed a deadline for answering as late. With work stealing, their shards of the shared
    /// round become unassigned.
    pub(crate) fn check_late_deadlines(&mut self, now: Instant) {
        if let Some(round) = &mut self.shared_round
            && round.late_deadline.take_if(|deadline| *deadline <= now).is_some()
        {
            for (_, record) in self.workers.iter_mut().filter(|(_, record)| record.has_tasks()) {
                record.mark_late();
                if self.config.work_stealing {
                    round.unassigned.extend(record.unassign_shards(round.plan.round_id));
                }
            }
        }
        for worker in self.async_batches.mark_late(now) {
            self.workers[worker].mark_late();
        }
    }

    /// Plans the round that follows `position`, under a new id.
    fn plan_round(
        &mut self,
        position: TrainingPosition,
        pass: Pass,
        offset: u64,
        rows: u32,
        summation: Summation,
    ) -> RoundPlan {
        let CoordinatorConfig { schedule, optimizer, .. } = self.config;
        let ramp = learning_rate::next_ramp(schedule.scaling, position, summation.shards);
        let lr = learning_rate::next_lr(&optimizer, &schedule, position, ramp);
        self.last_round_id.round += 1;
        RoundPlan { round_id: self.last_round_id, version: position.step, pass, offset, rows, summation, lr }
    }

    pub(crate) fn plan_training_round(
        &mut self,
        position: TrainingPosition,
        offset: u64,
        summation: Summation,
    ) -> RoundPlan {
        let rows = self.config.schedule.training_batch(offset, summation.shards);
        self.plan_round(position, Pass::Train { epoch: position.epoch }, offset, rows, summation)
    }

    /// Plans a round, and has the parameter servers open it.
    fn open_round(&mut self, pass: Pass, offset: u64, rows: u32, summation: Summation) -> RoundPlan {
        let plan = self.plan_round(self.position, pass, offset, rows, summation);
        self.actions.push_back(Action::Open(plan));
        plan
    }

    fn open_training_round(&mut self, offset: u64, summation: Summation) -> RoundPlan {
        let plan = self.plan_training_round(self.position, offset, summation);
        self.actions.push_back(Action::Open(plan));
        plan
    }

    fn assign_task(&mut self, member: WorkerId, task: Task, now: Instant) {
        if self.workers[member].assign(task, now) {
            self.actions.push_back(Action::Assign(member, task));
        }
    }

    /// Has the caller apply a finished round.
    fn commit(&mut self, plan: RoundPlan, norm: f64) {
        let commit = self.advance_position(plan, norm);
        self.actions.push_back(Action::Commit(commit));
    }

    /// Moves the position past a finished round.
    pub(crate) fn advance_position(&mut self, plan: RoundPlan, norm: f64) -> Commit {
        let schedule = self.config.schedule;
        let staleness = self.position.step.0 - plan.version.0;
        let other_members = u64::from(self.group.size().min(self.group.shards()).saturating_sub(1));
        let forecast_steps = schedule.sync.staleness().map_or(0, |bound| bound.min(other_members));
        if self.config.follows_script {
            // A step may have more passes, so the caller moves the position.
        } else if plan.pass == Pass::Validate {
            self.validated_rows = (plan.offset + u64::from(plan.rows)) % schedule.validation_rows;
            self.position.validation_due = self.validated_rows > 0;
        } else {
            let ramp = learning_rate::next_ramp(schedule.scaling, self.position, plan.summation.shards);
            self.position = schedule.after_step(self.position, plan.rows, ramp);
        }
        Commit {
            plan,
            staleness,
            forecast_steps,
            clip: self.config.server_optimizer.clip_factor(|| norm),
            world_size: self.group.size(),
            position: self.position,
        }
    }

    /// Opens the next validation batch or training step.
    pub(crate) fn open_shared_round(&mut self, now: Instant) {
        let summation = Summation { shards: self.group.shards(), ..self.config.summation };
        let plan = if self.position.validation_due {
            let rows = self.config.schedule.validation_batch(self.validated_rows);
            self.open_round(Pass::Validate, self.validated_rows, rows, summation)
        } else {
            self.open_training_round(self.position.offset, summation)
        };
        self.share_round(plan, false, now);
    }

    /// Divides a new round's shards among the members that take shards.
    fn share_round(&mut self, plan: RoundPlan, pushes_early: bool, now: Instant) {
        let is_balanced = self.config.load_balancing && plan.pass != Pass::Validate;
        if is_balanced
            && let Some(counts) = self.balancer.rebalance(&mut self.group, &self.workers, plan, now)
        {
            let snapshot = self.group.reassign(counts, Cause::Rebalance, None, self.position.step);
            self.actions.push_back(Action::Snapshot(snapshot));
        }
        let counts = self.group.shard_counts(|member| self.workers[member].takes_shards());
        let unassigned = if counts.is_empty() { vec![plan.summation.root()] } else { Vec::new() };
        self.shared_round = Some(SharedRound::new(plan, unassigned, now));
        self.assign_shards(shard_ranges(&counts), now);
        // An idle spare repeats one member's task, so that its speed can be measured.
        let probes = if is_balanced {
            balance::probe_spares(&mut self.workers, plan, &counts, now)
        } else {
            Vec::new()
        };
        if let Some(round) = &mut self.shared_round {
            round.pushes_early = pushes_early && probes.is_empty();
        }
        self.actions.extend(probes.into_iter().map(|(spare, task)| Action::Assign(spare, task)));
    }

    /// Assigns shards of the shared round, and restarts its deadline for answering.
    fn assign_shards(&mut self, parts: impl Iterator<Item = (WorkerId, ShardRange)>, now: Instant) {
        let late_after = match &self.shared_round {
            Some(SharedRound { plan, .. }) if self.config.follows_script && plan.pass == Pass::Validate => {
                self.gather_times
                    .late_after(&self.config.timers)
                    .saturating_mul(plan.rows.min(MAX_TIMED_BATCHES))
            }
            _ => self.step_times.late_after(&self.config.timers),
        };
        let deadline = now + late_after;
        for (member, shards) in parts.filter(|(_, shards)| !shards.is_empty()) {
            let Some(round) = &mut self.shared_round else { return };
            round.late_deadline = Some(deadline);
            round.assigned.push((member, shards));
            let task = Task { plan: round.plan, shards };
            self.assign_task(member, task, now);
        }
    }

    /// Gives the shared round's unassigned shards to members that are not late. Suspects are passed over, unless every
    /// member is one.
    pub(crate) fn reassign_shards(&mut self, now: Instant) {
        let Some(round) = &self.shared_round else { return };
        if round.unassigned.is_empty() {
            return;
        }
        let mut candidates: Vec<WorkerId> =
            self.group.members().filter(|member| self.workers[*member].takes_shards()).collect();
        if !self.group.members().all(|member| round.is_suspect(member) || self.workers[member].is_excused) {
            candidates.retain(|member| !round.is_suspect(*member));
        }
        if candidates.is_empty() {
            return;
        }
        if round.pushes_early {
            return self.reopen_pass(now);
        }
        // Spares and members that have finished come first.
        candidates.sort_by_key(|member| self.workers[*member].has_tasks());
        while let Some(shards) = self.shared_round.as_mut().and_then(|round| round.unassigned.pop()) {
            // Without the tree, duplicate sums can be recognized only if a range is never cut again.
            let parts = if self.config.summation.along_tree {
                candidates.len().min(shards.len() as usize)
            } else {
                1
            };
            self.assign_shards((0..parts).map(|index| (candidates[index], shards.part(parts, index))), now);
            candidates.rotate_left(parts);
        }
    }

    /// Replaces a round in which `worker` sent a non-finite result for `shards` with a new attempt at the same batch.
    /// Returns whether any of those shards was not finite in an earlier attempt too.
    fn retry_shared_round(
        &mut self,
        round: SharedRound,
        worker: WorkerId,
        shards: ShardRange,
        now: Instant,
    ) -> bool {
        let SharedRound { plan, mut suspects, .. } = round;
        let is_repeat = suspects.iter().any(|(_, earlier)| earlier.overlaps(shards));
        suspects.push((worker, shards));
        self.actions.push_back(Action::Close(plan.round_id));
        let plan = self.open_round(plan.pass, plan.offset, plan.rows, plan.summation);
        self.shared_round =
            Some(SharedRound { suspects, ..SharedRound::new(plan, vec![plan.summation.root()], now) });
        is_repeat
    }

    /// Commits the round. Its shards have now come out finite, so its suspects were at fault and are evicted.
    fn finish_shared_round(&mut self, round: SharedRound, norm: f64, now: Instant) {
        match (round.plan.pass, self.config.follows_script) {
            (Pass::Train { .. }, false) => self.step_times.record_step(now - round.opened_at),
            (Pass::Validate, true) => {
                self.gather_times.record_step((now - round.opened_at) / round.plan.rows)
            }
            _ => {}
        }
        self.commit(round.plan, norm);
        for (worker, shards) in round.suspects {
            self.evict(worker, EvictionReason::NonFinite(shards));
        }
    }

    /// Gives a whole batch to each member that has none, as far as the staleness bound and the pace allow.
    pub(crate) fn dispatch_batches(&mut self, max_staleness: u64, now: Instant) {
        let staying = self.group.members().filter(|member| self.workers[*member].phase != Phase::Leaving);
        let on_time = staying.filter(|member| !self.workers[*member].is_late());
        // Spares stay idle, unless members are late.
        let members: Vec<WorkerId> = on_time.take(self.group.shards() as usize).collect();
        let is_only_member = members.len() == 1;
        let epoch_rows = self.config.schedule.rows;

        let mut batches_allowed = self.async_batches.batches_allowed(max_staleness);
        let mut stealable =
            if self.config.work_stealing { self.async_batches.stealable() } else { BTreeSet::new() };
        for member in self.async_batches.idle_in_turn(members) {
            if batches_allowed == 0 {
                return;
            }
            let Some(offset) = self.async_batches.choose(member, is_only_member, epoch_rows, &stealable)
            else {
                continue;
            };
            if !self.pacer.try_start_step(now) {
                return;
            }
            self.dispatch_batch(member, offset, now);
            stealable.remove(&offset);
            batches_allowed -= 1;
        }
    }

    fn dispatch_batch(&mut self, member: WorkerId, offset: u64, now: Instant) {
        let plan = self.open_training_round(offset, WHOLE_BATCH);
        let late_deadline = Some(now + self.step_times.late_after(&self.config.timers));
        self.async_batches.start(member, InFlightBatch { plan, opened_at: now, late_deadline });
        self.assign_task(member, Task { plan, shards: WHOLE_BATCH.root() }, now);
    }

    /// Closes the round of the batch that `worker` is computing, if there is one, and requeues that batch.
    pub(crate) fn recall_batch(&mut self, worker: WorkerId) {
        if let Some(round_id) = self.async_batches.requeue(worker) {
            self.actions.push_back(Action::Close(round_id));
        }
    }

    pub(crate) fn recall_all_batches(&mut self) {
        for worker in self.async_batches.workers_where(|_| true) {
            self.recall_batch(worker);
        }
    }

    /// Requeues a batch whose result was not finite, unless its round has closed. Returns whether this is the second
    /// such result for that batch.
    fn retry_batch(&mut self, worker: WorkerId, task: Task) -> bool {
        if self.async_batches.get(worker).is_none_or(|batch| batch.plan != task.plan) {
            return false;
        }
        self.recall_batch(worker);
        self.async_batches.add_suspect(task.plan.offset, worker)
    }

    /// Commits the batch of this round, or requeues it if its gradient is too stale.
    fn finish_batch(&mut self, round_id: RoundId, norm: f64, now: Instant) {
        let Some((worker, InFlightBatch { plan, opened_at, .. })) = self.async_batches.find_round(round_id)
        else {
            return;
        };
        self.step_times.record_step(now - opened_at);
        let staleness = self.position.step.0 - plan.version.0;
        if self.config.schedule.sync.staleness().is_none_or(|bound| staleness > bound) {
            self.recall_batch(worker);
            return;
        }
        self.commit(plan, norm);
        let duplicates = self.async_batches.finish(worker, plan.offset);
        self.actions.extend(duplicates.into_iter().map(Action::Close));
        if self.position.offset == 0 {
            self.async_batches.start_epoch();
        }
        if let Some(suspect) = self.async_batches.take_suspect(plan.offset) {
            self.evict(suspect, EvictionReason::NonFinite(WHOLE_BATCH.root()));
        }
    }
}
