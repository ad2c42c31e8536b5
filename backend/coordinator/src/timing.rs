//! Every timer that the coordinator has, and the estimate of a step's time that two of them follow.

use std::{collections::VecDeque, time::Duration};

/// The lengths of the coordinator's timers.
#[derive(Clone, Copy, Debug)]
pub struct Timers {
    /// The interval between two heartbeats, and between two health checks.
    pub heartbeat: Duration,
    /// The length of silence after which a worker is evicted.
    pub eviction: Duration,
    /// A member is late, and its shards go to others, after this time plus `STEAL_STEPS` typical steps.
    pub steal: Duration,
    /// A late member is evicted, although its heartbeats go on, after this time plus `ANSWER_STEPS` typical steps.
    pub answer: Duration,
    /// The time that a worker has from its launch until it connects.
    pub launch: Duration,
    /// The time that a worker has from connecting until it has fetched its data and warmed up.
    pub prepare: Duration,
    /// How long the first step waits for all the expected workers.
    pub first_step: Duration,
}

/// The number of typical steps that is added to `Timers::steal`.
const STEAL_STEPS: u32 = 4;
/// The number of typical steps that is added to `Timers::answer`.
const ANSWER_STEPS: u32 = 50;
/// The number of measurements that a median is taken over.
const WINDOW: usize = 15;

/// The latest few measurements of a duration.
#[derive(Debug, Default)]
pub(crate) struct RecentDurations(VecDeque<Duration>);

impl RecentDurations {
    pub fn push(&mut self, time: Duration) {
        self.0.truncate(WINDOW - 1);
        self.0.push_front(time);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns the median, so that one stall does not move the estimate.
    pub fn median(&self) -> Option<Duration> {
        let mut sorted: Vec<Duration> = self.0.iter().copied().collect();
        sorted.sort_unstable();
        sorted.get(sorted.len().saturating_sub(1) / 2).copied()
    }
}

/// An estimate of how long a step takes.
#[derive(Debug, Default)]
pub(crate) struct StepTimes {
    recent: RecentDurations,
    /// The longest warm-up of any worker on one step's rows. It stands in until a step has been measured.
    warm_up: Duration,
}

impl StepTimes {
    pub fn record_warm_up(&mut self, time: Duration) {
        self.warm_up = self.warm_up.max(time.min(Duration::from_secs(24 * 3600)));
    }

    pub fn record_step(&mut self, time: Duration) {
        self.recent.push(time);
    }

    pub fn forget_steps(&mut self) {
        self.recent = RecentDurations::default();
    }

    fn typical(&self) -> Duration {
        self.recent.median().unwrap_or(self.warm_up)
    }

    /// Returns how long after an assignment a member becomes late.
    pub fn late_after(&self, timers: &Timers) -> Duration {
        timers.steal + STEAL_STEPS * self.typical()
    }

    /// Returns how long a member may stay late before it is evicted.
    pub fn evict_late_after(&self, timers: &Timers) -> Duration {
        timers.answer + ANSWER_STEPS * self.typical()
    }
}
