//! The members of the group, and the snapshot that each change to them makes.

use std::collections::BTreeSet;

use shoal_protocol::{Assignment, Cause, EpochSnapshot, GroupVersion, ShardRange, Step, WorkerId};

#[derive(Clone, Debug)]
pub struct Group {
    version: GroupVersion,
    members: BTreeSet<WorkerId>,
    shards: u32,
    lr: f64,
}

impl Group {
    /// An empty group, whose next snapshot follows `version`.
    pub fn new(version: GroupVersion, shards: u32, lr: f64) -> Self {
        Self { version, members: BTreeSet::new(), shards, lr }
    }

    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// The batch does not grow with the group, so neither does the rate.
    pub fn scaled_lr(&self) -> f64 {
        if self.members.is_empty() { 0.0 } else { self.lr }
    }

    pub(crate) fn contains(&self, worker: WorkerId) -> bool {
        self.members.contains(&worker)
    }

    /// Sorted by id.
    pub(crate) fn members(&self) -> impl Iterator<Item = WorkerId> + Clone {
        self.members.iter().copied()
    }

    pub(crate) fn join(&mut self, worker: WorkerId, step: Step) -> Option<EpochSnapshot> {
        self.members.insert(worker).then(|| self.snapshot(Cause::Join, Some(worker), step))
    }

    pub(crate) fn part(&mut self, worker: WorkerId, cause: Cause, step: Step) -> Option<EpochSnapshot> {
        self.members.remove(&worker).then(|| self.snapshot(cause, Some(worker), step))
    }

    /// Records that a restart has emptied the group.
    pub fn restarted(&mut self, step: Step) -> EpochSnapshot {
        self.members.clear();
        self.snapshot(Cause::Restart, None, step)
    }

    fn snapshot(&mut self, cause: Cause, worker_id: Option<WorkerId>, step: Step) -> EpochSnapshot {
        self.version = self.version.next();
        let assignment = self.members().enumerate().map(|(index, worker_id)| {
            let ShardRange { start, end } = ShardRange::new(0, self.shards).part(self.members.len(), index);
            Assignment { worker_id, start, end }
        });
        EpochSnapshot {
            version: self.version,
            world_size: self.size(),
            members: self.members().collect(),
            shard_assignment: assignment.collect(),
            scaled_lr: self.scaled_lr(),
            averaging_factor: if self.members.is_empty() { 0.0 } else { 1.0 / f64::from(self.size()) },
            step,
            cause,
            worker_id,
        }
    }
}
