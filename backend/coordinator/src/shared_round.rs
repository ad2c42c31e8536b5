//! The state of a round whose shards are divided among the members.

use std::time::Instant;

use shoal_protocol::{RoundPlan, ShardRange, WorkerId};

/// An open round that the members share: a training step in lockstep, or a validation batch.
#[derive(Debug)]
pub(crate) struct SharedRound {
    pub plan: RoundPlan,
    pub opened_at: Instant,
    /// When members that have not answered become late. Each assignment sets it, and it is cleared once it has passed.
    pub late_deadline: Option<Instant>,
    /// The shards that each member was asked for, in the order of asking. A late member's are listed for another too.
    pub assigned: Vec<(WorkerId, ShardRange)>,
    /// Whether members may push during their backward pass. Such a block is valid only if the same member then answers, so
    /// the round is replaced when any of its shards must go to another.
    pub pushes_early: bool,
    /// The shards that still need a member to compute them.
    pub unassigned: Vec<ShardRange>,
    /// The workers that sent a non-finite result in an earlier attempt at this batch, each with its shards.
    pub suspects: Vec<(WorkerId, ShardRange)>,
}

impl SharedRound {
    pub fn new(plan: RoundPlan, unassigned: Vec<ShardRange>, now: Instant) -> Self {
        Self {
            plan,
            opened_at: now,
            late_deadline: None,
            assigned: Vec::new(),
            pushes_early: false,
            unassigned,
            suspects: Vec::new(),
        }
    }

    pub fn is_suspect(&self, worker: WorkerId) -> bool {
        self.suspects.iter().any(|(suspect, _)| *suspect == worker)
    }
}
