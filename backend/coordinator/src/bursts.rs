//! Fused steps, which one trainer takes in bursts while it can stand for every member.
//!
//! The batches and learning rates of the next steps are known ahead, so a burst is planned whole. A burst cannot be
//! abandoned, and its end is the next step boundary. The trainer then has the only copy of the latest weights, which the
//! caller must fetch before any other round opens.

use std::{
    collections::VecDeque,
    mem,
    time::{Duration, Instant},
};

use shoal_protocol::{RoundPlan, ScalingSpec, ShardRange, Step, Summation, WorkerId};

use crate::{Activity, Commit, Coordinator, group::shard_ranges, learning_rate, worker_record::WorkerRecord};

/// A worker is late if it owes a report for this many times as long as a task may take.
const REPORT_TIME_IN_TASKS: u32 = 8;

/// Who takes fused steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trainer {
    /// The run's own trainer, which stands for any number of thread workers.
    Threads,
    /// A GPU worker, which stands for itself.
    Worker(WorkerId),
}

/// Consecutive steps for the fused trainer.
pub struct Burst {
    pub plans: Vec<RoundPlan>,
    /// The members that have shards. Together they compute every step, and these are their shares in it.
    pub shares: Vec<(WorkerId, ShardRange)>,
}

#[derive(Debug, Default)]
pub(crate) struct Bursts {
    /// While a burst is under way, its steps that are not committed yet.
    plans: Option<VecDeque<RoundPlan>>,
    /// The trainer that has the state of the latest step.
    holder: Option<Trainer>,
    /// Whether the parameter server lacks that state.
    pub is_server_behind: bool,
    is_fetching: bool,
    /// For how long the holder has owed a report, counted in health checks.
    waited: Duration,
    is_forbidden: bool,
}

impl Bursts {
    /// Forgets the burst under way, since the parameter server has been loaded with an earlier state.
    pub fn reset(&mut self) {
        *self = Self { is_forbidden: self.is_forbidden, ..Self::default() };
    }
}

