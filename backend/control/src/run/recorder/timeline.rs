//! Keeps each worker's latest tasks, and works out from them what limits the run's speed.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use shoal_engine::AnsweredTask;
use shoal_protocol::{Bottleneck, BottleneckKind, Pass, Run, TaskTiming, Timeline, Worker, WorkerId};

const TASKS_PER_WORKER: usize = 30;
/// A worker with fewer training tasks than this is left out of the diagnosis.
const MIN_TASKS: usize = 3;
/// A worker is slower than the others if its tasks take this many times as long, plus `NOISE_MS`.
const SLOW_RATIO: f64 = 1.6;
const NOISE_MS: f64 = 0.5;

#[derive(Default)]
pub struct TaskHistory {
    /// Each worker's latest tasks, oldest first.
    tasks: BTreeMap<WorkerId, VecDeque<AnsweredTask>>,
}

/// The medians of one worker's training tasks, in milliseconds.
#[derive(Clone, Copy)]
struct MedianTask {
    worker: WorkerId,
    compute: f64,
    transfer: f64,
    /// The time from one task's start to the next one's.
    period: f64,
}

impl MedianTask {
    fn total(&self) -> f64 {
        self.compute + self.transfer
    }
}

/// What the diagnosis depends on, apart from the timings.
struct Circumstances {
    pace: Option<f64>,
    has_load_balancing: bool,
    /// Whether more threads compute on the server's machine than it has cores.
    is_oversubscribed: bool,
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
    pub fn timeline(&self, run: &Run, at_work: &[&Worker], overdue: Option<WorkerId>) -> Timeline {
        let spans =
            self.tasks.values().filter_map(|tasks| Some((tasks.front()?.sent, tasks.back()?.received)));
        let Some((start, end)) = spans.max_by_key(|(_, end)| *end) else { return Timeline::default() };
        let tasks = self.tasks.iter().flat_map(|(worker, tasks)| {
            tasks.iter().filter(|task| task.received > start).map(|task| timing(*worker, task, start))
        });
        let bottleneck = match overdue {
            Some(worker) => Some(Bottleneck {
                kind: BottleneckKind::SlowWorker,
                worker_id: Some(worker),
                sentence: format!(
                    "Worker {worker} has stopped answering in time, so the others do its share; remove it."
                ),
            }),
            None => self.bottleneck(run, at_work),
        };
        Timeline { span_ms: milliseconds(end - start), tasks: tasks.collect(), bottleneck }
    }

    fn bottleneck(&self, run: &Run, at_work: &[&Worker]) -> Option<Bottleneck> {
        let host = Some(shoal_hardware::host_name());
        let local_threads: u32 =
            at_work.iter().filter(|worker| worker.host == host).filter_map(|worker| worker.threads).sum();
        let circumstances = Circumstances {
            pace: run.max_steps_per_second,
            has_load_balancing: run.spec.parallel.optimization.load_balancing,
            is_oversubscribed: local_threads > shoal_hardware::cores(),
        };
        diagnose(at_work.iter().filter_map(|worker| self.median_task(worker.id)).collect(), &circumstances)
    }

