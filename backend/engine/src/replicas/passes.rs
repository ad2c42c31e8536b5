//! The open pass of a script's run: its round, its tasks, and the slices that sum it.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    time::Instant,
};

use bytes::Bytes;
use shoal_buffers::FromWorkerFrame;
use shoal_coordinator::Coordinator;
use shoal_param_server::{SliceConfig, SliceOutput};
use shoal_protocol::{
    BLOCK_VALUES, FromParamServer, Incarnation, ParamServerAddress, Pass, PassKind, PassShape, Point,
    RequestId, RoundId, RoundPlan, ServerStats, SlicePass, Step, Task, TaskAnswer, ToParamServer, ToReplica,
    ToWorker, WorkerId,
};

use super::Outputs;
use crate::{
    EngineOutput,
    servers::{EMBEDDED_SLOT, Servers},
    tasks::TaskTracker,
};

/// A member that is busy outside the loop has at most this many sums waiting for it.
const MAX_QUEUED_SUMS: usize = 2;

pub struct Passes {
    servers: Servers,
    tasks: TaskTracker,
    open: Option<OpenPass>,
    /// The points of the latest passes that were committed, oldest first.
    committed: VecDeque<Point>,
}

struct OpenPass {
    point: Point,
    shape: PassShape,
    /// It is `None` while the pass waits for a round, as it does when a slice is missing.
    round: Option<Round>,
}

struct Round {
    id: RoundId,
    is_alone: bool,
    /// Each shard's note, once a replica has answered for that shard.
    notes: Vec<Option<Bytes>>,
    summed_slots: BTreeSet<usize>,
    /// The members that have been given no task, and have not been told so.
    spares: Vec<WorkerId>,
}

/// The slices.
impl Passes {
    pub fn new(slices: SliceConfig, remote_servers: u32) -> Self {
        let servers = Servers::new(slices, remote_servers);
        Self { servers, tasks: TaskTracker::default(), open: None, committed: VecDeque::new() }
    }

    pub fn server_stats(&self, slot: usize) -> ServerStats {
        self.servers.stats(slot)
    }

    pub fn describe_blocks(&mut self, step: Step, outputs: &mut Outputs) -> RequestId {
        self.servers.describe_blocks(step, outputs)
    }

    pub fn report_server_count(&self, coordinator: &mut Coordinator, now: Instant) {
        coordinator.handle_server_count(self.servers.serving() as u32, self.servers.slots() as u32, now);
    }

    pub fn fill_slot(
        &mut self,
        slot: usize,
        address: ParamServerAddress,
        incarnation: Incarnation,
        step: Step,
        outputs: &mut Outputs,
    ) {
        self.servers.fill(slot, address);
        if self.servers.serving() == self.servers.slots() {
            self.servers.assign_slices(incarnation, step, outputs);
            self.tasks
                .workers()
                .into_iter()
                .for_each(|worker| self.servers.send_addresses(worker, incarnation, outputs));
        }
    }

    pub fn vacate_slot(&mut self, slot: usize, step: Step, outputs: &mut Outputs) {
        self.servers.vacate(slot);
        self.servers.unload(step, outputs);
    }

    pub fn add_worker(&mut self, worker: WorkerId, incarnation: Incarnation, outputs: &mut Outputs) {
        self.tasks.add_worker(worker);
        self.servers.send_addresses(worker, incarnation, outputs);
    }

    pub fn remove_worker(&mut self, worker: WorkerId, outputs: &mut Outputs) {
        self.tasks.remove_worker(worker);
        self.servers.broadcast(ToParamServer::Forget(worker), outputs);
    }

    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame, outputs: &mut Outputs) {
        match self.servers.embedded() {
            Some(server) => server.handle_worker_frame(worker, frame),
            None => outputs.push_back(EngineOutput::MalformedResult(worker)),
        }
    }

    /// Takes one output of the embedded slice. Returns whether there was one.
    pub fn poll_embedded(
        &mut self,
        coordinator: &mut Coordinator,
        outputs: &mut Outputs,
        now: Instant,
    ) -> bool {
        match self.servers.poll_embedded() {
            Some(SliceOutput::ToWorker(worker, frame)) => {
                outputs.push_back(EngineOutput::ToWorker(worker, frame))
            }
            Some(SliceOutput::ToEngine(frame)) => {
                self.handle_report(EMBEDDED_SLOT, frame.message, coordinator, outputs, now)
            }
            Some(SliceOutput::SavedBlock(_)) | None => return false,
        }
        true
    }
}

/// A pass, from its opening to its commit.
impl Passes {
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Returns the point that every member must have come to before another pass opens.
    pub fn oldest_queued(&self) -> Option<Point> {
        self.committed.front().copied().filter(|_| self.committed.len() == MAX_QUEUED_SUMS)
    }

    pub fn open(&mut self, point: Point, shape: PassShape) {
        self.open = Some(OpenPass { point, shape, round: None });
    }

    /// Has the coordinator open a round, if the open pass lacks one and every slice is there. Returns whether it has.
    pub fn ensure_round(&mut self, epoch: u32, coordinator: &mut Coordinator, now: Instant) -> bool {
        let Some(OpenPass { shape, round: None, .. }) = &self.open else { return false };
        if !self.servers.are_loaded() {
            return false;
        }
        let pass = if shape.kind == PassKind::Train { Pass::Train { epoch } } else { Pass::Validate };
        coordinator.open_pass(pass, shape.rows, now);
        true
    }

