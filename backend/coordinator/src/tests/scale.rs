//! How the coordinator's work grows with the group.

use super::*;
use crate::roll::OPERATIONS;

/// Of a step in which every member works, the worst of twenty: its messages and its operations.
fn cost(size: u32, sync: SyncSpec, balances: bool) -> [f64; 2] {
    let mut rig = Rig::new(|config| {
        (config.max_workers, config.summation.shards, config.balances) = (size, size, balances);
        // In the relaxed modes the epoch ends, and most members stand at its barrier, within these steps.
        config.schedule =
            Schedule { sync, rows: 10 * u64::from(size), batch_size: size, epochs: 9, ..config.schedule };
    })
    .with(&(1..=size).collect::<Vec<_>>());
    let (mut tasks, mut worst) = (rig.tasks(), [0.0_f64; 2]);
    for _ in 0..20 {
        let (messages, stamp) = (rig.seen.len(), tasks[0].1.plan.stamp);
        let step: Vec<_> = tasks.extract_if(.., |(_, task)| task.plan.stamp == stamp).collect();
        rig.now += Duration::from_millis(40);
        OPERATIONS.set(0);
        tasks.extend(rig.finish(&step));
        worst = [worst[0].max((rig.seen.len() - messages) as f64), worst[1].max(OPERATIONS.get().into())];
    }
    assert_eq!(commits(&rig).len(), 20);
    worst
}

#[test]
fn messages_and_operations_a_step_grow_no_faster_than_n_log_n() {
    let local = SyncSpec::Local { steps: 2, outer_lr: 1.0, outer_momentum: 0.0 };
    let relaxed = [SyncSpec::Async, SyncSpec::Bounded { staleness: 10_000 }].map(|sync| (sync, false));
    for (sync, balances) in
        [(SyncSpec::Sync, false), (SyncSpec::Sync, true), (local, false)].into_iter().chain(relaxed)
    {
        let [few, some, many] = [10, 100, 1000].map(|size| {
            cost(size, sync, balances).map(|cost| cost / f64::from(size) / f64::from(size).log2())
        });
        for kind in 0..2 {
            assert!(some[kind].max(many[kind]) <= few[kind], "{sync:?}: {few:?}, {some:?}, {many:?}");
        }
    }
}
