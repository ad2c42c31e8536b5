//! Every timer that the coordinator has, and the estimate of a step's time that two of them follow.

use std::{collections::VecDeque, time::Duration};

#[derive(Clone, Copy, Debug)]
pub struct Timers {
    /// Between two heartbeats, and between two checks of them.
    pub heartbeat: Duration,
    /// Silence after which a worker is evicted.
    pub eviction: Duration,
    /// Added to `STEAL_STEPS` typical steps, the time after which a member's shards go to others.
    pub steal: Duration,
    /// Added to `ANSWER_STEPS` typical steps, the time after which a late member is evicted although
    /// its heartbeats go on.
    pub answer: Duration,
    /// From starting a worker until it must have connected.
    pub launch: Duration,
    /// From connecting until it must have fetched its data and warmed up.
    pub prepare: Duration,
    /// How long the first step waits for all the expected workers.
    pub first_step: Duration,
}

const STEAL_STEPS: u32 = 4;
const ANSWER_STEPS: u32 = 50;
const RECENT: usize = 15;

/// The latest few measurements of a time.
#[derive(Debug, Default)]
pub(crate) struct Recent(VecDeque<Duration>);

impl Recent {
    pub fn push(&mut self, time: Duration) {
        self.0.truncate(RECENT - 1);
        self.0.push_front(time);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Which a stall does not move.
    pub fn median(&self) -> Option<Duration> {
        let mut sorted: Vec<Duration> = self.0.iter().copied().collect();
        sorted.sort_unstable();
        sorted.get(sorted.len().saturating_sub(1) / 2).copied()
    }
}

#[derive(Debug, Default)]
pub(crate) struct StepTimes {
    recent: Recent,
    /// The slowest joiner's time for a whole batch, which stands in until there is a step.
    warm_up: Duration,
}

impl StepTimes {
    pub fn warmed_up(&mut self, time: Duration) {
        self.warm_up = self.warm_up.max(time.min(Duration::from_secs(24 * 3600)));
    }

    pub fn stepped(&mut self, time: Duration) {
        self.recent.push(time);
    }

    fn typical(&self) -> Duration {
        self.recent.median().unwrap_or(self.warm_up)
    }

    pub fn steal_after(&self, timers: &Timers) -> Duration {
        timers.steal + STEAL_STEPS * self.typical()
    }

    pub fn evict_late_after(&self, timers: &Timers) -> Duration {
        timers.answer + ANSWER_STEPS * self.typical()
    }
}
