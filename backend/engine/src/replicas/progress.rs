//! How far a script's run has come: its position, its history and validations, and how much of that the store has.

use std::{mem, time::Instant};

use shoal_coordinator::Schedule;
use shoal_protocol::{
    Criterion, Figures, JoinRequest, LrRamp, MAX_METRIC_NAME_CHARS, MAX_METRICS, Metrics, Monitor, RequestId,
    RunLength, ScriptValidation, StateHeader, Step, StepOutcome, StepReport, Validation,
};

use super::Outputs;
use crate::{EngineOutput, EngineStatus, RecordedHistory, RewindReason, replay::Replay};

/// A script's learning rate does not follow the size of its group.
const NO_RAMP: LrRamp = LrRamp { from: 1.0, to: 1.0, since: Step(0) };
/// The store falls back from the disk to memory, so a save gets one more attempt.
const MAX_SAVE_ATTEMPTS: u32 = 2;

pub struct Progress {
    schedule: Schedule,
    monitor: Option<Monitor>,
    /// The header of the members' state.
    current: StateHeader,
    /// The header of the store's state.
    saved: StateHeader,
    replay: Replay,
    is_reproducible: bool,
    last_loss: f64,
    last_lr: f64,
    /// When the previous step ended, or training last resumed.
    step_started: Instant,
    last_save_request: RequestId,
    oldest_pending_save: Option<RequestId>,
    /// The number of times that the store has failed to keep the current state.
    failed_saves: u32,
}

/// A script checks these limits itself, so only a worker that is not Shoal's loses anything here.
fn within_limits(metrics: Metrics) -> Metrics {
    metrics
        .into_iter()
        .filter(|(name, _)| name.chars().count() <= MAX_METRIC_NAME_CHARS)
        .take(MAX_METRICS)
        .collect()
}

/// Steps and validations.
impl Progress {
    pub fn new(
        schedule: Schedule,
        monitor: Option<Monitor>,
        saved: StateHeader,
        history: RecordedHistory,
        is_reproducible: bool,
        now: Instant,
    ) -> Self {
        Self {
            schedule,
            monitor,
            last_loss: history.losses.back().copied().unwrap_or_default(),
            last_lr: 0.0,
            replay: Replay::new(saved.position.step, history),
            current: saved.clone(),
            saved,
            is_reproducible,
            step_started: now,
            last_save_request: RequestId(0),
            oldest_pending_save: None,
            failed_saves: 0,
        }
    }

    pub fn header(&self) -> &StateHeader {
        &self.current
    }

    pub fn status(&self) -> EngineStatus {
        let step = self.current.position.step;
        let last_recorded_step = self.replay.last_step();
        EngineStatus {
            step,
            last_recorded_step,
            is_replaying: step < last_recorded_step,
            saved_step: self.saved.position.step,
            oldest_pending_save: self.oldest_pending_save,
        }
    }

    pub fn last_lr(&self) -> f64 {
        self.last_lr
    }

    /// Whether no step follows.
    pub fn is_over(&self) -> bool {
        self.current.has_left_loop || self.schedule.is_over(self.current.position)
    }

    pub fn length(&self) -> RunLength {
        RunLength { epochs: self.schedule.epochs, max_steps: self.schedule.max_steps }
    }

    pub fn set_length(&mut self, RunLength { epochs, max_steps }: RunLength) {
        self.schedule = Schedule { epochs, max_steps, ..self.schedule };
    }

    pub fn restart_step_timer(&mut self, start: Instant) {
        self.step_started = start;
    }

    pub fn end_step(
        &mut self,
        outcome: Option<StepOutcome>,
        is_last: bool,
        world_size: u32,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let seconds = (now - mem::replace(&mut self.step_started, now)).as_secs_f64();
        if let Some(outcome) = outcome {
            self.count_step(StepOutcome { seconds, ..outcome }, world_size, outputs);
        }
        self.current.has_left_loop = is_last;
        self.failed_saves = 0;
        if self.is_over() {
            self.rewind(RewindReason::EndedEarlier, outputs);
        }
    }

    /// Moves past one step, and reports it unless the history has it.
    fn count_step(&mut self, outcome: StepOutcome, world_size: u32, outputs: &mut Outputs) {
        let StepOutcome { loss, lr, seconds, metrics, validation, .. } = outcome;
        let before = self.current.position;
        let step = before.step.next();
        let loss = loss.filter(|loss| loss.is_finite());
        if let Some((replayed, recorded)) = loss.zip(self.replay.recorded_loss(step))
            && replayed != recorded
        {
            self.rewind(RewindReason::DifferentLoss { step, replayed, recorded }, outputs);
        }
        let rows = self.schedule.training_batch(before.offset, 1);
        self.current.position = self.schedule.after_step(before, rows, NO_RAMP);
        self.last_loss = loss.unwrap_or(self.last_loss);
        self.last_lr = if lr.is_finite() { lr } else { 0.0 };
        if step > self.replay.last_step() {
            self.replay.record_step(self.last_loss);
            outputs.push_back(EngineOutput::Step(StepReport {
                step,
                loss: self.last_loss,
                lr: self.last_lr,
                rows: rows.into(),
                world_size,
                staleness: 0,
                samples_per_second: f64::from(rows) / seconds.clamp(1e-6, 1e9),
                metrics: within_limits(metrics),
            }));
        }
        if let Some(validation) = validation {
            let validation = self.to_validation(step, validation);
            let StateHeader { position, latest, best, .. } = &mut self.current;
            position.plateau = position.plateau.after_script_validation(&validation, best.as_ref());
            if is_new_best(&validation, best.as_ref()) {
                *best = Some(validation.clone());
            }
            *latest = Some(validation.clone());
            if self.replay.record_validation(step) {
                outputs.push_back(EngineOutput::Validation(validation));
            }
        }
    }

