//! Works out from the members' typical tasks what limits a run's speed, and says what to change.

use shoal_coordinator::Trainer;
use shoal_engine::PeerStatus;
use shoal_protocol::{Bottleneck, BottleneckKind, WorkerId};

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
    /// A thread of the server has no link, so what counts as its transfers is a wait for a core.
    pub is_thread: bool,
    pub rows: f64,
    pub compute: f64,
    pub transfer: f64,
    /// The time from one task's start to the next one's.
    pub period: f64,
}

impl MedianTask {
    fn total(&self) -> f64 {
        self.compute + self.transfer
    }

    /// Returns what this worker would take for at least as many rows as `other` has.
    fn for_rows_of(self, other: &Self) -> Self {
        Self { compute: self.compute * (other.rows / self.rows).max(1.0), ..self }
    }
}

/// What the diagnosis depends on, apart from the timings.
pub struct Circumstances<'a> {
    pub pace: Option<f64>,
    pub is_running: bool,
    /// Whether the run has ended, so that only its spec can be changed, for another run.
    pub has_ended: bool,
    /// Whether the spec would accept `load_balancing`, and lacks it.
    pub can_balance: bool,
    /// Whether another worker would get shards.
    pub can_grow: bool,
    /// Whether more threads compute on the server's machine than it has cores.
    pub is_oversubscribed: bool,
    /// Who takes the steps if they are fused. No thread then has a share of its own to be slow with.
    pub trainer: Option<Trainer>,
    pub transfer_remedy: &'a str,
    pub peers: &'a PeerStatus,
}

pub fn diagnose(mut workers: Vec<MedianTask>, circumstances: &Circumstances) -> Option<Bottleneck> {
    workers.sort_by(|a, b| a.total().total_cmp(&b.total()));
    let (slowest, others) = workers.split_last()?;
    let total = slowest.total();
    // The pace is the limit if a step's work takes less than half of the time between two steps.
    if let Some(pace) = circumstances.pace
        && total < 500.0 / pace
    {
        let remedy =
            if circumstances.is_running && !circumstances.has_ended { "; lift it to go faster" } else { "" };
        let sentence = format!(
            "The pace of {pace} steps a second is the limit, since a step's work takes only {total:.2} ms{remedy}."
        );
        return Some(Bottleneck::new(BottleneckKind::Pace, None, sentence));
    }
    if let Some(Trainer::Worker(_)) = circumstances.trainer {
        let sentence = format!(
            "The GPU is the limit, at {total:.2} ms a step; with a second worker, the weights would leave it at each step."
        );
        return Some(Bottleneck::new(BottleneckKind::Compute, None, sentence));
    }
    if circumstances.peers.is_in_use {
        // Every task between peers ends with the pass, so only the time to compute sets a worker apart.
        workers.sort_by(|a, b| a.compute.total_cmp(&b.compute));
        let longest = workers.last()?;
        if longest.transfer > longest.compute {
            return blame_links(circumstances.peers, longest, circumstances.transfer_remedy);
        }
        return Some(
            blame_slow_workers(&workers, |task| task.compute, circumstances)
                .unwrap_or_else(|| blame_group(longest, circumstances)),
        );
    }
    if circumstances.trainer.is_none()
        && let Some(found) = blame_slow_workers(&workers, MedianTask::total, circumstances)
    {
        return Some(found);
    }
    match others.get(others.len() / 2) {
        Some(typical)
            if circumstances.trainer.is_some()
                && !circumstances.is_oversubscribed
                && total > IDLE_RATIO * typical.total() =>
        {
            let sentence = format!(
                "Arithmetic is the limit, at {total:.2} ms a step, and the layers are too small to keep every thread busy; use a larger `batch_size`."
            );
            Some(Bottleneck::new(BottleneckKind::Compute, None, sentence))
        }
        _ => Some(blame_group(slowest, circumstances)),
    }
}

/// `workers` are sorted by `time`. Each is compared with the fastest, since most of them may be slow.
fn blame_slow_workers(
    workers: &[MedianTask],
    time: fn(&MedianTask) -> f64,
    circumstances: &Circumstances,
) -> Option<Bottleneck> {
    let fastest_for = |worker: &MedianTask| {
        workers.iter().map(|other| other.for_rows_of(worker)).min_by(|a, b| time(a).total_cmp(&time(b)))
    };
    let is_slow = |worker: &&MedianTask| {
        fastest_for(worker).is_some_and(|fastest| time(worker) > SLOW_RATIO * time(&fastest) + NOISE_MS)
    };
    let slowest = workers.last().filter(is_slow)?;
    let (MedianTask { worker, is_thread, compute, transfer, .. }, fastest) =
        (*slowest, fastest_for(slowest)?);
    let (kind, finding, for_fastest) =
        match (transfer - fastest.transfer > compute - fastest.compute, is_thread) {
            (true, false) => {
                (BottleneckKind::SlowLink, format!("its transfers take {transfer:.2} ms"), fastest.transfer)
            }
            (true, true) => (
                BottleneckKind::SlowWorker,
                format!("it waits for a core for {transfer:.2} ms"),
                fastest.transfer,
            ),
            (false, _) => {
                (BottleneckKind::SlowWorker, format!("it computes for {compute:.2} ms"), fastest.compute)
            }
        };
    let mut slow_workers: Vec<WorkerId> = workers.iter().filter(is_slow).map(|task| task.worker).collect();
    slow_workers.sort();
    let (also, whom) = match slow_workers.len() - 1 {
        0 => (String::new(), "it"),
        1 => (", and one more worker is slow".to_owned(), "them"),
        more => (format!(", and {more} more workers are slow"), "them"),
    };
    let remedy = match (circumstances.has_ended, circumstances.can_balance) {
        (false, true) => format!("; remove {whom}, or train with `load_balancing`"),
        (false, false) => format!("; remove {whom}"),
        (true, true) => "; train with `load_balancing`".to_owned(),
        (true, false) => String::new(),
    };
    let sentence = format!(
        "Worker {worker} is the bottleneck: {finding} a task, against {for_fastest:.2} ms for the fastest{also}{remedy}."
    );
    Some(Bottleneck { kind, worker_id: Some(worker), slow_workers, sentence })
}

