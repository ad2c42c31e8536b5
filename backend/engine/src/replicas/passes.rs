//! The open pass of a script's run: its round, its tasks, and the server's slices.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_buffers::{Buffer, Frame, FromWorkerFrame};
use shoal_coordinator::Coordinator;
use shoal_param_server::{BlockCodec, SliceConfig, SliceOutput};
use shoal_protocol::{
    FromParamServer, Incarnation, ParamServerAddress, Pass, PassKind, PassShape, PeerMessage, PeerOrder,
    Point, RequestId, RoundId, RoundPlan, ServerStats, SlicePass, Step, Task, TaskAnswer, ToParamServer,
    ToReplica, ToWorker, WorkerId,
};

use super::{Outputs, peer_sum::PeerSum, round::Round, topology::TopologyPlanner};
use crate::{
    EngineOutput, ReplicaOutput,
    servers::{EMBEDDED_SLOT, Servers},
    tasks::TaskTracker,
};

/// A member that is busy outside the loop has at most this many sums waiting for it.
const MAX_QUEUED_SUMS: usize = 2;

pub struct Passes {
    codec: BlockCodec,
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
    /// The number of leading blocks whose sums some member may lack. It falls when peers keep a broken round's sums.
    unsummed_blocks: usize,
    /// Whether the peers have failed to sum it, for no reason that they could tell.
    needs_server: bool,
}

/// The slices.
impl Passes {
    pub fn new(slices: SliceConfig, remote_servers: u32) -> Self {
        let codec = slices.block_codec();
        let servers = Servers::new(slices, remote_servers);
        Self { codec, servers, tasks: TaskTracker::default(), open: None, committed: VecDeque::new() }
    }

    pub fn server_stats(&self, slot: usize) -> ServerStats {
        self.servers.stats(slot)
    }

    pub fn describe_blocks(&mut self, step: Step, outputs: &mut Outputs) -> RequestId {
        self.servers.describe_blocks(step, true, outputs)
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
        let unsummed_blocks = self.codec.blocks(shape.values);
        self.open = Some(OpenPass { point, shape, round: None, unsummed_blocks, needs_server: false });
    }

    /// Has the coordinator open, commit or replace the open pass's round, if one of those is due. Returns whether it has.
    /// Peers that make no progress for `patience` hand the pass to the server.
    pub fn advance(
        &mut self,
        (members, epoch): (&[WorkerId], u32),
        topology: &mut TopologyPlanner,
        coordinator: &mut Coordinator,
        patience: Duration,
        outputs: &mut Outputs,
        now: Instant,
    ) -> bool {
        let Some(OpenPass { point, shape, round, unsummed_blocks, needs_server }) = &mut self.open else {
            return false;
        };
        let Some(round) = round else {
            if !self.servers.are_loaded() {
                return false;
            }
            let is_training = shape.kind == PassKind::Train;
            if is_training {
                coordinator.set_placement(topology.place(members, shape.values));
            }
            let pass = if is_training { Pass::Train { epoch } } else { Pass::Validate };
            coordinator.open_pass(pass, shape.rows, topology.pays_to_push_early(members, shape.values), now);
            return true;
        };
        if round.is_complete() {
            coordinator.handle_sum_ready(round.id, 0.0, now);
            return true;
        }
        let Some(peers) = &round.peers else { return false };
        if peers.can_be_replaced() {
            if round.is_answered() {
                *unsummed_blocks = peers.incomplete_prefix();
            }
        } else if round.is_answered() && peers.has_stalled_for(patience) {
            *needs_server = true;
            let message = format!(
                "the workers exchanged no block of step {} for {patience:.0?}, so the server has summed that pass",
                point.step
            );
            outputs.push_back(EngineOutput::Replicas(ReplicaOutput::Warning {
                message,
                is_irreproducible: false,
            }));
        } else {
            return false;
        }
        coordinator.reopen_pass(now);
        true
    }

    pub fn open_round(
        &mut self,
        plan: RoundPlan,
        members: Vec<WorkerId>,
        topology: &mut TopologyPlanner,
        coordinator: &Coordinator,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let Some(open) = &mut self.open else { return };
        let values = if members.len() == 1 { 0 } else { open.shape.values };
        let peer_plan =
            if values > 0 && !open.needs_server { topology.plan_round(&members, outputs) } else { None };
        let peers = peer_plan.map(|peer_plan| {
            PeerSum::open(
                plan,
                peer_plan,
                (values, open.unsummed_blocks),
                coordinator.assigned_shards(),
                outputs,
                now,
            )
        });
        // The slices take the answers, even if they have no block to sum.
        let blocks = if peers.is_some() { 0 } else { self.codec.blocks(values) };
        let slices = self.servers.slices();
        for (slot, slice) in slices.iter().enumerate() {
            // A pass may have more blocks than the run's layout, and the last slice takes those.
            let end = if slot + 1 == slices.len() { blocks } else { slice.end.min(blocks) };
            let pass =
                SlicePass { plan, values, blocks: slice.start.min(end)..end, members: members.clone() };
            self.servers.order(slot, ToParamServer::OpenPass(pass), outputs);
        }
        open.round = Some(Round::new(plan, members, slices.len(), peers, coordinator.pushes_early()));
    }

