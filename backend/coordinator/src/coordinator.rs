//! The coordinator's state, its controls and timeouts, and the rule for when a round may be open.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use shoal_protocol::{
    GroupVersion, Incarnation, OptimizerSpec, Plateau, RoundId, Step, Summation, TrainingPosition, WorkerId,
};

use crate::{
    Action, Activity, Group, Placement, Schedule, Timers, WaitReason, async_batches::AsyncBatches,
    balance::LoadBalancer, bursts::Bursts, pace::Pacer, shared_round::SharedRound, timing::StepTimes,
    worker_map::WorkerMap, worker_record::WorkerRecord,
};

/// The settings that a coordinator starts with.
#[derive(Clone, Copy, Debug)]
pub struct CoordinatorConfig {
    pub incarnation: Incarnation,
    pub schedule: Schedule,
    /// How gradients are summed. Under linear scaling, a step may have fewer shards than this says.
    pub summation: Summation,
    /// The optimizer whose learning rate is scheduled.
    pub optimizer: OptimizerSpec,
    /// The optimizer on the parameter servers. It differs from `optimizer` only under `local`.
    pub server_optimizer: OptimizerSpec,
    pub min_workers: u32,
    pub max_workers: u32,
    pub timers: Timers,
    /// Whether each member's number of shards follows its measured speed.
    pub load_balancing: bool,
    /// Whether a late member's work goes to others before it is evicted.
    pub work_stealing: bool,
    /// Whether no step is taken until a member that failed is replaced.
    pub waits_for_replacements: bool,
    /// Whether a script's loop decides what is computed. The caller then opens each round and admits and releases each
    /// member, and the coordinator only divides the shards and watches the workers.
    pub follows_script: bool,
}

/// The state machine that coordinates one run. The crate's documentation says how to drive it.
#[derive(Debug)]
pub struct Coordinator {
    pub(crate) config: CoordinatorConfig,
    pub(crate) group: Group,
    /// Every registered worker, whether or not it is a member of the group.
    pub(crate) workers: WorkerMap<WorkerRecord>,
    /// The size that the group would have if no member had failed.
    pub(crate) full_size: u32,
    /// The workers that join at the next step boundary.
    pub(crate) pending_joins: Vec<WorkerId>,
    /// The members that leave at the next step boundary.
    pub(crate) pending_departures: Vec<WorkerId>,
    pub(crate) position: TrainingPosition,
    /// The number of rows that are done of the validation that is due.
    pub(crate) validated_rows: u64,
    /// The id of the round that was opened last.
    pub(crate) last_round_id: RoundId,
    pub(crate) shared_round: Option<SharedRound>,
    pub(crate) async_batches: AsyncBatches,
    pub(crate) bursts: Bursts,
    pub(crate) balancer: LoadBalancer,
    pub(crate) pacer: Pacer,
    pub(crate) step_times: StepTimes,
    /// The time for each batch of a script's gatherings, which may be far from that of its steps.
    pub(crate) gather_times: StepTimes,
    pub(crate) actions: VecDeque<Action>,
    is_halted: bool,
    servers: ServerCount,
    /// The step beyond which training does not go.
    hold_at: Option<Step>,
    /// It is `None` once the first step no longer waits for workers.
    first_step_wait: Option<FirstStepWait>,
    next_health_check: Instant,
}

/// How many parameter servers are serving, and how many the run needs.
#[derive(Clone, Copy, Debug, Default)]
struct ServerCount {
    have: u32,
    need: u32,
}

/// How many workers the first step waits for, and until when.
#[derive(Clone, Copy, Debug)]
struct FirstStepWait {
    expected: u32,
    until: Instant,
}

impl Coordinator {
    /// Creates a coordinator with no workers, whose first snapshot follows `version`. To resume a run, pass the
    /// checkpoint's `position` and `unfinished_batches`.
    pub fn new(
        config: CoordinatorConfig,
        version: GroupVersion,
        position: TrainingPosition,
        unfinished_batches: &[u64],
        now: Instant,
    ) -> Self {
        let first_step_wait = if position.step == Step(0) {
            Some(FirstStepWait { expected: 0, until: now + config.timers.first_step })
        } else {
            None
        };
        Self {
            config,
            group: Group::new(
                version,
                config.summation.shards,
                config.optimizer.lr(),
                config.schedule.scaling,
            ),
            workers: WorkerMap::new(),
            full_size: 0,
            pending_joins: Vec::new(),
            pending_departures: Vec::new(),
            position,
            validated_rows: 0,
            last_round_id: RoundId { incarnation: config.incarnation, round: 0 },
            shared_round: None,
            async_batches: AsyncBatches::new(&config.schedule, position.offset, unfinished_batches),
            bursts: Bursts::default(),
            balancer: LoadBalancer::default(),
            pacer: Pacer::default(),
            step_times: StepTimes::default(),
            gather_times: StepTimes::default(),
            actions: VecDeque::new(),
            is_halted: false,
            servers: ServerCount::default(),
            hold_at: None,
            first_step_wait,
            next_health_check: now + config.timers.heartbeat,
        }
    }

