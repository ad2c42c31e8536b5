//! Fused steps, which one trainer takes in bursts while every member is a thread of its process.
//!
//! The batches and learning rates of the next steps are known ahead, so a burst is planned whole. A burst cannot be
//! abandoned, and its end is the next step boundary. The trainer then has the only copy of the latest weights, which the
//! caller must fetch before any other round opens.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use shoal_protocol::{RoundPlan, ScalingSpec, ShardRange, Step, Summation, WorkerId};

use crate::{Activity, Commit, Coordinator, group::shard_ranges, learning_rate};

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
    /// Whether the parameter server lacks the weights of the latest step.
    pub is_server_behind: bool,
    is_forbidden: bool,
}

impl Bursts {
    /// Forgets the burst under way, since the parameter server has been loaded with an earlier state.
    pub fn reset(&mut self) {
        *self = Self { is_forbidden: self.is_forbidden, ..Self::default() };
    }
}

impl Coordinator {
    /// Call this for a connected worker whose threads the fused trainer can stand for.
    pub fn allow_fused_steps(&mut self, worker: WorkerId) {
        if let Some(record) = self.workers.get_mut(worker) {
            record.allows_fused_steps = true;
        }
    }

    /// From now on, every step is a shared round.
    pub fn forbid_fused_steps(&mut self) {
        self.bursts.is_forbidden = true;
    }

    /// Whether the next training steps are fused. They then wait for `open_burst`.
    pub fn fuses_steps(&self) -> bool {
        !self.bursts.is_forbidden
            && self.group.size() > 0
            && self.group.members().all(|member| self.workers[member].allows_fused_steps)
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

    /// Plans up to `max_steps` fused steps, if the run can take one now. Call it once all else that follows from an
    /// input has been done, so that whatever needs a step boundary has had this one.
    pub fn open_burst(&mut self, max_steps: usize, now: Instant) -> Option<Burst> {
        let is_due = self.fuses_steps()
            && !self.is_in_burst()
            && self.shared_round.is_none()
            && !self.position.validation_due
            && self.activity() == Activity::Running;
        if !is_due || !self.pacer.try_start_step(now) {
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

    /// Call this after the burst's last commit. Its other steps are planned again. If the trainer's state `is_on_its_way`,
    /// no round opens until that has arrived, since loading it closes the server's rounds.
    pub fn end_burst(&mut self, is_on_its_way: bool, now: Instant) {
        self.bursts.is_server_behind |= is_on_its_way;
        self.bursts.plans = None;
        self.advance(now);
    }

    /// Call this when the parameter server has been loaded with the trainer's state at the present position.
    pub fn handle_weights_fetched(&mut self, now: Instant) {
        self.bursts.is_server_behind = false;
        self.advance(now);
    }
}
