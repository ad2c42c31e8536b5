//! The members of the group, and the snapshot that each change to them makes.

use std::collections::BTreeSet;

use shoal_protocol::{
    Assignment, Cause, EpochSnapshot, GroupVersion, ScalingSpec, ShardRange, Step, WorkerId,
};

#[derive(Clone, Debug)]
pub struct Group {
    version: GroupVersion,
    members: BTreeSet<WorkerId>,
    shards: u32,
    lr: f64,
    scaling: ScalingSpec,
}

impl Group {
    /// An empty group, whose next snapshot follows `version`.
    pub(crate) fn new(version: GroupVersion, shards: u32, lr: f64, scaling: ScalingSpec) -> Self {
        Self { version, members: BTreeSet::new(), shards, lr, scaling }
    }

    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// The shards that it cuts a batch into.
    pub(crate) fn shards(&self) -> u32 {
        self.scaling.shards(self.size(), self.shards)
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

    /// The snapshot that follows `version`, to record that a restart has emptied the group.
    pub fn restarted(version: GroupVersion, step: Step) -> EpochSnapshot {
        Self::new(version, 0, 0.0, ScalingSpec::Fixed).snapshot(Cause::Restart, None, step)
    }

    fn snapshot(&mut self, cause: Cause, worker_id: Option<WorkerId>, step: Step) -> EpochSnapshot {
        self.version = self.version.next();
        let assignment = self.members().enumerate().map(|(index, worker_id)| {
            let ShardRange { start, end } = ShardRange::new(0, self.shards()).part(self.members.len(), index);
            Assignment { worker_id, start, end }
        });
        EpochSnapshot {
            version: self.version,
            world_size: self.size(),
            members: self.members().collect(),
            shard_assignment: assignment.collect(),
            scaled_lr: if self.members.is_empty() {
                0.0
            } else {
                self.lr * self.scaling.factor(self.shards())
            },
            averaging_factor: if self.members.is_empty() { 0.0 } else { 1.0 / f64::from(self.size()) },
            step,
            cause,
            worker_id,
        }
    }
}
