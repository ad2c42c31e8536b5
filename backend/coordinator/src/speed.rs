//! A worker's measured speed, from which load balancing predicts its time for a task.

use std::time::{Duration, Instant};

use shoal_protocol::Task;

use crate::timing::RecentDurations;

/// The number of measurements that a prediction needs.
const MIN_SAMPLES: usize = 5;
/// The interval between two measurements of a spare, once it has enough of them.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// The latest measurements of one worker.
#[derive(Debug, Default)]
pub(crate) struct Speed {
    /// The time to compute one row.
    per_row: RecentDurations,
    /// The time to transfer one whole vector of weights or gradients.
    per_transfer: RecentDurations,
    /// When the worker, as a spare, was last given a task to measure it by.
    pub last_probe: Option<Instant>,
}

impl Speed {
    /// Records that `task` took `elapsed` to answer, of which the worker spent `busy` computing.
    pub fn record(&mut self, task: Task, busy: Duration, elapsed: Duration) {
        let transfers = 1 + task.plan.summation.pieces(task.shards).count();
        if task.rows() > 0 {
            self.per_row.push(busy.min(elapsed) / task.rows() as u32);
            self.per_transfer.push(elapsed.saturating_sub(busy) / transfers as u32);
        }
    }

    /// Returns the worker's cost, or `None` until there are enough measurements.
    pub fn cost(&self, rows_per_shard: f64) -> Option<TaskCost> {
        if self.per_row.len() < MIN_SAMPLES {
            return None;
        }
        Some(TaskCost {
            per_shard: self.per_row.median()?.mul_f64(rows_per_shard),
            per_transfer: self.per_transfer.median()?,
        })
    }

    /// Returns whether a spare with these measurements is due for another.
    pub fn needs_probe(&self, now: Instant) -> bool {
        self.per_row.len() < MIN_SAMPLES || self.last_probe.is_none_or(|last| now >= last + PROBE_INTERVAL)
    }
}

/// A linear model of how long one worker takes for a task.
#[derive(Clone, Copy)]
pub(crate) struct TaskCost {
    per_shard: Duration,
    per_transfer: Duration,
}

impl TaskCost {
    /// Predicts the time to receive the weights, compute `shards`, and push `pieces` gradients.
    pub fn predict(self, shards: u32, pieces: usize) -> Duration {
        self.per_shard * shards + self.per_transfer * (1 + pieces as u32)
    }
}
