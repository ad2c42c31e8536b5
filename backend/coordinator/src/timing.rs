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
const RECENT_STEPS: usize = 15;

#[derive(Debug, Default)]
pub(crate) struct StepTimes {
    recent: VecDeque<Duration>,
    /// The slowest joiner's time for a whole batch, which stands in until there is a step.
    warm_up: Duration,
}

impl StepTimes {
    pub fn warmed_up(&mut self, time: Duration) {
        self.warm_up = self.warm_up.max(time.min(Duration::from_secs(24 * 3600)));
    }

    pub fn stepped(&mut self, time: Duration) {
        self.recent.truncate(RECENT_STEPS - 1);
        self.recent.push_front(time);
    }

    /// The median, which a stall does not move.
    fn typical(&self) -> Duration {
        let mut sorted: Vec<Duration> = self.recent.iter().copied().collect();
        sorted.sort_unstable();
        sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(self.warm_up)
    }

    pub fn steal_after(&self, timers: &Timers) -> Duration {
        timers.steal + STEAL_STEPS * self.typical()
    }

    pub fn evict_late_after(&self, timers: &Timers) -> Duration {
        timers.answer + ANSWER_STEPS * self.typical()
    }
}
