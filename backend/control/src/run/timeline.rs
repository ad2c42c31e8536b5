//! Each worker's latest tasks, and the one sentence that they add up to.

use std::time::{Duration, Instant};

use shoal_protocol::{Bottleneck, BottleneckKind, Pass, TaskTiming, Timeline, WorkerId};

use super::{driver::Driver, roster::Entry};
use crate::engine::Answered;

const KEPT: usize = 30;
const FEWEST: usize = 3;
/// A worker stands out if its tasks take this many times the others', and longer by more than this much noise.
const STANDS_OUT: f64 = 1.6;
const NOISE_MS: f64 = 0.5;

/// A worker's usual task, in milliseconds.
#[derive(Clone, Copy)]
struct Usual {
    worker: WorkerId,
    compute: f64,
    transfer: f64,
    /// From one task's start to the next one's.
    period: f64,
}

impl Usual {
    fn total(&self) -> f64 {
        self.compute + self.transfer
    }
}

/// What the advice depends on, beyond the timings.
struct Setting {
    pace: Option<f64>,
    balancing: bool,
    /// More threads compute on the server's machine than it has cores.
    crowded: bool,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}

fn split(answered: &Answered) -> (f64, f64) {
    let elapsed = answered.received - answered.sent;
    (milliseconds(answered.busy.min(elapsed)), milliseconds(elapsed.saturating_sub(answered.busy)))
}

fn usual(entry: &Entry) -> Option<Usual> {
    let tasks: Vec<&Answered> =
        entry.tasks.iter().filter(|each| each.task.plan.pass != Pass::Validate).collect();
    (tasks.len() >= FEWEST).then(|| Usual {
        worker: entry.view.id,
        compute: median(tasks.iter().map(|task| split(task).0)),
        transfer: median(tasks.iter().map(|task| split(task).1)),
        period: median(
            tasks.windows(2).map(|pair| milliseconds(pair[1].sent.saturating_duration_since(pair[0].sent))),
        ),
    })
}

fn diagnose(mut workers: Vec<Usual>, setting: &Setting) -> Option<Bottleneck> {
    workers.sort_by(|a, b| a.total().total_cmp(&b.total()));
    let (slowest, others) = workers.split_last()?;
    let (Usual { worker, compute, transfer, period }, usual) = (*slowest, others.get(others.len() / 2));
    let stands_out = usual.filter(|usual| slowest.total() > STANDS_OUT * usual.total() + NOISE_MS);
    let remedy = if setting.balancing { "remove it" } else { "remove it, or train with `load_balancing`" };
    let (kind, sentence) = match (stands_out, setting.pace) {
        (_, Some(pace)) if slowest.total() < 500.0 / pace => (
            BottleneckKind::Pace,
            format!(
                "The pace of {pace} steps a second is the limit, since a step's work takes only {:.2} ms; lift it to go faster.",
                slowest.total()
            ),
        ),
        (Some(usual), _) if transfer - usual.transfer > compute - usual.compute => (
            BottleneckKind::SlowLink,
            format!(
                "Worker {worker} is the bottleneck: its transfers take {transfer:.2} ms a task, against {:.2} ms for the others; {remedy}.",
                usual.transfer
            ),
        ),
        (Some(usual), _) => (
            BottleneckKind::SlowWorker,
            format!(
                "Worker {worker} is the bottleneck: it computes for {compute:.2} ms a task, against {:.2} ms for the others; {remedy}.",
                usual.compute
            ),
        ),
        _ if period > 2.0 * slowest.total() => (
            BottleneckKind::Overhead,
            format!(
                "Workers are busy for only {:.2} of every {period:.2} ms, and otherwise wait for the update; use a larger `batch_size`.",
                slowest.total()
            ),
        ),
        _ if transfer > compute && setting.crowded => (
            BottleneckKind::Transfer,
            format!(
                "Workers compute for {compute:.2} ms a task and wait {transfer:.2} ms for a core or for weights; use no more workers than cores."
            ),
        ),
        _ if transfer > compute => (
            BottleneckKind::Transfer,
            format!(
                "Moving weights and gradients takes {transfer:.2} ms a task, and arithmetic only {compute:.2} ms; use a larger `batch_size`, `compression` or `local` steps."
            ),
        ),
        _ => (
            BottleneckKind::Compute,
            format!(
                "Arithmetic is the limit, at {compute:.2} of every {:.2} ms; more workers on free cores, up to `shards`, would be faster.",
                period.max(compute)
            ),
        ),
    };
    let blames_one = matches!(kind, BottleneckKind::SlowLink | BottleneckKind::SlowWorker);
    Some(Bottleneck { kind, worker_id: blames_one.then_some(worker), sentence })
}

