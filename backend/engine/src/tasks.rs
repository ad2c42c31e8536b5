//! For each connected worker, the weights that it was last sent and the tasks that it has not answered.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    time::Instant,
};

use shoal_protocol::{RoundId, ShardRange, Step, Task, TaskAnswer, WorkerId};

use crate::AnsweredTask;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WeightsVersion {
    pub step: Step,
    pub is_forecast: bool,
}

/// The weights that a task is computed with.
pub struct TaskWeights {
    /// The round id under which they are, or were, sent.
    pub id: RoundId,
    /// Whether the worker has them from an earlier task.
    pub is_cached: bool,
}

#[derive(Default)]
pub struct TaskTracker {
    workers: BTreeMap<WorkerId, WorkerTasks>,
}

#[derive(Default)]
struct WorkerTasks {
    last_weights: Option<(WeightsVersion, RoundId)>,
    unanswered: HashMap<(RoundId, ShardRange), UnansweredTask>,
    has_accepted_result: bool,
}

struct UnansweredTask {
    sent: Instant,
    /// The slots whose servers have received the answer.
    received_by: BTreeSet<usize>,
}

impl TaskTracker {
    pub fn add_worker(&mut self, worker: WorkerId) {
        self.workers.entry(worker).or_default();
    }

    pub fn remove_worker(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
    }

    pub fn workers(&self) -> Vec<WorkerId> {
        self.workers.keys().copied().collect()
    }

    /// Forgets every task and all weights that were sent, and keeps the workers.
    pub fn reset(&mut self) {
        self.workers.values_mut().for_each(|tasks| *tasks = WorkerTasks::default());
    }

    pub fn record_sent(&mut self, worker: WorkerId, task: Task, now: Instant) {
        if let Some(tasks) = self.workers.get_mut(&worker) {
            let unanswered = UnansweredTask { sent: now, received_by: BTreeSet::new() };
            tasks.unanswered.insert((task.plan.round_id, task.shards), unanswered);
        }
    }

    /// Forgets a task that will not be answered.
    pub fn forget(&mut self, worker: WorkerId, task: Task) {
        if let Some(tasks) = self.workers.get_mut(&worker) {
            tasks.unanswered.remove(&(task.plan.round_id, task.shards));
        }
    }

    /// Records that a task is being sent, and returns the weights that it needs. Returns `None` if the worker is gone.
    pub fn assign(
        &mut self,
        worker: WorkerId,
        task: Task,
        version: WeightsVersion,
        now: Instant,
    ) -> Option<TaskWeights> {
        self.record_sent(worker, task, now);
        let tasks = self.workers.get_mut(&worker)?;
        let round_id = task.plan.round_id;
        match tasks.last_weights {
            Some((cached, id)) if cached == version => Some(TaskWeights { id, is_cached: true }),
            _ => {
                tasks.last_weights = Some((version, round_id));
                Some(TaskWeights { id: round_id, is_cached: false })
            }
        }
    }

    /// Records that a server has accepted a result of this worker. Returns whether that is the first.
    pub fn record_accepted_result(&mut self, worker: WorkerId) -> bool {
        self.workers.get_mut(&worker).is_some_and(|tasks| !mem::replace(&mut tasks.has_accepted_result, true))
    }

    /// Records that the server in `slot` has received an answer. Returns the task if all `slots` now have.
    pub fn record_receipt(
        &mut self,
        worker: WorkerId,
        answer: &TaskAnswer,
        slot: usize,
        slots: usize,
        now: Instant,
    ) -> Option<AnsweredTask> {
        let TaskAnswer { task, busy, .. } = *answer;
        let unanswered = &mut self.workers.get_mut(&worker)?.unanswered;
        let key = (task.plan.round_id, task.shards);
        let received_by = &mut unanswered.get_mut(&key)?.received_by;
        received_by.insert(slot);
        if received_by.len() < slots {
            return None;
        }
        let UnansweredTask { sent, .. } = unanswered.remove(&key)?;
        Some(AnsweredTask { task, sent, busy, received: now })
    }
}
