//! The limit on how many steps start in a second.

use std::time::{Duration, Instant};

/// Spaces the starts of steps. The default sets no limit.
#[derive(Debug, Default)]
pub(crate) struct Pacer {
    /// The minimum time between the starts of two steps.
    interval: Duration,
    /// When the latest step was due to start.
    latest_start: Option<Instant>,
    /// When the step that is being held back may start.
    deadline: Option<Instant>,
}

impl Pacer {
    pub fn set_limit(&mut self, steps_per_second: Option<f64>) {
        self.interval = steps_per_second.map_or(Duration::ZERO, |pace| Duration::from_secs_f64(pace.recip()));
    }

    pub fn has_limit(&self) -> bool {
        !self.interval.is_zero()
    }

    /// Returns when to call `try_start_step` again, if a step is being held back.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Forgets the step that is being held back, which may no longer be wanted.
    pub fn clear_deadline(&mut self) {
        self.deadline = None;
    }

    /// Counts a step as started and returns true, or sets the deadline and returns false if it is too early.
    pub fn try_start_step(&mut self, now: Instant) -> bool {
        let due = self.latest_start.map_or(now, |start| start + self.interval);
        if due > now {
            self.deadline = Some(due);
            return false;
        }
        // Counting from when the step was due keeps the pace exact, but a long wait must not earn a burst of steps.
        self.latest_start = Some(if now - due < self.interval { due } else { now });
        self.deadline = None;
        true
    }
}