    pub fn close_round(&mut self, round_id: RoundId, outputs: &mut Outputs) {
        self.peer_sum_of(round_id).inspect(|peers| peers.close(outputs));
        self.servers.broadcast(ToParamServer::Close(round_id), outputs);
    }

    pub fn abandon_round(&mut self, outputs: &mut Outputs) {
        self.tasks.reset();
        if let Some(round_id) = self.round().map(|round| round.id) {
            self.close_round(round_id, outputs);
        }
        self.open.iter_mut().for_each(|open| open.round = None);
    }

    /// Call this when the members leave the loop's order, after `abandon_round`.
    pub fn forget_pass(&mut self) {
        self.open = None;
        self.committed.clear();
    }

    pub fn assign(&mut self, worker: WorkerId, task: Task, outputs: &mut Outputs, now: Instant) {
        let is_embedded = self.servers.embedded().is_some();
        let message = match self.round_of(task.plan.round_id) {
            Some(round) => round.assign(worker, task, is_embedded, outputs),
            None => ToReplica::Task { task, is_alone: false, answer_commits: false, pushes_early: false },
        };
        self.tasks.record_sent(worker, task, now);
        outputs.push_back(EngineOutput::ToWorker(worker, ToWorker::Replica(message).into()));
    }

    /// Call this once the coordinator has shared the round out.
    pub fn take_spare(&mut self) -> Option<WorkerId> {
        self.round()?.take_spare()
    }

    pub fn forget_task(&mut self, worker: WorkerId, task: Task) {
        self.tasks.forget(worker, task);
    }

    fn round(&mut self) -> Option<&mut Round> {
        self.open.as_mut()?.round.as_mut()
    }

    fn round_of(&mut self, id: RoundId) -> Option<&mut Round> {
        self.round().filter(|round| round.id == id)
    }

    /// Returns the open round's sum, if the members make it themselves.
    pub fn peer_sum(&mut self) -> Option<&mut PeerSum> {
        self.round()?.peers.as_mut()
    }

    pub fn peer_sum_of(&mut self, round_id: RoundId) -> Option<&mut PeerSum> {
        self.round_of(round_id)?.peers.as_mut()
    }

    /// Passes a block on between two members that have no link, unless its round is over.
    pub fn relay(
        &mut self,
        from: WorkerId,
        to: WorkerId,
        frame: Frame<PeerMessage, Buffer>,
        outputs: &mut Outputs,
    ) {
        let Frame { message, tensors } = frame;
        if self
            .peer_sum_of(message.round_id)
            .is_some_and(|peers| peers.has_member(from) && peers.has_member(to))
        {
            let message = ToWorker::Peers(PeerOrder::Relayed { from, message });
            outputs.push_back(EngineOutput::ToWorker(
                to,
                Frame { message, tensors: tensors.into_iter().map(Arc::new).collect() },
            ));
        }
    }

    pub fn handle_report(
        &mut self,
        slot: usize,
        report: FromParamServer,
        coordinator: &mut Coordinator,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        match report {
            FromParamServer::Received { worker, answer, .. } => {
                self.handle_answer(slot, worker, &answer, coordinator, outputs, now)
            }
            FromParamServer::Summed { round_id, stats } => {
                self.servers.set_stats(slot, stats);
                self.round_of(round_id).into_iter().for_each(|round| round.mark_summed(slot));
            }
            FromParamServer::Malformed(worker) => outputs.push_back(EngineOutput::MalformedResult(worker)),
            FromParamServer::Blocks { request, blocks } => {
                self.servers.add_description(request, blocks, outputs)
            }
            _ => {}
        }
    }

    fn handle_answer(
        &mut self,
        slot: usize,
        worker: WorkerId,
        answer: &TaskAnswer,
        coordinator: &mut Coordinator,
        outputs: &mut Outputs,
        now: Instant,
    ) {
        let round_id = answer.task.plan.round_id;
        // Only the first slot is sent the notes.
        if slot == 0 && self.round_of(round_id).is_some_and(|round| !round.add_notes(answer)) {
            return outputs.push_back(EngineOutput::MalformedResult(worker));
        }
        let Some(answered) = self.tasks.record_receipt(worker, answer, slot, self.servers.slots(), now)
        else {
            return;
        };
        if self.tasks.record_accepted_result(worker) {
            outputs.push_back(EngineOutput::FirstResult(worker));
        }
        match self.round_of(round_id) {
            Some(round) => round.report_answered(worker, answered, outputs),
            None => outputs.push_back(EngineOutput::Answered(worker, answered)),
        }
        coordinator.handle_answer(worker, answer.task, answer.busy, now);
    }

    /// Ends the open pass, and returns the message that tells the members so.
    pub fn commit(&mut self, round_id: RoundId, outputs: &mut Outputs, now: Instant) -> Option<ToReplica> {
        self.round_of(round_id)?;
        let OpenPass { point, round, .. } = self.open.take()?;
        self.committed.push_back(point);
        self.committed.drain(..self.committed.len().saturating_sub(MAX_QUEUED_SUMS));
        Some(round?.commit(outputs, now))
    }
}
