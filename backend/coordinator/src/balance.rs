//! Shares that follow each member's measured speed. A member that would lengthen the step is a spare, and is
//! measured on a copy of another's task, which no step waits for.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use shoal_protocol::{Cause, Plan, Task};

use crate::{
    Action, Coordinator,
    group::{Shares, ranges},
    timing::Recent,
};

/// Between two changes of the shares, and between two looks at whether they should change.
const REST: Duration = Duration::from_secs(10);
const LOOK: Duration = Duration::from_millis(100);
/// Between two measurements of a spare, once it has enough of them.
const PROBE: Duration = Duration::from_secs(2);
const FEWEST_SAMPLES: usize = 5;
/// New shares must promise a step this much shorter, or noise would move them to and fro.
const GAIN: f64 = 0.9;

#[derive(Debug, Default)]
pub(crate) struct Speed {
    /// The time to compute one row, and to move one vector of weights or gradients.
    row: Recent,
    vector: Recent,
    probed: Option<Instant>,
}

impl Speed {
    /// The answer took `elapsed`, of which the worker was `busy` computing.
    pub fn measured(&mut self, task: Task, busy: Duration, elapsed: Duration) {
        let vectors = 1 + task.plan.summation.pieces(task.shards).count();
        if task.rows() > 0 {
            self.row.push(busy.min(elapsed) / task.rows() as u32);
            self.vector.push(elapsed.saturating_sub(busy) / vectors as u32);
        }
    }

    fn cost(&self, rows_a_shard: f64) -> Option<Cost> {
        let cost = Cost { shard: self.row.median()?.mul_f64(rows_a_shard), vector: self.vector.median()? };
        (self.row.len() >= FEWEST_SAMPLES).then_some(cost)
    }
}

#[derive(Clone, Copy)]
struct Cost {
    shard: Duration,
    vector: Duration,
}

impl Cost {
    fn of(self, shards: u32, pieces: usize) -> Duration {
        self.shard * shards + self.vector * (1 + pieces as u32)
    }
}

/// Gives each shard in turn to the member that would then finish soonest.
fn allot(present: &Shares, costs: &[Option<Cost>], shards: u32) -> Shares {
    let mut shares: Shares = present.iter().map(|(member, _)| (*member, 0)).collect();
    let bid = |index: usize, count| Some(Reverse((costs[index]?.of(count, 1), index)));
    let mut bids: BinaryHeap<_> = (0..shares.len()).filter_map(|index| bid(index, 1)).collect();
    for _ in 0..shards {
        let Some(Reverse((_, index))) = bids.pop() else { break };
        shares[index].1 += 1;
        bids.extend(bid(index, shares[index].1 + 1));
    }
    shares
}

impl Coordinator {
    /// Before a step of this plan is handed out.
    pub(crate) fn rebalance(&mut self, plan: Plan, now: Instant) {
        if self.next_balance.is_some_and(|next| now < next) {
            return;
        }
        self.next_balance = Some(now + LOOK);
        let (present, summation) = (self.group.shares(|_| true), plan.summation);
        let rows_a_shard = f64::from(plan.rows) / f64::from(summation.shards);
        let costs: Vec<_> =
            present.iter().map(|(member, _)| self.peers[*member].speed.cost(rows_a_shard)).collect();
        let step_time = |shares: &Shares| {
            let mut at_work = ranges(shares).zip(&costs).filter(|((_, range), _)| !range.is_empty());
            at_work.try_fold(Duration::ZERO, |longest, ((_, range), cost)| {
                Some(longest.max(cost.as_ref()?.of(range.len(), summation.pieces(range).count())))
            })
        };
        let Some(before) = step_time(&present) else { return };
        self.group.keeps_shares = true;
        let shares = allot(&present, &costs, summation.shards);
        if step_time(&shares).is_some_and(|after| after < before.mul_f64(GAIN)) {
            self.next_balance = Some(now + REST);
            let snapshot = self.group.snapshot(shares, Cause::Rebalance, None, self.position.step);
            self.actions.push_back(Action::Snapshot(snapshot));
        }
    }

    /// The copy is of a whole share, since off the tree a range may not be cut again.
    pub(crate) fn probe_spares(&mut self, plan: Plan, shares: &Shares, now: Instant) {
        let Some((_, shards)) = ranges(shares).find(|(_, range)| !range.is_empty()) else { return };
        for &(spare, _) in shares.iter().filter(|(_, count)| *count == 0) {
            let (peer, task) =
                (self.peers.get_mut(spare).expect("a member is a peer"), Task { plan, shards });
            let rested = peer.speed.probed.is_none_or(|last| now >= last + PROBE);
            if !peer.owes_anything() && (rested || peer.speed.row.len() < FEWEST_SAMPLES) {
                peer.speed.probed = Some(now);
                peer.assign(task, now);
                peer.give_away(plan.stamp).for_each(drop);
                self.actions.push_back(Action::Assign(spare, task));
            }
        }
    }
}