    /// Returns the next action to carry out. Call it after every input, until it returns `None`.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Returns when `handle_timeout` should next be called. Any input may change the answer.
    pub fn poll_timeout(&self) -> Instant {
        let deadlines = [
            self.shared_round.as_ref().and_then(|round| round.late_deadline),
            self.async_batches.deadline(),
            self.pacer.deadline(),
            self.first_step_wait.map(|wait| wait.until),
        ];
        deadlines.into_iter().flatten().fold(self.next_health_check, Instant::min)
    }

    /// Acts on every deadline that has passed. Call it at the time that `poll_timeout` gave. An early call is harmless.
    pub fn handle_timeout(&mut self, now: Instant) {
        if now >= self.next_health_check {
            self.next_health_check = now + self.config.timers.heartbeat;
            self.check_trainer_health();
            self.check_worker_health();
        }
        self.first_step_wait.take_if(|wait| wait.until <= now);
        self.check_late_deadlines(now);
        self.advance(now);
    }

    /// Sets the step beyond which training does not go, and abandons a step that is under way beyond it. Call it to
    /// pause the run, and with `None` to resume.
    pub fn set_hold(&mut self, step: Option<Step>, now: Instant) {
        self.hold_at = step;
        self.advance(now);
    }

    /// Limits how many steps start in a second. Call it whenever the run's limit changes.
    pub fn set_pace(&mut self, steps_per_second: Option<f64>, now: Instant) {
        self.pacer.set_limit(steps_per_second);
        self.advance(now);
    }

    /// Sets how many workers the first step waits for. Call it before they join. It has no effect after that step.
    pub fn set_expected_workers(&mut self, workers: u32, now: Instant) {
        if let Some(wait) = &mut self.first_step_wait {
            wait.expected = workers;
        }
        self.advance(now);
    }

    /// Call this when the number of parameter servers that are serving, or that the run needs, has changed. No round
    /// is open while there are too few.
    pub fn handle_server_count(&mut self, have: u32, need: u32, now: Instant) {
        self.servers = ServerCount { have, need };
        self.advance(now);
    }

    /// Call this after the commit of a validation's last batch, with the plateau that follows from its result. Early
    /// stopping may then end the run.
    pub fn handle_validation(&mut self, plateau: Plateau, now: Instant) {
        self.position.plateau = plateau;
        self.advance(now);
    }

    /// Goes back to a checkpoint, keeping the members and cancelling all their tasks. Call it when the parameter servers
    /// are loaded from that checkpoint, and follow it with `handle_server_count`.
    pub fn restore(
        &mut self,
        incarnation: Incarnation,
        position: TrainingPosition,
        unfinished_batches: &[u64],
    ) {
        self.abandon_work();
        self.bursts.reset();
        self.last_round_id = RoundId { incarnation, round: 0 };
        self.position = position;
        self.validated_rows = 0;
        self.async_batches = AsyncBatches::new(&self.config.schedule, position.offset, unfinished_batches);
    }

    /// Stops taking steps for good. Call it when the run ends. `unfinished_batches` stays valid for a last checkpoint.
    pub fn halt(&mut self) {
        self.recall_all_batches();
        self.abandon_work();
        self.is_halted = true;
    }

    /// Returns the offsets of the batches that were dispatched and are not committed. Call it when making a checkpoint,
    /// which needs them beside the position. There are none except under `bounded` and `async`.
    pub fn unfinished_batches(&self) -> Vec<u64> {
        self.async_batches.unfinished()
    }

    /// Returns whether the run can take steps, and if not, why. Any input may change the answer.
    pub fn activity(&self) -> Activity {
        let have = self.group.size();
        let need = self.config.min_workers.max(1);
        let TrainingPosition { step, validation_due, .. } = self.position;
        let is_held = self.is_held_at(step);
        let is_over = !self.config.follows_script && self.config.schedule.is_over(self.position);
        if self.is_halted || (is_over && !validation_due) {
            Activity::Finished
        } else if self.is_in_burst() {
            Activity::Running
        } else if is_held && (!validation_due || have < need) {
            // A validation that is due still runs during a hold, if there are workers for it.
            Activity::Held
        } else if self.servers.have < self.servers.need {
            Activity::Waiting(WaitReason::Servers { have: self.servers.have, need: self.servers.need })
        } else if have < need {
            Activity::Waiting(WaitReason::TooFew { have, need })
        } else if self.config.waits_for_replacements && have < self.full_size {
            Activity::Waiting(WaitReason::Replacement { have, had: self.full_size })
        } else if let Some(FirstStepWait { expected, .. }) = self.first_step_wait
            && have < expected
        {
            Activity::Waiting(WaitReason::FirstWorkers {
                have,
                expected,
                at_most: self.config.timers.first_step,
            })
        } else {
            Activity::Running
        }
    }