    fn median_task(&self, worker: WorkerId) -> Option<MedianTask> {
        let tasks: Vec<&AnsweredTask> = self
            .tasks
            .get(&worker)?
            .iter()
            .filter(|answered| answered.task.plan.pass != Pass::Validate)
            .collect();
        if tasks.len() < MIN_TASKS {
            return None;
        }
        Some(MedianTask {
            worker,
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

fn compute_ms(task: &AnsweredTask) -> f64 {
    milliseconds(task.busy.min(task.received - task.sent))
}

fn transfer_ms(task: &AnsweredTask) -> f64 {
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

fn diagnose(mut workers: Vec<MedianTask>, circumstances: &Circumstances) -> Option<Bottleneck> {
    workers.sort_by(|a, b| a.total().total_cmp(&b.total()));
    let (slowest, others) = workers.split_last()?;
    let total = slowest.total();
    // The pace is the limit if a step's work takes less than half of the time between two steps.
    if let Some(pace) = circumstances.pace
        && total < 500.0 / pace
    {
        let sentence = format!(
            "The pace of {pace} steps a second is the limit, since a step's work takes only {total:.2} ms; lift it to go faster."
        );
        return Some(Bottleneck { kind: BottleneckKind::Pace, worker_id: None, sentence });
    }
    match others.get(others.len() / 2) {
        Some(typical) if total > SLOW_RATIO * typical.total() + NOISE_MS => {
            Some(blame_worker(slowest, typical, circumstances))
        }
        _ => Some(blame_group(slowest, circumstances)),
    }
}

fn blame_worker(slowest: &MedianTask, typical: &MedianTask, circumstances: &Circumstances) -> Bottleneck {
    let MedianTask { worker, compute, transfer, .. } = *slowest;
    let (kind, finding, for_others) = if transfer - typical.transfer > compute - typical.compute {
        (BottleneckKind::SlowLink, format!("its transfers take {transfer:.2} ms"), typical.transfer)
    } else {
        (BottleneckKind::SlowWorker, format!("it computes for {compute:.2} ms"), typical.compute)
    };
    let remedy = if circumstances.has_load_balancing {
        "remove it"
    } else {
        "remove it, or train with `load_balancing`"
    };
    let sentence = format!(
        "Worker {worker} is the bottleneck: {finding} a task, against {for_others:.2} ms for the others; {remedy}."
    );
    Bottleneck { kind, worker_id: Some(worker), sentence }
}

fn blame_group(slowest: &MedianTask, circumstances: &Circumstances) -> Bottleneck {
    let MedianTask { compute, transfer, period, .. } = *slowest;
    let total = slowest.total();
    let bottleneck = |kind, sentence| Bottleneck { kind, worker_id: None, sentence };
    if period > 2.0 * total {
        let sentence = format!(
            "Workers are busy for only {total:.2} of every {period:.2} ms, and otherwise wait for the update; use a larger `batch_size`."
        );
        bottleneck(BottleneckKind::Overhead, sentence)
    } else if transfer > compute && circumstances.is_oversubscribed {
        let sentence = format!(
            "Workers compute for {compute:.2} ms a task and wait {transfer:.2} ms for a core or for weights; use no more workers than cores."
        );
        bottleneck(BottleneckKind::Transfer, sentence)
    } else if transfer > compute {
        let sentence = format!(
            "Moving weights and gradients takes {transfer:.2} ms a task, and arithmetic only {compute:.2} ms; use a larger `batch_size`, `compression` or `local` steps."
        );
        bottleneck(BottleneckKind::Transfer, sentence)
    } else {
        let sentence = format!(
            "Arithmetic is the limit, at {compute:.2} of every {:.2} ms; more workers on free cores, up to `shards`, would be faster.",
            period.max(compute)
        );
        bottleneck(BottleneckKind::Compute, sentence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_timings_gets_its_own_diagnosis() {
        // Each case has the workers' compute and transfer times, the pace, and the expected diagnosis.
        let cases = [
            (&[(9.0, 1.0), (30.0, 1.0), (9.0, 1.0)][..], None, BottleneckKind::SlowWorker, Some(2)),
            (&[(9.0, 40.0), (9.0, 1.0)], None, BottleneckKind::SlowLink, Some(1)),
            (&[(9.0, 40.0), (9.0, 1.0)], Some(100.0), BottleneckKind::SlowLink, Some(1)),
            (&[(9.0, 40.0), (9.0, 1.0)], Some(1.0), BottleneckKind::Pace, None),
            (&[(9.0, 40.0), (9.0, 38.0)], None, BottleneckKind::Transfer, None),
            (&[(0.1, 0.1), (0.4, 0.1)], None, BottleneckKind::Overhead, None),
            (&[(40.0, 1.0)], None, BottleneckKind::Compute, None),
        ];
        for (timings, pace, kind, worker) in cases {
            let median = |(id, &(compute, transfer))| MedianTask {
                worker: WorkerId(id),
                compute,
                transfer,
                period: 50.0,
            };
            let circumstances = Circumstances { pace, has_load_balancing: false, is_oversubscribed: false };
            let found = diagnose((1..).zip(timings).map(median).collect(), &circumstances).unwrap();
            assert_eq!((found.kind, found.worker_id), (kind, worker.map(WorkerId)), "{}", found.sentence);
        }
    }
}