impl Coordinator {
    /// Call this for a connected worker that a trainer can stand for.
    pub fn allow_fused_steps(&mut self, worker: WorkerId, trainer: Trainer) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.trainer = Some(trainer);
        }
    }

    /// From now on, every step is a shared round.
    pub fn forbid_fused_steps(&mut self) {
        self.bursts.is_forbidden = true;
    }

    /// Returns the trainer that can stand for every member, if there is one.
    pub fn trainer(&self) -> Option<Trainer> {
        let mut trainers = self.group.members().map(|member| self.workers[member].trainer);
        let first = trainers.next()?;
        first.filter(|_| !self.bursts.is_forbidden && trainers.all(|other| other == first))
    }

    /// Returns the trainer of the next step, if that step can start now and is fused. It then waits for `open_burst`.
    pub fn next_trainer(&self) -> Option<Trainer> {
        let is_due = !self.is_in_burst()
            && self.shared_round.is_none()
            && !self.position.validation_due
            && !self.must_fetch_before_departures();
        let can_have_state =
            |trainer: &Trainer| !self.bursts.is_server_behind || self.holder() == Some(*trainer);
        self.trainer()
            .filter(|trainer| is_due && can_have_state(trainer) && self.activity() == Activity::Running)
    }

    pub fn holder(&self) -> Option<Trainer> {
        self.bursts.holder
    }

    /// Records which trainer has the latest state, and returns the one that had it before.
    pub fn set_holder(&mut self, holder: Option<Trainer>) -> Option<Trainer> {
        self.bursts.is_fetching = false;
        mem::replace(&mut self.bursts.holder, holder)
    }

    /// Whether a draining worker has the only copy of the latest state.
    pub(crate) fn must_fetch_before_departures(&self) -> bool {
        let is_leaving = |worker: &WorkerId| self.holder() == Some(Trainer::Worker(*worker));
        self.bursts.is_server_behind && self.pending_departures.iter().any(is_leaving)
    }

    pub fn is_in_burst(&self) -> bool {
        self.bursts.plans.is_some()
    }

    /// Returns the step that the run will have reached at the end of the burst under way.
    pub fn burst_end(&self) -> Option<Step> {
        Some(self.bursts.plans.as_ref()?.back()?.version.next())
    }

    pub fn is_server_behind(&self) -> bool {
        self.bursts.is_server_behind
    }

    /// Plans up to `max_steps` steps for `next_trainer`, unless the run is ahead of its pace. Call it once all else that
    /// follows from an input has been done, so that whatever needs a step boundary has had this one.
    pub fn open_burst(&mut self, max_steps: usize, now: Instant) -> Option<Burst> {
        if !self.pacer.try_start_step(now) {
            return None;
        }
        let schedule = self.config.schedule;
        let summation = Summation { shards: self.group.shards(), ..self.config.summation };
        // Under linear scaling, a member that fails changes the very next batch.
        let is_predictable = !self.pacer.has_limit() && schedule.scaling == ScalingSpec::Fixed;
        let mut plans = Vec::new();
        let mut position = self.position;
        loop {
            let plan = self.plan_training_round(position, position.offset, summation);
            let ramp = learning_rate::next_ramp(schedule.scaling, position, summation.shards);
            position = schedule.after_step(position, plan.rows, ramp);
            plans.push(plan);
            let must_stop =
                position.validation_due || schedule.is_over(position) || self.is_held_at(position.step);
            if must_stop || !is_predictable || plans.len() >= max_steps {
                break;
            }
        }
        self.bursts.plans = Some(plans.iter().copied().collect());
        let shares = shard_ranges(&self.group.shard_counts(|_| true))
            .filter(|(_, shards)| !shards.is_empty())
            .collect();
        Some(Burst { plans, shares })
    }

    /// Call this for each step that the trainer has taken of the burst, with the time that it took.
    pub fn commit_fused_step(&mut self, time: Duration) -> Commit {
        let plan = self.bursts.plans.as_mut().and_then(VecDeque::pop_front);
        let plan = plan.expect("the trainer takes only the steps that were planned");
        self.bursts.is_server_behind = true;
        self.step_times.record_step(time);
        let commit = self.advance_position(plan, 0.0);
        // The trainer finishes its burst even if the last member has been removed.
        Commit { world_size: commit.world_size.max(1), ..commit }
    }

    /// Call this after the burst's last commit. Its other steps are planned again.
    pub fn end_burst(&mut self, now: Instant) {
        // If the trainer's state is on its way, no round may open before it, since loading it closes the server's rounds.
        self.bursts.is_server_behind |= self.bursts.is_fetching;
        self.bursts.plans = None;
        self.record_report();
        self.advance(now);
    }

    /// Returns the trainer to ask for the state, unless it has been asked already.
    pub fn begin_fetch(&mut self) -> Option<Trainer> {
        self.bursts.holder.filter(|_| !mem::replace(&mut self.bursts.is_fetching, true))
    }

    /// Call this when the parameter server has been loaded with the trainer's state at the present position.
    pub fn handle_weights_fetched(&mut self, now: Instant) {
        self.bursts.is_server_behind = false;
        self.bursts.is_fetching = false;
        self.record_report();
        self.advance(now);
    }

    fn holding_worker(&mut self) -> Option<&mut WorkerRecord> {
        let Trainer::Worker(worker) = self.bursts.holder? else { return None };
        self.workers.get_mut(worker)
    }

    fn record_report(&mut self) {
        self.bursts.waited = Duration::ZERO;
        if let Some(record) = self.holding_worker().filter(|record| !record.has_tasks()) {
            record.late_for = None;
        }
    }

    /// Marks a worker as late if its GPU hangs, so that it is evicted like one that does not answer a task.
    pub(crate) fn check_trainer_health(&mut self) {
        if self.is_in_burst() || self.bursts.is_fetching {
            self.bursts.waited += self.config.timers.heartbeat;
            if self.bursts.waited > self.config.timers.heartbeat + REPORT_TIME_IN_TASKS * self.late_after() {
                self.holding_worker().into_iter().for_each(WorkerRecord::mark_late);
            }
        }
    }
}
