//! The batches of an epoch under `bounded` and `async`, where each member has a round of its own on one whole batch.
//!
//! A batch is named by the offset of its first row. It is done only once it is committed. Until then it may be in
//! flight on several members, and the first to finish wins.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use shoal_protocol::{RoundId, RoundPlan, Summation, WorkerId};

use crate::{Schedule, worker_map::WorkerMap};

/// The summation of a batch that one member computes alone.
pub(crate) const WHOLE_BATCH: Summation = Summation { shards: 1, along_tree: false };

/// Tracks which batches are in flight, which must be dispatched again, and which is next.
#[derive(Debug)]
pub(crate) struct AsyncBatches {
    in_flight: WorkerMap<InFlightBatch>,
    /// The batches that were lost, refused or recalled, and must be dispatched again.
    requeued: BTreeSet<u64>,
    /// The first row of the epoch that has never been dispatched.
    next_offset: u64,
    /// The batches that came out non-finite, each with the worker that sent that result.
    suspects: BTreeMap<u64, WorkerId>,
    /// The member that was given the latest batch. Members take turns, so that a paced run uses all of them.
    last_assignee: WorkerId,
}

/// A batch that one member is computing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InFlightBatch {
    pub plan: RoundPlan,
    pub opened_at: Instant,
    /// When the member becomes late. It is `None` once that time has passed.
    pub late_deadline: Option<Instant>,
}

impl InFlightBatch {
    fn is_late(&self) -> bool {
        self.late_deadline.is_none()
    }
}

impl AsyncBatches {
    /// Resumes an epoch of which `committed_rows` are done. The `unfinished` batches were overtaken by later ones.
    pub fn new(schedule: &Schedule, committed_rows: u64, unfinished: &[u64]) -> Self {
        let unfinished_rows: u64 =
            unfinished.iter().map(|offset| u64::from(schedule.training_batch(*offset, 1))).sum();
        Self {
            in_flight: WorkerMap::new(),
            requeued: unfinished.iter().copied().collect(),
            next_offset: committed_rows + unfinished_rows,
            suspects: BTreeMap::new(),
            last_assignee: WorkerId(0),
        }
    }

    /// Returns when the next member becomes late.
    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.values().filter_map(|batch| batch.late_deadline).min()
    }

    /// Returns the batches that were dispatched and are not committed, in order.
    pub fn unfinished(&self) -> Vec<u64> {
        let mut offsets = self.requeued.clone();
        offsets.extend(self.in_flight.values().map(|batch| batch.plan.offset));
        offsets.into_iter().collect()
    }

    /// Returns the batch that `worker` is computing.
    pub fn get(&self, worker: WorkerId) -> Option<&InFlightBatch> {
        self.in_flight.get(worker)
    }

    /// Returns the batch of this round, with the member that is computing it.
    pub fn find_round(&self, round_id: RoundId) -> Option<(WorkerId, InFlightBatch)> {
        let (worker, batch) = self.in_flight.iter().find(|(_, batch)| batch.plan.round_id == round_id)?;
        Some((worker, *batch))
    }

    /// Returns the members whose batch has a plan that `matches`.
    pub fn workers_where(&self, matches: impl Fn(&RoundPlan) -> bool) -> Vec<WorkerId> {
        self.in_flight.iter().filter(|(_, batch)| matches(&batch.plan)).map(|(worker, _)| worker).collect()
    }

    /// Returns whether `worker` has a batch, and is not late with it.
    pub fn is_on_time(&self, worker: WorkerId) -> bool {
        self.get(worker).is_some_and(|batch| !batch.is_late())
    }

    fn on_time(&self) -> impl Iterator<Item = &InFlightBatch> {
        self.in_flight.values().filter(|batch| !batch.is_late())
    }

    /// Takes members that are sorted by id, and returns those that have no batch, in the order of their turns.
    pub fn idle_in_turn(&self, mut members: Vec<WorkerId>) -> Vec<WorkerId> {
        let first = members.partition_point(|member| *member <= self.last_assignee);
        members.rotate_left(first);
        members.retain(|member| self.get(*member).is_none());
        members
    }

    /// Returns how many more batches may be dispatched. With any more, some gradient would be certain to be too stale.
    pub fn batches_allowed(&self, max_staleness: u64) -> u64 {
        max_staleness.saturating_add(1).saturating_sub(self.on_time().count() as u64)
    }

    /// Returns the batches that may be stolen, which are those that only late members are computing.
    pub fn stealable(&self) -> BTreeSet<u64> {
        let late = self.in_flight.values().filter(|batch| batch.is_late());
        let mut offsets: BTreeSet<u64> = late.map(|batch| batch.plan.offset).collect();
        for batch in self.on_time() {
            offsets.remove(&batch.plan.offset);
        }
        offsets
    }

    /// Chooses a batch for `member`: a requeued one, or else a new one. At the epoch's end, which is a barrier, it takes
    /// a `stealable` one. A member does not retry its own non-finite batch unless it `is_only_member`.
    pub fn choose(
        &self,
        member: WorkerId,
        is_only_member: bool,
        epoch_rows: u64,
        stealable: &BTreeSet<u64>,
    ) -> Option<u64> {
        let new = if self.next_offset < epoch_rows { Some(self.next_offset) } else { None };
        let mut candidates = self.requeued.iter().copied().chain(new).chain(stealable.iter().copied());
        candidates.find(|offset| is_only_member || self.suspects.get(offset) != Some(&member))
    }

    /// Records that `member` has been given a batch.
    pub fn start(&mut self, member: WorkerId, batch: InFlightBatch) {
        self.requeued.remove(&batch.plan.offset);
        self.next_offset = self.next_offset.max(batch.plan.offset + u64::from(batch.plan.rows));
        self.in_flight.insert(member, batch);
        self.last_assignee = member;
    }

    /// Takes back the batch of `worker`, if it has one, to be dispatched again. Returns the round to close.
    pub fn requeue(&mut self, worker: WorkerId) -> Option<RoundId> {
        let InFlightBatch { plan, .. } = self.in_flight.remove(worker)?;
        self.requeued.insert(plan.offset);
        Some(plan.round_id)
    }

    /// Records that the batch at `offset` was committed from `worker`. Returns the rounds to close, in which other
    /// members were computing the same batch.
    pub fn finish(&mut self, worker: WorkerId, offset: u64) -> Vec<RoundId> {
        self.in_flight.remove(worker);
        let others = self.workers_where(|plan| plan.offset == offset);
        let duplicates = others.into_iter().filter_map(|other| self.requeue(other)).collect();
        self.requeued.remove(&offset);
        duplicates
    }

    /// Starts again from the first row. Call it once every batch of the epoch is committed.
    pub fn start_epoch(&mut self) {
        self.next_offset = 0;
    }

    /// Records that `worker` sent a non-finite result for a batch. Returns whether that batch had one before.
    pub fn add_suspect(&mut self, offset: u64, worker: WorkerId) -> bool {
        self.suspects.insert(offset, worker).is_some()
    }

    /// Removes and returns the worker that sent a non-finite result for a batch.
    pub fn take_suspect(&mut self, offset: u64) -> Option<WorkerId> {
        self.suspects.remove(&offset)
    }

    /// Marks the batches whose deadline has just passed as late, and returns their members.
    pub fn mark_late(&mut self, now: Instant) -> Vec<WorkerId> {
        let mut late = Vec::new();
        for (worker, batch) in self.in_flight.iter_mut() {
            if batch.late_deadline.take_if(|deadline| *deadline <= now).is_some() {
                late.push(worker);
            }
        }
        late
    }
}