    pub(crate) fn is_held_at(&self, step: Step) -> bool {
        self.hold_at.is_some_and(|hold| step >= hold)
    }

    /// Does whatever the latest input has made possible or necessary.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.pacer.clear_deadline();
        if self.config.follows_script {
            return self.reassign_shards(now);
        }
        let is_running = self.activity() == Activity::Running;
        if !is_running && let Some(round) = self.shared_round.take() {
            self.actions.push_back(Action::Close(round.plan.round_id));
        }
        if !is_running || self.position.validation_due {
            self.recall_all_batches();
        }
        self.reassign_shards(now);
        if self.shared_round.as_ref().is_some_and(|round| !round.unassigned.is_empty()) {
            // No member can finish this round, so there is no step boundary for a joiner to wait for.
            self.apply_pending_joins();
            self.reassign_shards(now);
        }
        if self.shared_round.is_some() || self.is_in_burst() || self.activity() == Activity::Finished {
            return;
        }

        // No shared round is open, so this is a step boundary.
        if self.must_fetch_before_departures() {
            return self.actions.push_back(Action::FetchWeights);
        }
        self.apply_pending_departures();
        self.apply_pending_joins();
        if self.activity() != Activity::Running {
            self.recall_all_batches();
            return;
        }
        self.first_step_wait = None;
        if self.next_trainer().is_some() {
            // The caller opens the next burst.
        } else if self.bursts.is_server_behind {
            self.actions.push_back(Action::FetchWeights);
        } else if self.position.validation_due {
            self.open_shared_round(now);
        } else if let Some(max_staleness) = self.config.schedule.sync.staleness() {
            self.dispatch_batches(max_staleness, now);
        } else if self.pacer.try_start_step(now) {
            self.open_shared_round(now);
        }
    }

    /// Drops the shared round, every outstanding task, and the queued actions that are not about membership.
    fn abandon_work(&mut self) {
        self.shared_round = None;
        self.workers.iter_mut().for_each(|(_, record)| record.cancel_tasks());
        self.actions.retain(|action| {
            matches!(action, Action::Snapshot(_) | Action::Released(_) | Action::Evicted(..))
        });
    }
}

/// The steps of a run that `follows_script`.
impl Coordinator {
    /// Takes the settings that the first script has supplied. Call it before any worker is admitted.
    pub fn supply_settings(&mut self, config: CoordinatorConfig, now: Instant) {
        let fresh = Self::new(config, self.group.version(), self.position, &[], now);
        self.config = config;
        self.group = fresh.group;
        self.first_step_wait = fresh.first_step_wait;
    }

    /// Call this whenever the members' state is that of another step.
    pub fn set_position(&mut self, position: TrainingPosition) {
        self.position = position;
    }

    /// Sets where the members are, for the rounds that open from now on.
    pub fn set_placement(&mut self, placement: Placement) {
        self.actions.extend(self.group.set_placement(placement, self.position.step).map(Action::Snapshot));
    }

    /// Counts a step as started and returns true, unless the run is held, lacks workers or is ahead of its pace.
    pub fn try_begin_step(&mut self, now: Instant) -> bool {
        if self.activity() != Activity::Running {
            return false;
        }
        self.first_step_wait = None;
        self.pacer.try_start_step(now)
    }

    /// Records how long a whole step has taken, with the script's code between its passes.
    pub fn record_step_time(&mut self, time: Duration) {
        self.step_times.record_step(time);
    }

    /// Call this when a change of the group may make its steps much slower, so that no member is late by the old times.
    pub fn forget_step_times(&mut self) {
        self.step_times.forget_steps();
    }

    /// Whether a member has yet to answer some task.
    pub fn has_tasks(&self, worker: WorkerId) -> bool {
        self.workers.get(worker).is_some_and(WorkerRecord::has_tasks)
    }

    /// Returns how long a member may keep the others waiting before it is late.
    pub fn late_after(&self) -> Duration {
        self.step_times.late_after(&self.config.timers)
    }
}
