//! The members of the group, each one's number of shards, and the snapshot that records each change.

use shoal_protocol::{
    Assignment, Cause, GroupSnapshot, GroupVersion, ScalingSpec, ShardRange, Step, WorkerId, balanced_part,
};

use crate::{Placement, worker_map::WorkerMap};

/// Each member's number of shards, in the order of their ranges.
pub(crate) type ShardCounts = Vec<(WorkerId, u32)>;

/// Turns shard counts into contiguous ranges, in the members' order.
pub(crate) fn shard_ranges(counts: &ShardCounts) -> impl Iterator<Item = (WorkerId, ShardRange)> {
    counts.iter().scan(0, |end, &(member, count)| {
        *end += count;
        Some((member, ShardRange::new(*end - count, *end)))
    })
}

/// The workers that take part in steps.
#[derive(Clone, Debug)]
pub struct Group {
    version: GroupVersion,
    /// Each member's number of shards.
    members: WorkerMap<u32>,
    /// Whether the shard counts survive a change of members. If not, each change makes them even again.
    pub(crate) keeps_shard_counts: bool,
    placement: Placement,
    /// The spec's number of shards.
    shards: u32,
    /// The spec's learning rate, before scaling.
    lr: f64,
    scaling: ScalingSpec,
}

impl Group {
    /// Creates an empty group, whose next snapshot follows `version`.
    pub(crate) fn new(version: GroupVersion, shards: u32, lr: f64, scaling: ScalingSpec) -> Self {
        Self {
            version,
            members: WorkerMap::new(),
            keeps_shard_counts: false,
            placement: Placement::default(),
            shards,
            lr,
            scaling,
        }
    }

    pub(crate) fn version(&self) -> GroupVersion {
        self.version
    }

    /// Returns the number of members.
    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// Returns the number of shards that this group cuts a batch into.
    pub(crate) fn shards(&self) -> u32 {
        self.scaling.shards(self.size(), self.shards)
    }

    pub(crate) fn contains(&self, worker: WorkerId) -> bool {
        self.members.get(worker).is_some()
    }

    /// Iterates over the members in the order of their ids.
    pub(crate) fn members(&self) -> impl Iterator<Item = WorkerId> + Clone {
        self.members.iter().map(|(member, _)| member)
    }

    /// Divides all the shards among the members that are `available`. Shards that no kept count covers are spread
    /// evenly over the members that have some, or over all of them if none has.
    pub(crate) fn shard_counts(&self, available: impl Fn(WorkerId) -> bool) -> ShardCounts {
        let kept = self
            .members
            .iter()
            .map(|(member, count)| (member, if self.keeps_shard_counts { *count } else { 0 }));
        let mut counts = self.placement.sort(kept.filter(|(member, _)| available(*member)).collect());
        let covered: u32 = counts.iter().map(|(_, count)| count).sum();
        let mut recipients: Vec<_> =
            counts.iter_mut().filter(|(_, count)| *count > 0 || covered == 0).collect();
        let parts = recipients.len();
        for (index, (_, count)) in recipients.iter_mut().enumerate() {
            *count += balanced_part((self.shards() - covered) as usize, parts, index).len() as u32;
        }
        if self.keeps_shard_counts { counts } else { self.placement.prefer_subtrees(counts, self.shards()) }
    }

    /// Returns the snapshot of the change, if the new placement moves any shard.
    pub(crate) fn set_placement(&mut self, placement: Placement, step: Step) -> Option<GroupSnapshot> {
        if placement == self.placement {
            return None;
        }
        let before = self.shard_counts(|_| true);
        self.placement = placement;
        let after = self.shard_counts(|_| true);
        (after != before).then(|| self.reassign(after, Cause::Rebalance, None, step))
    }

    pub(crate) fn join(&mut self, worker: WorkerId, step: Step) -> GroupSnapshot {
        self.members.insert(worker, 0);
        self.reassign(self.shard_counts(|_| true), Cause::Join, Some(worker), step)
    }

    /// Removes a worker. Returns `None` if it was not a member.
    pub(crate) fn remove(&mut self, worker: WorkerId, cause: Cause, step: Step) -> Option<GroupSnapshot> {
        self.members.remove(worker)?;
        Some(self.reassign(self.shard_counts(|_| true), cause, Some(worker), step))
    }

    /// Returns the snapshot that follows `version`, to record that a restart has emptied the group.
    pub fn restart_snapshot(version: GroupVersion, step: Step) -> GroupSnapshot {
        Self::new(version, 0, 0.0, ScalingSpec::Fixed).reassign(
            ShardCounts::new(),
            Cause::Restart,
            None,
            step,
        )
    }

    /// Adopts these shard counts, which must name every member, and returns the snapshot of the change.
    pub(crate) fn reassign(
        &mut self,
        counts: ShardCounts,
        cause: Cause,
        worker_id: Option<WorkerId>,
        step: Step,
    ) -> GroupSnapshot {
        self.version = self.version.next();
        counts.iter().for_each(|(member, count)| self.members[*member] = *count);
        let assignment = shard_ranges(&counts).map(|(worker_id, ShardRange { start, end })| Assignment {
            worker_id,
            start,
            end,
        });
        GroupSnapshot {
            version: self.version,
            world_size: self.size(),
            members: self.members().collect(),
            shard_assignment: assignment.collect(),
            scaled_lr: if counts.is_empty() { 0.0 } else { self.lr * self.scaling.factor(self.shards()) },
            averaging_factor: if counts.is_empty() { 0.0 } else { 1.0 / f64::from(self.size()) },
            step,
            cause,
            worker_id,
        }
    }
}
