//! The history that is ahead of a restored checkpoint, against which repeated steps are checked.

use std::collections::VecDeque;

use shoal_protocol::Step;

#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// Of the steps after the checkpoint, in order.
    pub losses: VecDeque<f64>,
    /// Every validation that was due up to this step is in the history.
    pub validated_through: Step,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    New,
    Repeats,
    /// From this recorded loss.
    Differs(f64),
}

pub struct Replay(Recorded);

impl Replay {
    pub fn new(recorded: Recorded) -> Self {
        Self(recorded)
    }

    pub fn steps_left(&self) -> u64 {
        self.0.losses.len() as u64
    }

    pub fn check(&mut self, loss: f64) -> Verdict {
        match self.0.losses.front() {
            None => Verdict::New,
            Some(&recorded) if recorded != loss => Verdict::Differs(recorded),
            Some(_) => {
                self.0.losses.pop_front();
                Verdict::Repeats
            }
        }
    }

    pub fn has_validation(&self, step: Step) -> bool {
        step <= self.0.validated_through
    }

    /// Forgets what was recorded after `step`. False if there was nothing.
    pub fn abandon(&mut self, step: Step) -> bool {
        self.0.validated_through = self.0.validated_through.min(step);
        !std::mem::take(&mut self.0.losses).is_empty()
    }
}
