//! Load balancing, with simulated workers of different speeds.

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A task that its worker will answer at a known time.
struct PendingAnswer {
    at: Instant,
    worker: WorkerId,
    task: Task,
}

/// How long a simulated worker takes, in milliseconds.
struct WorkerTimes {
    per_shard: u32,
    /// The time for all the transfers of one task.
    transfer: u32,
}

/// Returns the times of a worker whose link is instant.
fn computes_in(per_shard: u32) -> WorkerTimes {
    WorkerTimes { per_shard, transfer: 0 }
}

/// Returns the times of workers that compute equally fast, of which only the first has a fast link.
fn only_the_first_is_near(worker: u32) -> WorkerTimes {
    WorkerTimes { per_shard: 1, transfer: if worker == 1 { 0 } else { 20 } }
}

/// Runs steps for `time`, and returns the longest that one took.
fn train(
    fixture: &mut Fixture,
    pending: &mut Vec<PendingAnswer>,
    time: Duration,
    times_of: fn(u32) -> WorkerTimes,
) -> Duration {
    let end = fixture.now + time;
    let mut longest = Duration::ZERO;
    let busy = |worker: WorkerId, task: Task| MILLISECOND * times_of(worker.0).per_shard * task.shards.len();
    while fixture.now < end {
        let start = fixture.now;
        let tasks = fixture.tasks();
        // Each bit stands for a shard that has not been answered.
        let mut missing = 0xff_u32;
        let round_id = tasks[0].1.plan.round_id;
        let done =
            |worker: WorkerId, task| start + busy(worker, task) + MILLISECOND * times_of(worker.0).transfer;
        pending.extend(tasks.into_iter().map(|(worker, task)| PendingAnswer {
            at: done(worker, task),
            worker,
            task,
        }));
        pending.sort_by_key(|answer| std::cmp::Reverse(answer.at));
        while missing != 0 {
            let PendingAnswer { at, worker, task } = pending.pop().unwrap();
            fixture.now = at;
            fixture.coordinator.handle_answer(worker, task, busy(worker, task), at);
            if task.plan.round_id == round_id {
                missing &= !((1 << task.shards.end) - (1 << task.shards.start));
            }
        }
        fixture.coordinator.handle_sum_ready(round_id, 0.0, fixture.now);
        longest = longest.max(fixture.now - start);
    }
    longest
}

fn fixture(workers: &[u32]) -> Fixture {
    Fixture::new(|config| {
        config.load_balancing = true;
        config.schedule.rows = 1 << 40;
        config.schedule.batch_size = 64;
    })
    .with_workers(workers)
}

fn rebalances(fixture: &Fixture) -> Vec<Vec<u32>> {
    let sizes = |action: &Action| match action {
        Action::Snapshot(snapshot) if snapshot.cause == Cause::Rebalance => {
            Some(snapshot.shard_assignment.iter().map(|shards| shards.end - shards.start).collect())
        }
        _ => None,
    };
    fixture.seen.iter().filter_map(sizes).collect()
}

#[test]
fn shard_counts_follow_the_speeds_and_change_at_most_once_in_ten_seconds() {
    let mut fixture = fixture(&[1, 2]);
    let mut pending = Vec::new();
    train(&mut fixture, &mut pending, SECOND, |worker| computes_in(if worker == 1 { 1 } else { 3 }));
    assert_eq!(rebalances(&fixture), [[6, 2]]);
    let swapped = |worker| computes_in(if worker == 1 { 3 } else { 1 });
    train(&mut fixture, &mut pending, 9 * SECOND, swapped);
    assert_eq!(rebalances(&fixture).len(), 1);
    train(&mut fixture, &mut pending, 30 * SECOND, swapped);
    assert_eq!(rebalances(&fixture), [[6, 2], [2, 6]]);
}

#[test]
fn a_joiner_that_would_lengthen_the_step_never_does_and_works_once_its_link_is_fast() {
    let mut fixture = fixture(&[1]);
    let mut pending = Vec::new();
    train(&mut fixture, &mut pending, SECOND, only_the_first_is_near);
    fixture.join(2);
    assert_eq!(train(&mut fixture, &mut pending, 30 * SECOND, only_the_first_is_near), 8 * MILLISECOND);
    assert!(rebalances(&fixture).is_empty());
    train(&mut fixture, &mut pending, 30 * SECOND, |_| computes_in(1));
    assert_eq!(rebalances(&fixture), [[4, 4]]);
}

#[test]
fn a_spare_takes_over_when_the_others_are_gone() {
    let mut fixture = fixture(&[1, 2]);
    let mut pending = Vec::new();
    train(&mut fixture, &mut pending, SECOND, only_the_first_is_near);
    assert_eq!(rebalances(&fixture), [[8, 0]]);
    fixture.coordinator.handle_departure(WorkerId(1), Cause::Failure, fixture.now);
    let last = fixture.snapshots().pop().unwrap();
    assert_eq!(last.shard_assignment, [Assignment { worker_id: WorkerId(2), start: 0, end: 8 }]);
}
