//! How the coordinator's work grows with the group.

use super::*;
use crate::worker_map::OPERATIONS;

/// What one step costs the coordinator.
#[derive(Debug, Default)]
struct StepCost {
    messages: f64,
    operations: f64,
}

/// Runs twenty steps in which every member works, and returns the most messages and the most operations of any one.
fn worst_step_cost(size: u32, sync: SyncSpec, load_balancing: bool) -> StepCost {
    let mut fixture = Fixture::new(|config| {
        config.max_workers = size;
        config.summation.shards = size;
        config.load_balancing = load_balancing;
        // Under `bounded` and `async`, these steps include an epoch's end, where most members wait at the barrier.
        config.schedule =
            Schedule { sync, rows: 10 * u64::from(size), batch_size: size, epochs: 9, ..config.schedule };
    })
    .with_workers(&(1..=size).collect::<Vec<_>>());
    let mut tasks = fixture.tasks();
    let mut worst = StepCost::default();
    for _ in 0..20 {
        let seen_before = fixture.seen.len();
        let round_id = tasks[0].1.plan.round_id;
        let step: Vec<_> = tasks.extract_if(.., |(_, task)| task.plan.round_id == round_id).collect();
        fixture.now += Duration::from_millis(40);
        OPERATIONS.set(0);
        tasks.extend(fixture.finish(&step));
        worst.messages = worst.messages.max((fixture.seen.len() - seen_before) as f64);
        worst.operations = worst.operations.max(OPERATIONS.get().into());
    }
    assert_eq!(commits(&fixture).len(), 20);
    worst
}

#[test]
fn messages_and_operations_per_step_grow_no_faster_than_n_log_n() {
    let local = SyncSpec::Local { steps: 2, outer_lr: 1.0, outer_momentum: 0.0 };
    let asynchronous = [SyncSpec::Async, SyncSpec::Bounded { staleness: 10_000 }].map(|sync| (sync, false));
    for (sync, load_balancing) in
        [(SyncSpec::Sync, false), (SyncSpec::Sync, true), (local, false)].into_iter().chain(asynchronous)
    {
        let per_n_log_n = |size: u32| {
            let n_log_n = f64::from(size) * f64::from(size).log2();
            let cost = worst_step_cost(size, sync, load_balancing);
            StepCost { messages: cost.messages / n_log_n, operations: cost.operations / n_log_n }
        };
        let small = per_n_log_n(10);
        for size in [100, 1000] {
            let large = per_n_log_n(size);
            assert!(
                large.messages <= small.messages && large.operations <= small.operations,
                "{sync:?}: {small:?} with 10 workers, and {large:?} with {size}"
            );
        }
    }
}
