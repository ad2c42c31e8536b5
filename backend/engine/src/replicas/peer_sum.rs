//! Follows a round that the members sum among themselves, until each holds the whole sum.
//!
//! If a member or a link is lost meanwhile, the round is *broken*. The engine then asks the members which blocks they lack,
//! and a new round sums every block that any of them does. So no two members ever hold different sums of one block, even if
//! a shard comes out differently the second time.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use shoal_protocol::{
    PeerOrder, PeerRound, RoundId, RoundPlan, ShardRange, Summation, ToReplica, ToWorker, WorkerId,
};

use super::{Outputs, send_peer_order, topology::PeerPlan};
use crate::EngineOutput;

pub struct PeerSum {
    round_id: RoundId,
    plan: PeerPlan,
    /// The shards that the members had when the round opened. It is empty once others have been given some of them.
    assigned: Vec<(WorkerId, ShardRange)>,
    /// The number of leading blocks that each member may still lack.
    incomplete_prefix: BTreeMap<WorkerId, usize>,
    /// Once the round is broken, the members that have yet to say what they lack.
    unheard: Option<BTreeSet<WorkerId>>,
    /// When a member last reported more blocks, or a task was last answered.
    last_progress: Instant,
    last_report: Instant,
}

/// Returns the fewest pieces that cover these members' shards.
fn host_pieces(
    members: &[WorkerId],
    assigned: &[(WorkerId, ShardRange)],
    summation: Summation,
) -> Vec<ShardRange> {
    let own = assigned.iter().filter(|(member, _)| members.contains(member));
    let mut ranges: Vec<ShardRange> = own.map(|(_, shards)| *shards).collect();
    ranges.sort();
    ranges.dedup_by(|next, joined| {
        let is_adjacent = joined.end == next.start;
        if is_adjacent {
            joined.end = next.end;
        }
        is_adjacent
    });
    ranges.into_iter().flat_map(|range| summation.pieces(range)).collect()
}

impl PeerSum {
    /// Has the members sum the first `blocks` blocks of a vector of `values` values.
    pub fn open(
        RoundPlan { round_id, summation, .. }: RoundPlan,
        plan: PeerPlan,
        (values, blocks): (usize, usize),
        assigned: &[(WorkerId, ShardRange)],
        outputs: &mut Outputs,
        now: Instant,
    ) -> Self {
        for members in &plan.layout.hosts {
            let host_pieces = host_pieces(members, assigned, summation);
            for member in members {
                let round = PeerRound {
                    round_id,
                    summation,
                    values,
                    blocks,
                    cut: plan.cut.clone(),
                    host_pieces: host_pieces.clone(),
                    relayed: plan.layout.unlinked(*member).to_vec(),
                };
                send_peer_order(*member, PeerOrder::Open(round), outputs);
            }
        }
        let incomplete_prefix = plan.layout.members.iter().map(|member| (*member, blocks)).collect();
        Self {
            round_id,
            plan,
            assigned: assigned.to_vec(),
            incomplete_prefix,
            unheard: None,
            last_progress: now,
            last_report: now,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = WorkerId> {
        self.incomplete_prefix.keys().copied()
    }

    pub fn has_member(&self, worker: WorkerId) -> bool {
        self.incomplete_prefix.contains_key(&worker)
    }

    pub fn is_relayed(&self, member: WorkerId) -> bool {
        !self.plan.layout.unlinked(member).is_empty()
    }

    /// Returns the number of leading blocks that some member may lack.
    pub fn incomplete_prefix(&self) -> usize {
        self.incomplete_prefix.values().copied().max().unwrap_or_default()
    }

    pub fn close(&self, outputs: &mut Outputs) {
        self.members().for_each(|member| send_peer_order(member, PeerOrder::Close(self.round_id), outputs));
    }

    /// Call this for each task of the round. If it moves shards, no host may wait for its own any longer.
    pub fn handle_task(&mut self, member: WorkerId, shards: ShardRange, outputs: &mut Outputs) {
        if !self.assigned.contains(&(member, shards)) && !mem::take(&mut self.assigned).is_empty() {
            self.members()
                .for_each(|member| send_peer_order(member, PeerOrder::Flush(self.round_id), outputs));
        }
    }

    pub fn handle_answer(&mut self, now: Instant) {
        self.last_progress = now;
    }

    pub fn handle_holding(&mut self, member: WorkerId, incomplete_prefix: usize, now: Instant) {
        let Some(known) = self.incomplete_prefix.get_mut(&member) else { return };
        if incomplete_prefix < *known {
            *known = incomplete_prefix;
            self.last_progress = now;
        }
        self.last_report = now;
        self.unheard.as_mut().map(|unheard| unheard.remove(&member));
    }

    pub fn remove_member(&mut self, worker: WorkerId, outputs: &mut Outputs) {
        if self.incomplete_prefix.remove(&worker).is_some() {
            self.mark_broken(outputs);
            self.unheard.as_mut().map(|unheard| unheard.remove(&worker));
        }
    }

    pub fn handle_broken_link(&mut self, worker: WorkerId, peer: WorkerId, outputs: &mut Outputs) {
        if self.has_member(worker)
            && self.has_member(peer)
            && !self.plan.layout.unlinked(worker).contains(&peer)
        {
            self.mark_broken(outputs);
        }
    }

    fn mark_broken(&mut self, outputs: &mut Outputs) {
        if self.unheard.is_none() {
            let probe = |member| EngineOutput::ToWorker(member, ToWorker::Replica(ToReplica::Probe).into());
            outputs.extend(self.members().map(probe));
            self.unheard = Some(self.members().collect());
        }
    }

    /// Whether the round is broken, and every member has said what it lacks.
    pub fn can_be_replaced(&self) -> bool {
        self.unheard.as_ref().is_some_and(BTreeSet::is_empty)
    }

    /// Whether the latest report came this long after the last one that showed a new block.
    pub fn has_stalled_for(&self, time: Duration) -> bool {
        self.last_report >= self.last_progress + time
    }
}
