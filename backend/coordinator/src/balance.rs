//! Load balancing, which makes each member's number of shards follow its measured speed.
//!
//! A member that would lengthen the step becomes a spare. It is then measured on a copy of another member's task,
//! which no step waits for.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use shoal_protocol::{RoundPlan, Summation, Task, WorkerId};

use crate::{
    Group,
    group::{ShardCounts, shard_ranges},
    speed::TaskCost,
    worker_map::WorkerMap,
    worker_record::WorkerRecord,
};

/// The minimum time between two changes of the shard counts.
const COOLDOWN: Duration = Duration::from_secs(10);
/// The minimum time between two checks of whether the shard counts should change.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// New shard counts must shorten the step to this fraction of its time, or noise would move shards back and forth.
const REQUIRED_TIME_RATIO: f64 = 0.9;

/// Decides when the members' shard counts should change.
#[derive(Debug, Default)]
pub(crate) struct LoadBalancer {
    next_check: Option<Instant>,
}

impl LoadBalancer {
    /// Returns new shard counts if they would shorten the step enough. Call it before the shards of `plan` are assigned.
    /// Once every working member has been measured, it also makes `group` keep its counts when its members change.
    pub fn rebalance(
        &mut self,
        group: &mut Group,
        workers: &WorkerMap<WorkerRecord>,
        plan: RoundPlan,
        now: Instant,
    ) -> Option<ShardCounts> {
        if self.next_check.is_some_and(|next| now < next) {
            return None;
        }
        self.next_check = Some(now + CHECK_INTERVAL);
        let current = group.shard_counts(|_| true);
        let rows_per_shard = f64::from(plan.rows) / f64::from(plan.summation.shards);
        let costs: Vec<_> =
            current.iter().map(|(member, _)| workers[*member].speed.cost(rows_per_shard)).collect();
        let current_time = predict_step_time(&current, &costs, plan.summation)?;
        group.keeps_shard_counts = true;
        let proposed = allocate_shards(&current, &costs, plan.summation.shards);
        if predict_step_time(&proposed, &costs, plan.summation)? >= current_time.mul_f64(REQUIRED_TIME_RATIO)
        {
            return None;
        }
        self.next_check = Some(now + COOLDOWN);
        Some(proposed)
    }
}

/// Predicts the slowest member's time, or returns `None` if a member with shards has no cost yet.
fn predict_step_time(
    counts: &ShardCounts,
    costs: &[Option<TaskCost>],
    summation: Summation,
) -> Option<Duration> {
    let mut longest = Duration::ZERO;
    for ((_, shards), cost) in shard_ranges(counts).zip(costs) {
        if !shards.is_empty() {
            longest = longest.max(cost.as_ref()?.predict(shards.len(), summation.pieces(shards).count()));
        }
    }
    Some(longest)
}

/// Gives each shard in turn to the member that would then finish soonest.
fn allocate_shards(current: &ShardCounts, costs: &[Option<TaskCost>], shards: u32) -> ShardCounts {
    let mut counts: ShardCounts = current.iter().map(|(member, _)| (*member, 0)).collect();
    let finish_time = |index: usize, count| Some(Reverse((costs[index]?.predict(count, 1), index)));
    let mut soonest: BinaryHeap<_> = (0..counts.len()).filter_map(|index| finish_time(index, 1)).collect();
    for _ in 0..shards {
        let Some(Reverse((_, index))) = soonest.pop() else { break };
        counts[index].1 += 1;
        soonest.extend(finish_time(index, counts[index].1 + 1));
    }
    counts
}

/// Gives a task to each idle spare that is due to be measured, and returns those tasks for the caller to send.
///
/// The task is a copy of one member's whole task, because without the tree a range may not be cut again.
pub(crate) fn probe_spares(
    workers: &mut WorkerMap<WorkerRecord>,
    plan: RoundPlan,
    counts: &ShardCounts,
    now: Instant,
) -> Vec<(WorkerId, Task)> {
    let Some((_, shards)) = shard_ranges(counts).find(|(_, shards)| !shards.is_empty()) else {
        return Vec::new();
    };
    let task = Task { plan, shards };
    let mut probes = Vec::new();
    for &(spare, _) in counts.iter().filter(|(_, count)| *count == 0) {
        let record = &mut workers[spare];
        if !record.has_tasks() && record.speed.needs_probe(now) {
            record.speed.last_probe = Some(now);
            record.assign(task, now);
            // Another member has these shards, so they need no reassigning if the spare is late or lost.
            record.unassign_shards(plan.round_id).for_each(drop);
            probes.push((spare, task));
        }
    }
    probes
}