impl Driver<'_> {
    pub fn time(&mut self, worker: WorkerId, answered: Answered) {
        if let Some(Entry { tasks, .. }) = self.roster.get_mut(&worker) {
            tasks.drain(..(tasks.len() + 1).saturating_sub(KEPT));
            tasks.push_back(answered);
        }
    }

    pub fn timeline(&self) -> Timeline {
        let lanes =
            || self.roster.values().filter_map(|entry| Some((entry.tasks.front()?, entry.tasks.back()?)));
        let Some((first, last)) = lanes().max_by_key(|(_, last)| last.received) else {
            return Timeline::default();
        };
        let since_start = |at: Instant| {
            milliseconds(at.saturating_duration_since(first.sent))
                - milliseconds(first.sent.saturating_duration_since(at))
        };
        let timing = |worker_id, answered: &Answered| {
            let (plan, (compute_ms, transfer_ms)) = (answered.task.plan, split(answered));
            let validation = plan.pass == Pass::Validate;
            let step = if validation { plan.version } else { plan.version.next() };
            TaskTiming {
                worker_id,
                step,
                validation,
                rows: answered.task.rows(),
                start_ms: since_start(answered.sent),
                compute_ms,
                transfer_ms,
            }
        };
        let tasks = self.roster.iter().flat_map(|(worker, entry)| {
            entry.tasks.iter().filter(|task| task.received > first.sent).map(|task| timing(*worker, task))
        });
        Timeline {
            span_ms: since_start(last.received),
            tasks: tasks.collect(),
            bottleneck: self.bottleneck(),
        }
    }

    fn bottleneck(&self) -> Option<Bottleneck> {
        // No step waits for a spare.
        let at_work = || {
            self.roster.values().filter(|entry| entry.view.partition.is_some_and(|shards| !shards.is_empty()))
        };
        let mut overdue =
            at_work().map(|entry| entry.view.id).filter(|worker| self.engine.coordinator.is_overdue(*worker));
        if let Some(worker) = overdue.next().filter(|_| !self.engine.coordinator.is_stalled()) {
            let sentence = format!(
                "Worker {worker} has stopped answering in time, so the others do its share; remove it."
            );
            return Some(Bottleneck { kind: BottleneckKind::SlowWorker, worker_id: Some(worker), sentence });
        }
        let (run, host) = (&self.recorder.run, Some(shoal_hardware::host_name()));
        let here: u32 =
            at_work().filter(|entry| entry.view.host == host).filter_map(|entry| entry.view.threads).sum();
        let (balancing, crowded) =
            (run.spec.parallel.optimization.load_balancing, here > shoal_hardware::cores());
        diagnose(
            at_work().filter_map(usual).collect(),
            &Setting { pace: run.max_steps_per_second, balancing, crowded },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_timings_gets_its_own_sentence() {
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
            let usual =
                |(id, &(compute, transfer))| Usual { worker: WorkerId(id), compute, transfer, period: 50.0 };
            let found = diagnose(
                (1..).zip(timings).map(usual).collect(),
                &Setting { pace, balancing: false, crowded: false },
            )
            .unwrap();
            assert_eq!((found.kind, found.worker_id), (kind, worker.map(WorkerId)), "{}", found.sentence);
        }
    }
}
