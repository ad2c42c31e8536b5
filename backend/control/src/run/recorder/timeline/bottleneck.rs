//! Works out from the members' typical tasks what limits a run's speed, and says what to change.

use shoal_coordinator::Trainer;
use shoal_engine::PeerStatus;
use shoal_protocol::{Bottleneck, BottleneckKind, Codec, Spec, WorkerId};

use super::peers::blame_links;

/// A worker is slower than the others if its tasks take this many times as long, plus `NOISE_MS`.
const SLOW_RATIO: f64 = 1.6;
const NOISE_MS: f64 = 0.5;
/// In fused steps, a thread lacks work if the first computes for this many times as long.
const IDLE_RATIO: f64 = 3.0;

/// The medians of one worker's training tasks, in milliseconds.
#[derive(Clone, Copy)]
pub struct MedianTask {
    pub worker: WorkerId,
    pub compute: f64,
    pub transfer: f64,
    /// The time from one task's start to the next one's.
    pub period: f64,
}

impl MedianTask {
    fn total(&self) -> f64 {
        self.compute + self.transfer
    }
}

/// What the diagnosis depends on, apart from the timings.
pub struct Circumstances<'a> {
    pub pace: Option<f64>,
    pub has_load_balancing: bool,
    /// Whether more threads compute on the server's machine than it has cores.
    pub is_oversubscribed: bool,
    /// Who takes the steps if they are fused. No thread then has a share of its own to be slow with.
    pub trainer: Option<Trainer>,
    pub transfer_remedy: &'a str,
    pub peers: &'a PeerStatus,
}

/// Returns what would shorten a run's transfers, of the things that its spec allows.
pub fn transfer_remedy(spec: &Spec) -> &'static str {
    match (spec.is_external(), spec.compression.codec) {
        (false, _) => "use a larger `batch_size`, `compression` or `local` steps",
        (true, Codec::None) => "use a larger `batch_size`, or `bf16` compression",
        (true, _) => "use a larger `batch_size`",
    }
}

pub fn diagnose(mut workers: Vec<MedianTask>, circumstances: &Circumstances) -> Option<Bottleneck> {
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
    if let Some(Trainer::Worker(_)) = circumstances.trainer {
        let sentence = format!(
            "The GPU is the limit, at {total:.2} ms a step; with a second worker, the weights would leave it at each step."
        );
        return Some(Bottleneck { kind: BottleneckKind::Compute, worker_id: None, sentence });
    }
    if circumstances.peers.is_in_use {
        // Every task between peers ends with the pass, so only the time to compute sets a worker apart.
        workers.sort_by(|a, b| a.compute.total_cmp(&b.compute));
        let longest = workers.last()?;
        let typical = &workers[(workers.len() - 1) / 2];
        if longest.transfer > longest.compute {
            return blame_links(circumstances.peers, longest, circumstances.transfer_remedy);
        }
        let is_slow = longest.compute > SLOW_RATIO * typical.compute + NOISE_MS;
        return Some(if is_slow {
            blame_worker(longest, typical, circumstances)
        } else {
            blame_group(longest, circumstances)
        });
    }
    match others.get(others.len() / 2) {
        Some(typical)
            if circumstances.trainer.is_none() && total > SLOW_RATIO * typical.total() + NOISE_MS =>
        {
            Some(blame_worker(slowest, typical, circumstances))
        }
        Some(typical)
            if circumstances.trainer.is_some()
                && !circumstances.is_oversubscribed
                && total > IDLE_RATIO * typical.total() =>
        {
            let sentence = format!(
                "Arithmetic is the limit, at {total:.2} ms a step, and the layers are too small to keep every thread busy; use a larger `batch_size`."
            );
            Some(Bottleneck { kind: BottleneckKind::Compute, worker_id: None, sentence })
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
        let remedy = circumstances.transfer_remedy;
        let sentence = format!(
            "Moving weights and gradients takes {transfer:.2} ms a task, and arithmetic only {compute:.2} ms; {remedy}."
        );
        blame_links(circumstances.peers, slowest, remedy)
            .unwrap_or(bottleneck(BottleneckKind::Transfer, sentence))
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
            let circumstances = Circumstances {
                pace,
                has_load_balancing: false,
                is_oversubscribed: false,
                trainer: None,
                transfer_remedy: "",
                peers: &PeerStatus::default(),
            };
            let found = diagnose((1..).zip(timings).map(median).collect(), &circumstances).unwrap();
            assert_eq!((found.kind, found.worker_id), (kind, worker.map(WorkerId)), "{}", found.sentence);
        }
    }

    #[test]
    fn no_thread_of_fused_steps_is_blamed_and_more_are_advised_only_if_all_are_busy() {
        for (second, advice) in [(0.0, "too small"), (20.0, "more workers")] {
            let median =
                |(id, compute)| MedianTask { worker: WorkerId(id), compute, transfer: 0.0, period: 40.0 };
            let circumstances = Circumstances {
                pace: None,
                has_load_balancing: false,
                is_oversubscribed: false,
                trainer: Some(Trainer::Threads),
                transfer_remedy: "",
                peers: &PeerStatus::default(),
            };
            let found = diagnose([(1, 40.0), (2, second)].map(median).into(), &circumstances).unwrap();
            assert!(found.worker_id.is_none() && found.sentence.contains(advice), "{}", found.sentence);
        }
    }
}
