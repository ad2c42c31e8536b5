//! The run's history since its saved state, which repeated steps are checked against.

use std::collections::VecDeque;

use shoal_protocol::Step;

/// What a run's history holds beyond a checkpoint.
#[derive(Clone, Debug, Default)]
pub struct RecordedHistory {
    /// The loss of each step after the checkpoint, in order.
    pub losses: VecDeque<f64>,
    /// The history has every validation that was due up to this step.
    pub validated_through: Step,
}

pub struct Replay {
    /// The step that the recorded losses follow.
    base: Step,
    history: RecordedHistory,
}

impl Replay {
    pub fn new(base: Step, history: RecordedHistory) -> Self {
        Self { base, history }
    }

    pub fn last_step(&self) -> Step {
        Step(self.base.0 + self.history.losses.len() as u64)
    }

    fn steps_since_base(&self, step: Step) -> usize {
        (step.0 - self.base.0) as usize
    }

    /// Returns the loss that the history has for a step after the base, if it has that step.
    pub fn recorded_loss(&self, step: Step) -> Option<f64> {
        self.history.losses.get(self.steps_since_base(step) - 1).copied()
    }

    pub fn record_step(&mut self, loss: f64) {
        self.history.losses.push_back(loss);
    }

    pub fn has_validation(&self, step: Step) -> bool {
        step <= self.history.validated_through
    }

    /// Returns false if the history has this validation already.
    pub fn record_validation(&mut self, step: Step) -> bool {
        let is_new = !self.has_validation(step);
        self.history.validated_through = self.history.validated_through.max(step);
        is_new
    }

    /// Call this when the state of `step` is saved, so that the run will never go back further.
    pub fn forget_before(&mut self, step: Step) {
        self.history.losses.drain(..self.steps_since_base(step));
        self.base = step;
    }

    /// Returns whether there was any step after `step`.
    pub fn forget_after(&mut self, step: Step) -> bool {
        let had_later_steps = self.last_step() > step;
        self.history.validated_through = self.history.validated_through.min(step);
        self.history.losses.truncate(self.steps_since_base(step));
        had_later_steps
    }
}
