//! Takes what replicas, slices and the store say. It only records that, and `phases.rs` acts on it.

use std::time::Instant;

use shoal_buffers::{Buffer, Frame, FromParamServerFrame, FromWorkerFrame};
use shoal_protocol::{
    FromReplica, FromWorker, JoinRequest, MAX_PASS_VALUES, Pass, PeerReport, Resignation, ResignationCause,
    RunLength, TaskAnswer, ToReplica, WorkerId,
};

use super::{
    Phase, ReplicaEngine,
    roster::Arrival,
    state_sync::{Party, SyncEvent},
};
use crate::{EngineOutput, ReplicaOutput};

fn describe_length(RunLength { epochs, max_steps }: RunLength) -> String {
    format!(
        "epochs={epochs} and max_steps={}",
        max_steps.map_or("None".to_owned(), |steps| steps.to_string())
    )
}

impl ReplicaEngine {
    pub(crate) fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame, now: Instant) {
        match frame.message {
            FromWorker::Replica(message) => self.handle_message(worker, message, frame.tensors, now),
            FromWorker::Peers(report) => self.handle_peer_report(worker, report, frame.tensors, now),
            _ => {
                if let FromWorker::Answer(TaskAnswer { task, busy, .. }) = frame.message
                    && task.plan.pass != Pass::Validate
                {
                    self.topology.record_shard_time(busy / task.shards.len().max(1));
                }
                self.passes.handle_worker_frame(worker, frame, &mut self.outputs);
            }
        }
    }

    fn handle_peer_report(
        &mut self,
        worker: WorkerId,
        report: PeerReport,
        tensors: Vec<Buffer>,
        now: Instant,
    ) {
        let Self { passes, topology, waits, outputs, .. } = self;
        waits.handle_sign_of_life(worker);
        match report {
            PeerReport::Hello(hello) => topology.handle_hello(worker, hello, outputs, now),
            PeerReport::Linked(peer) => topology.handle_linked(worker, peer),
            PeerReport::Unlinked { peer, reason } => {
                if topology.handle_unlinked(worker, peer, reason)
                    && let Some(sum) = passes.peer_sum()
                {
                    sum.handle_broken_link(worker, peer, outputs);
                }
            }
            PeerReport::Holding { round_id, incomplete_prefix, rates } => {
                if let Some(sum) = passes.peer_sum_of(round_id) {
                    sum.handle_holding(worker, incomplete_prefix, now);
                    rates.inspect(|rates| topology.record_rates(worker, *rates));
                }
            }
            PeerReport::Relay { to, message } => {
                passes.relay(worker, to, Frame { message, tensors }, outputs)
            }
            PeerReport::Sample { is_last: true } => topology.handle_end_of_sample(worker, now),
            PeerReport::Sample { is_last: false } => {}
        }
    }

    fn handle_message(&mut self, worker: WorkerId, message: FromReplica, tensors: Vec<Buffer>, now: Instant) {
        match message {
            FromReplica::Alive => self.waits.handle_sign_of_life(worker),
            _ => self.waits.handle_progress(worker, now),
        }
        match message {
            FromReplica::Enter { hosts_server } => {
                self.roster.enter(worker, hosts_server);
                self.elect_main();
                if self.roster.main() != Some(worker) {
                    self.send(worker, ToReplica::Main { is_main: false });
                }
            }
            FromReplica::Join(request) => self.handle_join(worker, request, now),
            FromReplica::Pass { shape, .. } if shape.rows == 0 || shape.values > MAX_PASS_VALUES => {
                self.outputs.push_back(EngineOutput::MalformedResult(worker));
            }
            FromReplica::Pass { point, shape } => self.roster.arrive(worker, Arrival::Pass(point, shape)),
            FromReplica::Edge(report) => self.roster.arrive(worker, Arrival::Edge(report)),
            FromReplica::Skipped { task } => {
                self.passes.forget_task(worker, task);
                self.coordinator.handle_skipped(worker, task, now);
            }
            FromReplica::NonFinite { task } => {
                self.passes.forget_task(worker, task);
                self.coordinator.handle_non_finite(worker, task, now);
                self.coordinator.handle_skipped(worker, task, now);
            }
            FromReplica::Retracted { task } => {
                self.passes.forget_task(worker, task);
                self.coordinator.handle_retracted(worker, task, now);
            }
            FromReplica::Rehearsed => self.mark_rehearsed(worker, now),
            FromReplica::Drifted => self.suspects_drift = true,
            message @ (FromReplica::Described { .. } | FromReplica::Transfer { .. }) => {
                self.handle_sync_message(Party::Worker(worker), Frame { message, tensors }, now);
            }
            FromReplica::Finish => self.roster.mark_finished(worker),
            FromReplica::Resign(resignation) => self.handle_resignation(worker, resignation, now),
            FromReplica::Warn { message, is_irreproducible } => self.warn(message, is_irreproducible),
            FromReplica::Alive => {}
        }
    }

    /// Takes the store's part of a transfer.
    pub fn handle_store_frame(&mut self, frame: Frame<FromReplica, Buffer>, now: Instant) {
        self.handle_sync_message(Party::Store, frame, now);
    }

    pub(crate) fn handle_server_frame(&mut self, slot: usize, frame: FromParamServerFrame, now: Instant) {
        self.passes.handle_report(slot, frame.message, &mut self.coordinator, &mut self.outputs, now);
    }

    fn handle_join(&mut self, worker: WorkerId, request: JoinRequest, now: Instant) {
        let length = self.progress.length();
        if request.length != length {
            let is_only_replica = self.roster.members().chain(self.roster.waiting()).next().is_none();
            if !is_only_replica || request.length.epochs == 0 {
                let reason = format!(
                    "the script has {}, and the run {}; to change them, stop all of its scripts first",
                    describe_length(request.length),
                    describe_length(length)
                );
                self.warn(format!("worker {worker} was refused: {reason}"), false);
                return self.expel(worker, reason, now);
            }
            self.progress.set_length(request.length);
            self.output(ReplicaOutput::LengthChanged(request.length));
        }
        self.roster.ask_to_join(worker, request);
    }

    pub(super) fn mark_rehearsed(&mut self, worker: WorkerId, now: Instant) {
        self.roster.mark_rehearsed(worker);
        if self.roster.is_member(worker) {
            self.coordinator.set_excused(worker, false, now);
        }
    }

    fn handle_resignation(&mut self, worker: WorkerId, resignation: Resignation, now: Instant) {
        let Resignation { cause, error, traceback, held } = resignation;
        let reason = match cause {
            ResignationCause::Raised { point, shard, is_repeat } => {
                let rows = shard.map_or(String::new(), |shard| format!(", on shard {shard}"));
                if is_repeat || self.exceptions.contains(&(point, shard)) {
                    let reason =
                        format!("the script raised twice in step {}{rows}:\n{traceback}", point.step);
                    self.begin_failing(reason, false);
                }
                self.exceptions.push((point, shard));
                format!("its script raised in step {}{rows}: {error}", point.step)
            }
            ResignationCause::Mismatch => {
                self.warn(format!("worker {worker} was refused: {error}"), false);
                // Its replacements would be refused too, so the first step should not wait for them.
                self.roster.stop_counting_host();
                error
            }
            ResignationCause::Interrupted => format!("its script ended with {error}"),
        };
        let holds_only_copy = self.roster.members().eq([worker]) && !self.progress.is_saved();
        if holds_only_copy && held == Some(self.position().step) {
            self.interrupt(Phase::Edge);
            self.roster.mark_resigning(worker, reason);
        } else {
            self.expel(worker, reason, now);
        }
    }

    fn handle_sync_message(&mut self, from: Party, frame: Frame<FromReplica, Buffer>, now: Instant) {
        let Phase::Syncing(sync) = &mut self.phase else { return };
        match sync.handle_message(from, frame, &mut self.outputs, now) {
            Some(SyncEvent::Received(Party::Worker(worker))) => self.admit(worker, now),
            Some(SyncEvent::Received(Party::Store)) => {
                self.progress.mark_saved();
                self.output(ReplicaOutput::Saved);
            }
            Some(SyncEvent::StoreCannotKeep(reason)) => {
                let was_last_attempt = self.progress.record_failed_save();
                if was_last_attempt {
                    let message =
                        format!("the state of step {} cannot be saved: {reason}", self.position().step);
                    if self.progress.is_over() {
                        self.begin_failing(message, false)
                    } else {
                        self.warn(message, false)
                    }
                }
            }
            Some(SyncEvent::StoreCannotRead(reason)) => {
                self.begin_failing(format!("its saved state cannot be read: {reason}"), false);
            }
            None => {}
        }
    }
}