    fn to_validation(
        &self,
        step: Step,
        ScriptValidation { rows, mut values }: ScriptValidation,
    ) -> Validation {
        let loss = values.remove("loss").flatten().unwrap_or(f64::NAN);
        let accuracy = values.get("accuracy").copied().flatten();
        let (ranked_by, monitor) = match &self.monitor {
            None => (Criterion::Accuracy, None),
            Some(monitor) if monitor.metric == "loss" => (Criterion::Loss, None),
            Some(monitor) => (Criterion::Monitor, Some(monitor.clone())),
        };
        let figures = Figures { rows, loss, accuracy, metrics: within_limits(values), ..Figures::default() };
        Validation { step, epoch: self.current.position.epoch, ranked_by, monitor, figures }
    }
}

fn is_new_best(validation: &Validation, best: Option<&Validation>) -> bool {
    validation.can_be_ranked() && best.is_none_or(|best| validation.is_better_than(best))
}

/// Going on after the members were lost.
impl Progress {
    pub fn return_to_saved(&mut self) {
        self.current = self.saved.clone();
        self.oldest_pending_save = None;
        self.failed_saves = 0;
    }

    /// Moves from the saved state to a replica's later one, and reports the steps that the history lacks. Returns false,
    /// and changes nothing, if that would lose a step's record or the best weights.
    pub fn adopt(&mut self, request: &JoinRequest, outputs: &mut Outputs) -> bool {
        // A replica knows the steps before it joined only by the header that it was sent.
        let received =
            request.received.as_deref().filter(|header| header.position.step > self.saved.position.step);
        let start = received.unwrap_or(&self.saved).clone();
        let start_step = start.position.step;
        let Some(held) = request.held.filter(|held| *held >= start_step) else { return false };
        let later: Vec<&StepOutcome> = request
            .outcomes
            .iter()
            .filter(|outcome| outcome.step > start_step && outcome.step <= held)
            .collect();
        let recorded = self.replay.last_step();
        let unrecorded = later.iter().filter(|outcome| outcome.step > recorded).map(|outcome| outcome.step.0);
        let best_step = |header: &StateHeader| header.best.as_ref().map(|best| best.step);
        let lacks_earlier_best =
            best_step(&start) != best_step(&self.saved) && best_step(&start) != Some(held);
        let lacks_later_best = later.iter().filter(|outcome| outcome.step < held).any(|outcome| {
            let validation =
                outcome.validation.clone().map(|values| self.to_validation(outcome.step, values));
            validation.is_some_and(|validation| is_new_best(&validation, start.best.as_ref()))
        });
        let is_other_history = later.iter().any(|outcome| {
            let recorded = self.replay.recorded_loss(outcome.step);
            outcome.loss.zip(recorded).is_some_and(|(held, recorded)| held != recorded)
        });
        if !unrecorded.eq(recorded.0 + 1..=held.0)
            || lacks_earlier_best
            || lacks_later_best
            || is_other_history
        {
            return false;
        }
        self.current = start;
        let mut later = later.into_iter().peekable();
        for step in start_step.0 + 1..=held.0 {
            let outcome = later.next_if(|outcome| outcome.step == Step(step)).cloned().unwrap_or_default();
            self.count_step(outcome, 1, outputs);
        }
        self.current.has_left_loop |= request.is_over && !self.is_over();
        true
    }

    pub fn mark_irreproducible(&mut self) {
        self.is_reproducible = false;
    }

    pub fn rewind_unless_reproducible(&mut self, outputs: &mut Outputs) {
        if !self.is_reproducible {
            self.rewind(RewindReason::NotReproducible, outputs);
        }
    }

    pub fn rewind(&mut self, reason: RewindReason, outputs: &mut Outputs) {
        let step = self.current.position.step;
        if self.replay.forget_after(step) {
            self.is_reproducible = false;
            outputs.push_back(EngineOutput::Rewound { step, reason });
        }
    }
}

/// Saves.
impl Progress {
    pub fn is_saved(&self) -> bool {
        let key = |header: &StateHeader| (header.position.step, header.has_left_loop);
        key(&self.saved) == key(&self.current)
    }

    /// Whether the caller has asked for a save, or the state is the last or the best one.
    pub fn wants_save(&self) -> bool {
        let is_best = self.current.best.as_ref().is_some_and(|best| best.step == self.current.position.step);
        self.oldest_pending_save.is_some() || self.is_over() || is_best
    }

    pub fn request_save(&mut self, may_be_unsaved: bool) -> RequestId {
        if may_be_unsaved && self.oldest_pending_save.is_none() {
            self.last_save_request.0 += 1;
            self.oldest_pending_save = Some(self.last_save_request);
        }
        self.last_save_request
    }

    /// Returns whether a save was pending.
    pub fn finish_saves(&mut self) -> bool {
        self.oldest_pending_save.take().is_some()
    }

    pub fn mark_saved(&mut self) {
        self.saved = self.current.clone();
        self.replay.forget_before(self.saved.position.step);
        self.oldest_pending_save = None;
    }

    /// Returns whether this was the last attempt. The best weights then stay those that the store has.
    pub fn record_failed_save(&mut self) -> bool {
        self.failed_saves += 1;
        if self.has_given_up_saving() {
            self.current.best.clone_from(&self.saved.best);
        }
        self.has_given_up_saving()
    }

    pub fn has_given_up_saving(&self) -> bool {
        self.failed_saves >= MAX_SAVE_ATTEMPTS
    }
}
