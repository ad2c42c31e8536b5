//! Shares that follow measured speeds.

use super::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Runs steps for `time`. `speed` gives a worker's milliseconds for a shard, and for its transfers.
/// Gives the longest that a step took.
fn train(
    rig: &mut Rig,
    owed: &mut Vec<(Instant, WorkerId, Task)>,
    time: Duration,
    speed: fn(u32) -> (u32, u32),
) -> Duration {
    let (end, mut longest) = (rig.now + time, Duration::ZERO);
    let busy = |worker: WorkerId, task: Task| MILLISECOND * speed(worker.0).0 * task.shards.len();
    while rig.now < end {
        let (start, tasks, mut missing) = (rig.now, rig.tasks(), 0xff_u32);
        let stamp = tasks[0].1.plan.stamp;
        let done = |worker: WorkerId, task| start + busy(worker, task) + MILLISECOND * speed(worker.0).1;
        owed.extend(tasks.into_iter().map(|(worker, task)| (done(worker, task), worker, task)));
        owed.sort_by_key(|(at, ..)| std::cmp::Reverse(*at));
        while missing != 0 {
            let (at, worker, task) = owed.pop().unwrap();
            rig.now = at;
            rig.it.answered(worker, task, busy(worker, task), at);
            if task.plan.stamp == stamp {
                missing &= !((1 << task.shards.end) - (1 << task.shards.start));
            }
        }
        rig.it.summed(stamp, 0.0, rig.now);
        longest = longest.max(rig.now - start);
    }
    longest
}

fn rig(workers: &[u32]) -> Rig {
    Rig::new(|config| {
        (config.balances, config.schedule.rows, config.schedule.batch_size) = (true, 1 << 40, 64)
    })
    .with(workers)
}

fn rebalances(rig: &Rig) -> Vec<Vec<u32>> {
    let sizes = |action: &Action| match action {
        Action::Snapshot(snapshot) if snapshot.cause == Cause::Rebalance => {
            Some(snapshot.shard_assignment.iter().map(|share| share.end - share.start).collect())
        }
        _ => None,
    };
    rig.seen.iter().filter_map(sizes).collect()
}

#[test]
fn shares_follow_the_speeds_and_change_at_most_once_in_ten_seconds() {
    let (mut rig, mut owed) = (rig(&[1, 2]), Vec::new());
    train(&mut rig, &mut owed, SECOND, |worker| (if worker == 1 { 1 } else { 3 }, 0));
    assert_eq!(rebalances(&rig), [[6, 2]]);
    let swapped = |worker| (if worker == 1 { 3 } else { 1 }, 0);
    train(&mut rig, &mut owed, 9 * SECOND, swapped);
    assert_eq!(rebalances(&rig).len(), 1);
    train(&mut rig, &mut owed, 30 * SECOND, swapped);
    assert_eq!(rebalances(&rig), [[6, 2], [2, 6]]);
}

#[test]
fn a_joiner_that_would_lengthen_the_step_never_does_and_works_once_its_link_is_fast() {
    let (mut rig, mut owed) = (rig(&[1]), Vec::new());
    let far = |worker| (1, if worker == 1 { 0 } else { 20 });
    train(&mut rig, &mut owed, SECOND, far);
    rig.join(2);
    assert_eq!(train(&mut rig, &mut owed, 30 * SECOND, far), 8 * MILLISECOND);
    assert!(rebalances(&rig).is_empty());
    train(&mut rig, &mut owed, 30 * SECOND, |_| (1, 0));
    assert_eq!(rebalances(&rig), [[4, 4]]);
}

#[test]
fn a_spare_takes_over_when_the_others_are_gone() {
    let (mut rig, mut owed) = (rig(&[1, 2]), Vec::new());
    train(&mut rig, &mut owed, SECOND, |worker| (1, if worker == 1 { 0 } else { 20 }));
    assert_eq!(rebalances(&rig), [[8, 0]]);
    rig.it.lost(WorkerId(1), Cause::Failure, rig.now);
    let last = rig.snapshots().pop().unwrap();
    assert_eq!(last.shard_assignment, [Assignment { worker_id: WorkerId(2), start: 0, end: 8 }]);
}
