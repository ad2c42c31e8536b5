//! What must hold after every event of the simulation.

use std::time::{Duration, Instant};

use shoal_buffers::FusedOrder;
use shoal_coordinator::{Activity, CoordinatorConfig, EvictionReason, WaitReason};
use shoal_protocol::*;

use crate::{
    Engine, EngineOutput, RecordedHistory,
    tests::toy_job::{MILLISECOND, ReferenceStep, TIMERS},
};

/// This is enough for a few tasks in a row, and far less than the deadline for answering.
const ABOUT_A_STEP: Duration = Duration::from_millis(60);

pub struct Invariants {
    reference: Vec<ReferenceStep>,
    config: CoordinatorConfig,
    /// For each step in the history, the step of the reference run whose batch it took.
    batches: Vec<usize>,
    validated_steps: Vec<Step>,
    pub group_version: GroupVersion,
    members: Vec<WorkerId>,
    pub hold: Option<Step>,
    /// The last step of the latest burst. Its steps were allowed when it was ordered, and cannot be called back.
    burst_end: Step,
    /// The latest round, and when it opened.
    round: Option<(RoundId, Instant)>,
    longest_round: Duration,
    /// How long the latest answer took. Under `bounded` and `async` rounds overlap, so this is its step's time.
    last_answer_time: Duration,
    /// Since when the run has had all that it needs to finish a round.
    able_since: Option<Instant>,
    /// The members that have been frozen or delayed during the latest round.
    stragglers: Vec<WorkerId>,
}

impl Invariants {
    pub fn new(reference: Vec<ReferenceStep>, config: CoordinatorConfig, now: Instant) -> Self {
        Self {
            reference,
            config,
            batches: Vec::new(),
            validated_steps: Vec::new(),
            group_version: GroupVersion(0),
            members: Vec::new(),
            hold: None,
            burst_end: Step(0),
            round: None,
            longest_round: MILLISECOND,
            last_answer_time: Duration::ZERO,
            able_since: Some(now),
            stragglers: Vec::new(),
        }
    }

    fn last_step(&self) -> Step {
        Step(self.batches.len() as u64)
    }

    pub fn observe(&mut self, output: &EngineOutput, now: Instant) {
        match output {
            EngineOutput::Step(report) => self.check_step(report),
            EngineOutput::Validation(validation) => {
                assert_eq!(
                    Some(validation.figures.loss),
                    self.reference[validation.step.0 as usize].validation_loss
                );
                assert!(
                    self.validated_steps.last() < Some(&validation.step),
                    "the history has each validation once"
                );
                self.validated_steps.push(validation.step);
            }
            EngineOutput::Snapshot(snapshot) => self.check_snapshot(snapshot),
            EngineOutput::Rewound { step, reason } => {
                assert!(!self.config.summation.along_tree, "a reproducible run was rewound: {reason}");
                self.truncate_history(*step);
            }
            EngineOutput::Replicas(_) => panic!("a built-in model has no replicas"),
            EngineOutput::ToWorker(worker, frame) => match &frame.message {
                ToWorker::Task { task, .. } => {
                    assert!(self.members.contains(worker), "only members get shards");
                    self.burst_end = Step(0);
                    self.note_round(task.plan.round_id, now);
                }
                ToWorker::Fused(ToTrainer::Steps(plans)) => {
                    assert_eq!(self.members, [*worker], "only a lone GPU takes fused steps");
                    self.note_burst(plans, now);
                }
                _ => {}
            },
            EngineOutput::ToFusedTrainer(FusedOrder::Steps { plans, workers }) => {
                assert!(
                    workers.iter().all(|worker| self.members.contains(worker)),
                    "only members get shares"
                );
                self.note_burst(plans, now);
            }
            EngineOutput::Evicted(worker, reason) => {
                assert!(!matches!(reason, EvictionReason::NeverConnected(_)), "worker {worker} did connect");
            }
            EngineOutput::Answered(_, answered) => self.last_answer_time = answered.received - answered.sent,
            EngineOutput::MalformedResult(worker) => panic!("the pieces of worker {worker} were refused"),
            EngineOutput::MalformedSave { slot } => panic!("the state of slot {slot} was refused"),
            EngineOutput::Diverged(divergence) => panic!("the run failed: {divergence}"),
            EngineOutput::Released(_)
            | EngineOutput::ToParamServer { .. }
            | EngineOutput::ToFusedTrainer(_)
            | EngineOutput::FusedShare(..)
            | EngineOutput::Choice(_)
            | EngineOutput::FirstResult(_)
            | EngineOutput::Blocks(..)
            | EngineOutput::Saved { .. } => {}
        }
    }

    fn note_burst(&mut self, plans: &[RoundPlan], now: Instant) {
        self.burst_end = plans[plans.len() - 1].version.next();
        if self.burst_end > self.last_step() {
            self.check_allowed(self.burst_end, self.members.len() as u32);
        }
        self.note_round(plans[0].round_id, now);
    }

    fn note_round(&mut self, round_id: RoundId, now: Instant) {
        if self.round.is_some_and(|(latest, _)| latest == round_id) {
            return;
        }
        if let Some((_, opened)) = self.round.replace((round_id, now)) {
            self.longest_round = self.longest_round.max(now - opened);
        }
        self.able_since = None;
        self.stragglers.clear();
    }

