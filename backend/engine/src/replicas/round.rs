//! One attempt at a script's pass: the answers that it has, and how far its sum has come.

use std::{collections::BTreeSet, mem, time::Instant};

use bytes::Bytes;
use shoal_protocol::{RoundId, RoundPlan, Task, TaskAnswer, ToReplica, WorkerId};

use super::{Outputs, peer_sum::PeerSum};
use crate::{AnsweredTask, EngineOutput};

pub struct Round {
    pub id: RoundId,
    /// It is `None` if the server's slices sum the round, or there is nothing to sum.
    pub peers: Option<PeerSum>,
    is_alone: bool,
    pushes_early: bool,
    /// Each shard's note, once a replica has answered for that shard.
    notes: Vec<Option<Bytes>>,
    unsummed_slots: BTreeSet<usize>,
    /// The members that have been given no task, and have not been told so.
    spares: Vec<WorkerId>,
    /// The tasks whose blocks are still on their way between the peers.
    in_transfer: Vec<(WorkerId, AnsweredTask)>,
}

impl Round {
    pub fn new(
        plan: RoundPlan,
        members: Vec<WorkerId>,
        slots: usize,
        peers: Option<PeerSum>,
        pushes_early: bool,
    ) -> Self {
        Self {
            id: plan.round_id,
            peers,
            is_alone: members.len() == 1,
            pushes_early,
            notes: vec![None; plan.summation.shards as usize],
            unsummed_slots: (0..slots).collect(),
            spares: members,
            in_transfer: Vec::new(),
        }
    }

    /// Returns the message that gives a member this task of the round.
    pub fn assign(
        &mut self,
        worker: WorkerId,
        task: Task,
        is_embedded: bool,
        outputs: &mut Outputs,
    ) -> ToReplica {
        self.spares.retain(|spare| *spare != worker);
        self.peers.iter_mut().for_each(|peers| peers.handle_task(worker, task.shards, outputs));
        // A parameter server in another process may be lost, and the pass then needs another answer.
        let answer_commits = self.is_alone && is_embedded && task.shards == task.plan.summation.root();
        ToReplica::Task { task, is_alone: self.is_alone, answer_commits, pushes_early: self.pushes_early }
    }

    pub fn take_spare(&mut self) -> Option<WorkerId> {
        self.spares.pop()
    }

    /// Returns false if the answer does not have one note for each of its shards.
    pub fn add_notes(&mut self, TaskAnswer { task, notes, .. }: &TaskAnswer) -> bool {
        let places = self.notes.get_mut(task.shards.start as usize..task.shards.end as usize);
        let Some(places) = places.filter(|places| places.len() == notes.len()) else { return false };
        for (place, note) in places.iter_mut().zip(notes) {
            place.get_or_insert_with(|| note.clone());
        }
        true
    }

    /// Reports a task's times. Between peers that waits for the commit, since an answer does not follow its blocks.
    pub fn report_answered(&mut self, worker: WorkerId, answered: AnsweredTask, outputs: &mut Outputs) {
        match &mut self.peers {
            Some(peers) => {
                peers.handle_answer(answered.received);
                self.in_transfer.push((worker, answered));
            }
            None => outputs.push_back(EngineOutput::Answered(worker, answered)),
        }
    }

    pub fn mark_summed(&mut self, slot: usize) {
        self.unsummed_slots.remove(&slot);
    }

    /// Whether a member has vouched for every shard. Until then, no sum of this round can be trusted.
    pub fn is_answered(&self) -> bool {
        self.notes.iter().all(Option::is_some)
    }

    pub fn is_complete(&self) -> bool {
        self.unsummed_slots.is_empty()
            && self.is_answered()
            && self.peers.as_ref().is_none_or(|peers| peers.incomplete_prefix() == 0)
    }

    /// Returns the message that tells the members of the commit.
    pub fn commit(mut self, outputs: &mut Outputs, now: Instant) -> ToReplica {
        for (worker, answered) in mem::take(&mut self.in_transfer) {
            if self.peers.as_ref().is_some_and(|peers| peers.has_member(worker)) {
                outputs.push_back(EngineOutput::Answered(worker, AnsweredTask { received: now, ..answered }));
            }
        }
        ToReplica::Commit {
            round_id: self.id,
            is_alone: self.is_alone,
            notes: self.notes.into_iter().flatten().collect(),
        }
    }
}