fn blame_group(slowest: &MedianTask, circumstances: &Circumstances) -> Bottleneck {
    let MedianTask { is_thread, compute, transfer, period, .. } = *slowest;
    let total = slowest.total();
    let bottleneck = |kind, sentence| Bottleneck::new(kind, None, sentence);
    if period > 2.0 * total {
        let sentence = format!(
            "Workers are busy for only {total:.2} of every {period:.2} ms, and otherwise wait for the update; use a larger `batch_size`."
        );
        bottleneck(BottleneckKind::Overhead, sentence)
    } else if transfer > compute && (circumstances.is_oversubscribed || is_thread) {
        let sentence = format!(
            "Workers compute for {compute:.2} ms a task and wait {transfer:.2} ms for a core or for weights; {}.",
            if circumstances.is_oversubscribed {
                "use no more workers than cores"
            } else {
                "use a larger `batch_size`"
            }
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
            "Arithmetic is the limit, at {compute:.2} of every {:.2} ms; more workers on free cores{} would be faster.",
            period.max(compute),
            if circumstances.can_grow { "" } else { ", in a run with more `shards`," }
        );
        bottleneck(BottleneckKind::Compute, sentence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(peers: &PeerStatus) -> Circumstances<'_> {
        Circumstances {
            pace: None,
            is_running: true,
            has_ended: false,
            can_balance: true,
            can_grow: true,
            is_oversubscribed: false,
            trainer: None,
            transfer_remedy: "",
            peers,
        }
    }

    /// Each worker has its compute and transfer times.
    fn tasks(timings: &[(f64, f64)]) -> Vec<MedianTask> {
        let median = |(id, &(compute, transfer))| MedianTask {
            worker: WorkerId(id),
            is_thread: false,
            rows: 8.0,
            compute,
            transfer,
            period: 50.0,
        };
        (1..).zip(timings).map(median).collect()
    }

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
            let found =
                diagnose(tasks(timings), &Circumstances { pace, ..running(&PeerStatus::default()) }).unwrap();
            assert_eq!((found.kind, found.worker_id), (kind, worker.map(WorkerId)), "{}", found.sentence);
        }
    }

    #[test]
    fn no_thread_of_fused_steps_is_blamed_and_more_are_advised_only_if_all_are_busy() {
        let peers = PeerStatus::default();
        for (second, advice) in [(0.0, "too small"), (20.0, "more workers")] {
            let circumstances = Circumstances { trainer: Some(Trainer::Threads), ..running(&peers) };
            let found = diagnose(tasks(&[(40.0, 0.0), (second, 0.0)]), &circumstances).unwrap();
            assert!(found.worker_id.is_none() && found.sentence.contains(advice), "{}", found.sentence);
        }
    }

    #[test]
    fn every_slow_worker_is_named_even_if_most_are_and_none_for_having_more_rows() {
        let peers = PeerStatus::default();
        let found = diagnose(tasks(&[(31.0, 1.0), (9.0, 1.0), (30.0, 1.0)]), &running(&peers)).unwrap();
        assert_eq!(
            (found.worker_id, found.slow_workers),
            (Some(WorkerId(1)), vec![WorkerId(1), WorkerId(3)])
        );
        let mut uneven = tasks(&[(40.0, 1.0), (20.0, 1.0)]);
        uneven[0].rows = 16.0;
        assert_eq!(diagnose(uneven, &running(&peers)).unwrap().kind, BottleneckKind::Compute);
    }

    #[test]
    fn nothing_is_advised_that_the_run_could_not_take() {
        let peers = PeerStatus::default();
        let sentence = |tasks, circumstances| diagnose(tasks, &circumstances).unwrap().sentence;
        let slow_link = || tasks(&[(9.0, 40.0), (9.0, 1.0)]);
        assert!(
            sentence(slow_link(), running(&peers)).ends_with("remove it, or train with `load_balancing`.")
        );
        assert!(
            sentence(slow_link(), Circumstances { can_balance: false, ..running(&peers) })
                .ends_with("remove it.")
        );
        assert!(
            !sentence(slow_link(), Circumstances { has_ended: true, ..running(&peers) }).contains("remove")
        );
        assert!(
            !sentence(slow_link(), Circumstances { pace: Some(1.0), is_running: false, ..running(&peers) })
                .contains("lift")
        );
        let threads = slow_link().into_iter().map(|task| MedianTask { is_thread: true, ..task });
        assert!(sentence(threads.collect(), running(&peers)).contains("waits for a core"));
    }
}
