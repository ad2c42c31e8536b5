//! The members of the group, their shares of a step, and the snapshot that each change makes.

use shoal_protocol::{
    Assignment, Cause, EpochSnapshot, GroupVersion, ScalingSpec, ShardRange, Step, WorkerId, balanced,
};

use crate::roll::Roll;

/// Members by id, each with its number of shards.
pub(crate) type Shares = Vec<(WorkerId, u32)>;

/// Contiguous, in the members' order.
pub(crate) fn ranges(shares: &Shares) -> impl Iterator<Item = (WorkerId, ShardRange)> {
    shares.iter().scan(0, |edge, &(member, count)| {
        *edge += count;
        Some((member, ShardRange::new(*edge - count, *edge)))
    })
}

#[derive(Clone, Debug)]
pub struct Group {
    version: GroupVersion,
    members: Roll<u32>,
    /// Shares outlast a change of members, where they would otherwise be made even again.
    pub(crate) keeps_shares: bool,
    shards: u32,
    lr: f64,
    scaling: ScalingSpec,
}

impl Group {
    /// An empty group, whose next snapshot follows `version`.
    pub(crate) fn new(version: GroupVersion, shards: u32, lr: f64, scaling: ScalingSpec) -> Self {
        Self { version, members: Roll::new(), keeps_shares: false, shards, lr, scaling }
    }

    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// The shards that it cuts a batch into.
    pub(crate) fn shards(&self) -> u32 {
        self.scaling.shards(self.size(), self.shards)
    }

    pub(crate) fn contains(&self, worker: WorkerId) -> bool {
        self.members.get(worker).is_some()
    }

    /// Sorted by id.
    pub(crate) fn members(&self) -> impl Iterator<Item = WorkerId> + Clone {
        self.members.iter().map(|(member, _)| member)
    }

    /// All the shards, among the members that are `present`. What no share covers is spread evenly over
    /// those that have one, or over all if none has.
    pub(crate) fn shares(&self, present: impl Fn(WorkerId) -> bool) -> Shares {
        let kept =
            self.members.iter().map(|(member, count)| (member, if self.keeps_shares { *count } else { 0 }));
        let mut shares: Shares = kept.filter(|(member, _)| present(*member)).collect();
        let covered: u32 = shares.iter().map(|(_, count)| count).sum();
        let mut takers: Vec<_> = shares.iter_mut().filter(|(_, count)| *count > 0 || covered == 0).collect();
        let parts = takers.len();
        for (index, (_, count)) in takers.iter_mut().enumerate() {
            *count += balanced((self.shards() - covered) as usize, parts, index).len() as u32;
        }
        shares
    }

    pub(crate) fn join(&mut self, worker: WorkerId, step: Step) -> EpochSnapshot {
        self.members.insert(worker, 0);
        self.snapshot(self.shares(|_| true), Cause::Join, Some(worker), step)
    }

    pub(crate) fn part(&mut self, worker: WorkerId, cause: Cause, step: Step) -> Option<EpochSnapshot> {
        self.members.remove(worker).map(|_| self.snapshot(self.shares(|_| true), cause, Some(worker), step))
    }

    /// The snapshot that follows `version`, to record that a restart has emptied the group.
    pub fn restarted(version: GroupVersion, step: Step) -> EpochSnapshot {
        Self::new(version, 0, 0.0, ScalingSpec::Fixed).snapshot(Shares::new(), Cause::Restart, None, step)
    }

    /// Adopts these shares, which name every member.
    pub(crate) fn snapshot(
        &mut self,
        shares: Shares,
        cause: Cause,
        worker_id: Option<WorkerId>,
        step: Step,
    ) -> EpochSnapshot {
        self.version = self.version.next();
        self.members.iter_mut().zip(&shares).for_each(|((_, count), (_, new))| *count = *new);
        let assignment = ranges(&shares).map(|(worker_id, ShardRange { start, end })| Assignment {
            worker_id,
            start,
            end,
        });
        EpochSnapshot {
            version: self.version,
            world_size: self.size(),
            members: self.members().collect(),
            shard_assignment: assignment.collect(),
            scaled_lr: if shares.is_empty() { 0.0 } else { self.lr * self.scaling.factor(self.shards()) },
            averaging_factor: if shares.is_empty() { 0.0 } else { 1.0 / f64::from(self.size()) },
            step,
            cause,
            worker_id,
        }
    }
}