    /// A step takes the reference run's batch. Under `bounded` and `async` it may take any other of that epoch, once.
    fn check_step(&mut self, report: &StepReport) {
        assert_eq!(report.step, self.last_step().next(), "the history has each step once");
        let step = report.step.0 as usize;
        let max_staleness = self.config.schedule.sync.staleness();
        let is_allowed = |batch: usize| {
            batch == step
                || (max_staleness.is_some() && self.reference[batch].epoch == self.reference[step].epoch)
        };
        let has_same_result = |batch: usize| {
            self.reference[batch].rows == report.rows && self.reference[batch].loss == report.loss
        };
        let batch = (1..self.reference.len())
            .find(|batch| is_allowed(*batch) && !self.batches.contains(batch) && has_same_result(*batch));
        self.batches.push(batch.expect("every row counts once"));

        assert!(report.staleness <= max_staleness.unwrap_or(0), "no gradient is older than the mode allows");
        if report.step > self.burst_end {
            self.check_allowed(report.step, report.world_size);
        }
        if max_staleness.is_some() {
            self.longest_round = self.longest_round.max(self.last_answer_time);
        }
    }

    fn check_allowed(&self, step: Step, world_size: u32) {
        assert!(self.hold.is_none_or(|hold| step <= hold), "no step is taken past a hold");
        assert!(world_size >= self.config.min_workers.max(1), "no step has fewer than workers.min");
    }

    fn check_snapshot(&mut self, snapshot: &GroupSnapshot) {
        let size = snapshot.world_size;
        let shards = self.config.summation.shards;
        assert_eq!(snapshot.version, self.group_version.next());
        assert_eq!(snapshot.step, self.last_step());
        assert!(snapshot.members.is_sorted() && snapshot.members.len() == size as usize);
        assert!(size <= self.config.max_workers);
        let mut start = 0;
        for ((index, assignment), member) in (0..).zip(&snapshot.shard_assignment).zip(&snapshot.members) {
            let even_end = start + shards / size + u32::from(index < shards % size);
            let end = if self.config.load_balancing { assignment.end.max(start) } else { even_end };
            assert_eq!(*assignment, Assignment { worker_id: *member, start, end });
            start = end;
        }
        assert!(start == shards || size == 0);
        self.group_version = snapshot.version;
        self.members.clone_from(&snapshot.members);
    }

    /// No update is half applied, or applied twice.
    pub fn check_weights(&self, version: Step, weights: &[f32]) {
        if self.config.schedule.sync.staleness().is_none() {
            assert_eq!(
                weights, self.reference[version.0 as usize].weights,
                "membership does not change the model"
            );
        }
    }

    pub fn check_state(&mut self, engine: &Engine, slow_workers: &[WorkerId], now: Instant) {
        let saved = engine.saved();
        self.check_weights(saved.position.step, &saved.weights.to_vec());
        if let Some((best, weights)) = &saved.best {
            self.check_weights(best.step, &weights.to_vec());
        }
        assert_eq!(engine.status().last_recorded_step, self.last_step(), "no committed step is lost");
        let activity = engine.activity();
        if let Activity::Waiting(WaitReason::TooFew { have, need }) = activity {
            assert!(have as usize == self.members.len() && have < need, "the reason for waiting is true");
        }
        for worker in slow_workers.iter().filter(|worker| self.members.contains(worker)) {
            if !self.stragglers.contains(worker) {
                self.stragglers.push(*worker);
            }
        }
        // A member that is suspected of a NaN may not be given a straggler's shards, so taking them over needs two.
        let healthy = self.members.iter().filter(|member| !self.stragglers.contains(member)).count();
        let is_able = activity == Activity::Running && (healthy > 1 || self.stragglers.is_empty());
        self.able_since = if is_able { self.able_since.or(Some(now)) } else { None };
    }

    /// A fault costs about a step, and each straggler costs a deadline for answering.
    pub fn check_stall(&self, now: Instant) {
        let late_deadline = TIMERS.steal + 4 * self.longest_round;
        let allowed = ABOUT_A_STEP + (late_deadline + ABOUT_A_STEP) * self.stragglers.len() as u32;
        let stall = self.able_since.map_or(Duration::ZERO, |since| now - since);
        assert!(stall <= allowed, "a stall of {stall:?}, with the stragglers {:?}", self.stragglers);
    }

    /// No one can take over from a worker that has the only copy of the state.
    pub fn excuse_stall(&mut self) {
        self.able_since = None;
    }

    pub fn restart_stall_timer(&mut self, now: Instant) {
        self.able_since = self.able_since.map(|_| now);
    }

    fn truncate_history(&mut self, step: Step) {
        self.batches.truncate(step.0 as usize);
        self.validated_steps.retain(|validated| *validated <= step);
    }

    /// Drops the steps that a crash loses, and returns what the history then holds beyond `checkpoint`.
    pub fn lose_history_after(&mut self, last_durable: Step, checkpoint: Step) -> RecordedHistory {
        self.truncate_history(last_durable);
        self.hold = None;
        self.round = None;
        let steps = &self.reference[checkpoint.0 as usize + 1..=last_durable.0 as usize];
        RecordedHistory {
            losses: steps.iter().map(|step| step.loss).collect(),
            validated_through: self.validated_steps.last().copied().unwrap_or_default(),
        }
    }

    pub fn check_end(&self, engine: &Engine) {
        assert_eq!(Some(self.last_step()), self.config.schedule.total_steps());
        let rows: u64 = self.batches.iter().map(|batch| self.reference[*batch].rows).sum();
        assert_eq!(engine.position().samples_seen, rows);
        assert_eq!(engine.saved().position, engine.position());
        let steps = (0..=self.last_step().0).map(Step).zip(&self.reference);
        let validations = steps.filter_map(|(step, state)| Some((step, state.validation_loss?)));
        assert!(validations.clone().map(|(step, _)| step).eq(self.validated_steps.iter().copied()));
        let best_loss = engine.saved().best.as_ref().map(|(best, _)| best.figures.loss);
        assert_eq!(best_loss, validations.map(|(_, loss)| loss).reduce(f64::min));
    }
}