    pub fn open_round(&mut self, plan: RoundPlan, members: Vec<WorkerId>, outputs: &mut Outputs) {
        let Some(open) = &mut self.open else { return };
        let is_alone = members.len() == 1;
        let notes = vec![None; plan.summation.shards as usize];
        open.round = Some(Round {
            id: plan.round_id,
            is_alone,
            notes,
            summed_slots: BTreeSet::new(),
            spares: members.clone(),
        });
        let values = if is_alone { 0 } else { open.shape.values };
        let blocks = values.div_ceil(BLOCK_VALUES);
        let slices = self.servers.slices();
        for (slot, slice) in slices.iter().enumerate() {
            // A pass may have more blocks than the run's layout, and the last slice takes those.
            let end = if slot + 1 == slices.len() { blocks } else { slice.end.min(blocks) };
            let pass =
                SlicePass { plan, values, blocks: slice.start.min(end)..end, members: members.clone() };
            self.servers.order(slot, ToParamServer::OpenPass(pass), outputs);
        }
    }

    pub fn close_round(&mut self, round_id: RoundId, outputs: &mut Outputs) {
        self.servers.broadcast(ToParamServer::Close(round_id), outputs);
    }

    pub fn abandon_round(&mut self, outputs: &mut Outputs) {
        self.tasks.reset();
        if let Some(round) = self.open.as_mut().and_then(|open| open.round.take()) {
            self.close_round(round.id, outputs);
        }
    }

    /// Call this when the members leave the loop's order, after `abandon_round`.
    pub fn forget_pass(&mut self) {
        self.open = None;
        self.committed.clear();
    }

    pub fn assign(&mut self, worker: WorkerId, task: Task, outputs: &mut Outputs, now: Instant) {
        let mut is_alone = false;
        if let Some(round) = self.round(task.plan.round_id) {
            round.spares.retain(|spare| *spare != worker);
            is_alone = round.is_alone;
        }
        self.tasks.record_sent(worker, task, now);
        outputs.push_back(EngineOutput::ToWorker(
            worker,
            ToWorker::Replica(ToReplica::Task { task, is_alone }).into(),
        ));
    }

    /// Call this once the coordinator has shared the round out.
    pub fn take_spare(&mut self) -> Option<WorkerId> {
        self.open.as_mut()?.round.as_mut()?.spares.pop()
    }

    pub fn forget_task(&mut self, worker: WorkerId, task: Task) {
        self.tasks.forget(worker, task);
    }

    fn round(&mut self, id: RoundId) -> Option<&mut Round> {
        self.open.as_mut()?.round.as_mut().filter(|round| round.id == id)
    }

    pub fn handle_report(
        &mut self,
        slot: usize,
        report: FromParamServer,
        coordinator: &mut Coordinator,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let round_id = match report {
            FromParamServer::Received { worker, answer, .. } => {
                // Only the first slot is sent the notes.
                if slot == 0 && !self.add_notes(&answer) {
                    return outputs.push_back(EngineOutput::MalformedResult(worker));
                }
                if let Some(answered) =
                    self.tasks.record_receipt(worker, &answer, slot, self.servers.slots(), now)
                {
                    if self.tasks.record_accepted_result(worker) {
                        outputs.push_back(EngineOutput::FirstResult(worker));
                    }
                    outputs.push_back(EngineOutput::Answered(worker, answered));
                    coordinator.handle_answer(worker, answer.task, answer.busy, now);
                }
                answer.task.plan.round_id
            }
            FromParamServer::Summed { round_id, stats } => {
                self.servers.set_stats(slot, stats);
                self.round(round_id).map(|round| round.summed_slots.insert(slot));
                round_id
            }
            FromParamServer::Malformed(worker) => {
                return outputs.push_back(EngineOutput::MalformedResult(worker));
            }
            FromParamServer::Blocks { request, blocks } => {
                return self.servers.add_description(request, blocks, outputs);
            }
            _ => return,
        };
        let slots = self.servers.slots();
        if let Some(round) = self.round(round_id)
            && round.summed_slots.len() == slots
            && round.notes.iter().all(Option::is_some)
        {
            coordinator.handle_sum_ready(round_id, 0.0, now);
        }
    }

    /// Returns false if the answer does not have one note for each of its shards.
    fn add_notes(&mut self, TaskAnswer { task, notes, .. }: &TaskAnswer) -> bool {
        let Some(round) = self.round(task.plan.round_id) else { return true };
        let places = round.notes.get_mut(task.shards.start as usize..task.shards.end as usize);
        let Some(places) = places.filter(|places| places.len() == notes.len()) else { return false };
        for (place, note) in places.iter_mut().zip(notes) {
            place.get_or_insert_with(|| note.clone());
        }
        true
    }

    /// Ends the open pass, and returns the message that tells the members so.
    pub fn commit(&mut self, round_id: RoundId) -> Option<ToReplica> {
        let round = self.round(round_id)?;
        let notes = mem::take(&mut round.notes).into_iter().flatten().collect();
        let message = ToReplica::Commit { round_id, is_alone: round.is_alone, notes };
        self.committed.extend(self.open.take().map(|open| open.point));
        self.committed.drain(..self.committed.len().saturating_sub(MAX_QUEUED_SUMS));
        Some(message)
    }
}
