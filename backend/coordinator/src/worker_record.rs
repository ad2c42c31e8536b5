//! What the coordinator knows of one worker, from its launch until it is gone.

use std::time::{Duration, Instant};

use shoal_protocol::{Pass, RoundId, ShardRange, Task};

use crate::{EvictionReason, Timers, Trainer, speed::Speed};

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The worker is registered, and has not connected yet.
    Starting,
    /// The worker is connected, and is fetching data or warming up.
    Preparing,
    /// The worker is a member, or is waiting for a step boundary to become one.
    Ready,
    /// The worker is a member until the next step boundary.
    Leaving,
}

/// One worker's phase, health and outstanding tasks.
///
/// Its durations are counted in health checks, not read from the clock, so that a coordinator that was itself frozen
/// does not wake up and evict everyone.
#[derive(Debug)]
pub(crate) struct WorkerRecord {
    pub phase: Phase,
    /// This is false for a thread, which cannot outlive the coordinator or be cut off from it.
    pub sends_heartbeats: bool,
    /// The time since the worker's last sign of life.
    pub silent_for: Duration,
    preparing_for: Duration,
    /// The time since the worker missed a deadline for answering, if it has. It gets no shards until it has answered.
    pub late_for: Option<Duration>,
    /// The time since the worker's links last carried bytes.
    pub without_progress_for: Duration,
    /// Whether the caller keeps this member from getting shards, as it does a replica that has yet to rehearse one.
    pub is_excused: bool,
    /// The trainer that can take this worker's steps, if any.
    pub trainer: Option<Trainer>,
    pub speed: Speed,
    outstanding: Vec<OutstandingTask>,
}

/// A task that a worker has been given, and has not answered.
#[derive(Debug)]
struct OutstandingTask {
    task: Task,
    /// Whether the task's shards have been taken from this worker, to go to other members.
    is_unassigned: bool,
    /// When the task was assigned. It is `None` if the task had to wait behind another, so that its time says
    /// nothing of the worker's speed.
    assigned_at: Option<Instant>,
}

impl WorkerRecord {
    pub fn new() -> Self {
        Self {
            phase: Phase::Starting,
            sends_heartbeats: false,
            silent_for: Duration::ZERO,
            preparing_for: Duration::ZERO,
            late_for: None,
            without_progress_for: Duration::ZERO,
            is_excused: false,
            trainer: None,
            speed: Speed::default(),
            outstanding: Vec::new(),
        }
    }

    /// Adds a task. Returns false if this very task is outstanding already, and so need not be sent again.
    pub fn assign(&mut self, task: Task, now: Instant) -> bool {
        if let Some(entry) = self.outstanding.iter_mut().find(|entry| entry.task == task) {
            entry.is_unassigned = false;
            return false;
        }
        let assigned_at = if self.outstanding.is_empty() { Some(now) } else { None };
        self.outstanding.push(OutstandingTask { task, is_unassigned: false, assigned_at });
        true
    }

    /// Forgets the outstanding tasks, and that the worker was late with them.
    pub fn cancel_tasks(&mut self) {
        self.outstanding.clear();
        self.late_for = None;
    }

    pub fn is_late(&self) -> bool {
        self.late_for.is_some()
    }

    pub fn takes_shards(&self) -> bool {
        !self.is_late() && !self.is_excused
    }

    /// Starts counting how long the worker is late, unless it is late already.
    pub fn mark_late(&mut self) {
        self.late_for.get_or_insert_default();
    }

    pub fn has_tasks(&self) -> bool {
        !self.outstanding.is_empty()
    }

    /// Records the answer to a task. Returns false if the task was not outstanding, because it was never assigned or
    /// has been answered already. `busy` is `None` if the worker skipped the task.
    pub fn finish_task(&mut self, task: Task, busy: Option<Duration>, now: Instant) -> bool {
        let Some(index) = self.outstanding.iter().position(|entry| entry.task == task) else { return false };
        let answered = self.outstanding.remove(index);
        if task.plan.pass != Pass::Validate
            && let Some((assigned_at, busy)) = answered.assigned_at.zip(busy)
        {
            self.speed.record(task, busy, now - assigned_at);
        }
        if self.is_late() {
            // A late worker stays late until it has answered everything, but each answer delays its eviction.
            self.late_for = if self.has_tasks() { Some(Duration::ZERO) } else { None };
        }
        true
    }

    /// Marks the outstanding shards of this round as unassigned, and yields those that were not before.
    pub fn unassign_shards(&mut self, round_id: RoundId) -> impl Iterator<Item = ShardRange> {
        let assigned = self
            .outstanding
            .iter_mut()
            .filter(move |entry| entry.task.plan.round_id == round_id && !entry.is_unassigned);
        assigned.map(|entry| {
            entry.is_unassigned = true;
            entry.task.shards
        })
    }

    /// Counts one more health check, and returns why the worker should now be evicted, if it should.
    pub fn check(&mut self, timers: &Timers, late_limit: Duration) -> Option<EvictionReason> {
        // The durations are compared before they grow, since the previous check may have come just after the last
        // sign of life.
        let eviction = match (self.phase, self.late_for) {
            (Phase::Starting, _) if self.silent_for >= timers.launch => {
                Some(EvictionReason::NeverConnected(timers.launch))
            }
            (Phase::Starting, _) => None,
            _ if self.sends_heartbeats && self.silent_for >= timers.eviction => {
                Some(EvictionReason::Silent(timers.eviction))
            }
            (Phase::Preparing, _) if self.preparing_for >= timers.prepare => {
                Some(EvictionReason::NeverReady(timers.prepare))
            }
            (_, Some(late)) if late.min(self.without_progress_for) >= late_limit => {
                Some(EvictionReason::Unanswered(late_limit))
            }
            _ => None,
        };
        self.silent_for += timers.heartbeat;
        self.without_progress_for += timers.heartbeat;
        if self.phase == Phase::Preparing {
            self.preparing_for += timers.heartbeat;
        }
        self.late_for = self.late_for.map(|late| late + timers.heartbeat);
        eviction
    }
}
