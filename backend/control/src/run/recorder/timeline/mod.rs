//! Keeps each worker's latest tasks. `bottleneck.rs` works out from them what limits the run's speed, with `peers.rs` for
//! the links between a script's workers.

mod bottleneck;
mod peers;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use bottleneck::{Circumstances, MedianTask, diagnose};
use shoal_coordinator::Trainer;
use shoal_engine::{AnsweredTask, Engine, PeerStatus};
use shoal_protocol::{
    Bottleneck, BottleneckKind, Pass, Run, RunState, THREAD_PROVIDER, TaskTiming, Timeline, Worker, WorkerId,
};

use super::advice::transfer_remedy;

const TASKS_PER_WORKER: usize = 30;
/// A worker with fewer training tasks than this is left out of the diagnosis.
const MIN_TASKS: usize = 3;

#[derive(Default)]
pub struct TaskHistory {
    /// Each worker's latest tasks, oldest first.
    tasks: BTreeMap<WorkerId, VecDeque<AnsweredTask>>,
}

impl TaskHistory {
    pub fn add(&mut self, worker: WorkerId, task: AnsweredTask) {
        let tasks = self.tasks.entry(worker).or_default();
        if tasks.len() == TASKS_PER_WORKER {
            tasks.pop_front();
        }
        tasks.push_back(task);
    }

    pub fn remove(&mut self, worker: WorkerId) {
        self.tasks.remove(&worker);
    }

    /// The timeline spans the kept tasks of the worker that answered last. `at_work` are the members that have shards.
    pub fn timeline(
        &self,
        run: &Run,
        at_work: &[&Worker],
        overdue: Option<WorkerId>,
        engine: &Engine,
        is_last: bool,
    ) -> Timeline {
        let peers = engine.peer_status();
        let spans =
            self.tasks.values().filter_map(|tasks| Some((tasks.front()?.sent, tasks.back()?.received)));
        let Some((start, end)) = spans.max_by_key(|(_, end)| *end) else { return Timeline::default() };
        let tasks = self.tasks.iter().flat_map(|(worker, tasks)| {
            // A worker that has fallen behind still shows its last task.
            let older = tasks.partition_point(|task| task.received <= start).min(tasks.len() - 1);
            tasks.range(older..).map(|task| timing(*worker, task, start))
        });
        let bottleneck = match overdue {
            Some(worker) => {
                let remedy = if is_last { "" } else { "; remove it" };
                let sentence = format!(
                    "Worker {worker} has stopped answering in time, so the others do its share{remedy}."
                );
                Some(Bottleneck::new(BottleneckKind::SlowWorker, Some(worker), sentence))
            }
            None => self.bottleneck(run, at_work, &peers, engine.trainer(), is_last),
        };
        Timeline {
            span_ms: milliseconds(end - start),
            tasks: tasks.collect(),
            bottleneck,
            peers: peers.links,
        }
    }

    fn bottleneck(
        &self,
        run: &Run,
        at_work: &[&Worker],
        peers: &PeerStatus,
        trainer: Option<Trainer>,
        has_ended: bool,
    ) -> Option<Bottleneck> {
        let host = Some(shoal_hardware::host_name());
        let local_threads: u32 =
            at_work.iter().filter(|worker| worker.host == host).filter_map(|worker| worker.threads).sum();
        let circumstances = Circumstances {
            pace: run.max_steps_per_second,
            is_running: run.state == RunState::Running,
            has_ended,
            can_balance: !run.spec.parallel.optimization.load_balancing
                && run.spec.load_balancing_conflict().is_none(),
            can_grow: run.world_size < run.spec.shards,
            is_oversubscribed: local_threads > shoal_hardware::cores(),
            trainer,
            transfer_remedy: transfer_remedy(&run.spec),
            peers,
        };
        diagnose(at_work.iter().filter_map(|worker| self.median_task(worker)).collect(), &circumstances)
    }

    fn median_task(&self, worker: &Worker) -> Option<MedianTask> {
        let tasks: Vec<&AnsweredTask> = self
            .tasks
            .get(&worker.id)?
            .iter()
            .filter(|answered| answered.task.plan.pass != Pass::Validate)
            .collect();
        if tasks.len() < MIN_TASKS {
            return None;
        }
        Some(MedianTask {
            worker: worker.id,
            is_thread: worker.provider == THREAD_PROVIDER,
            rows: median(tasks.iter().map(|answered| answered.task.rows() as f64)),
            compute: median(tasks.iter().map(|task| compute_ms(task))),
            transfer: median(tasks.iter().map(|task| transfer_ms(task))),
            period: median(tasks.windows(2).map(|pair| milliseconds(pair[1].sent - pair[0].sent))),
        })
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}

pub fn compute_ms(task: &AnsweredTask) -> f64 {
    milliseconds(task.busy.min(task.received - task.sent))
}

pub fn transfer_ms(task: &AnsweredTask) -> f64 {
    milliseconds((task.received - task.sent).saturating_sub(task.busy))
}

fn timing(worker_id: WorkerId, answered: &AnsweredTask, timeline_start: Instant) -> TaskTiming {
    let plan = answered.task.plan;
    let validation = plan.pass == Pass::Validate;
    // Subtracting a later instant gives zero, so one of the two terms is always that.
    let start_ms =
        milliseconds(answered.sent - timeline_start) - milliseconds(timeline_start - answered.sent);
    TaskTiming {
        worker_id,
        step: if validation { plan.version } else { plan.version.next() },
        validation,
        rows: answered.task.rows(),
        start_ms,
        compute_ms: compute_ms(answered),
        transfer_ms: transfer_ms(answered),
    }
}
