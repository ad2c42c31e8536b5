//! A round, from its tasks to its commit.
//!
//! 1. The coordinator opens a round and assigns its shards. `carry_out` tells the servers, and `assign` sends each
//!    worker its task and has the servers send it the weights.
//! 2. Each server reports every answer that it has received (`handle_received`), and then that its sum is complete
//!    (`FromParamServer::Ready`).
//! 3. Once every server is ready, the coordinator commits the round. `commit` has the servers update the weights, and
//!    reports the step.

use std::{mem, sync::Arc, time::Instant};

use shoal_buffers::{Frame, FromParamServerFrame, FromWorkerFrame};
use shoal_coordinator::{Action, Commit};
use shoal_param_server::{NonFiniteUpdate, SavedBlock, SliceOutput};
use shoal_protocol::{
    FromParamServer, FromWorker, GroupSnapshot, LossSum, Metrics, Pass, StepReport, SyncSpec, Task,
    TaskAnswer, ToParamServer, ToWorker, TrainingPosition, WorkerId,
};
use shoal_store::{Checkpoint, Chunk};

use super::{BuiltinEngine, rounds::RoundResults};
use crate::{Divergence, EngineOutput, RewindReason, servers::EMBEDDED_SLOT, tasks::WeightsVersion};

impl BuiltinEngine {
    pub(crate) fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame, now: Instant) {
        if let FromWorker::Fused(message) = frame.message {
            return self.handle_trainer_frame(worker, Frame { message, tensors: frame.tensors }, now);
        }
        match self.servers.embedded() {
            Some(server) => server.handle_worker_frame(worker, frame),
            None => self.outputs.push_back(EngineOutput::MalformedResult(worker)),
        }
    }

    pub(crate) fn handle_server_frame(
        &mut self,
        slot: usize,
        Frame { message, tensors }: FromParamServerFrame,
        now: Instant,
    ) {
        match message {
            FromParamServer::Received { worker, answer, counted } => {
                self.handle_received(slot, worker, &answer, counted, now)
            }
            FromParamServer::Ready { round_id, loss, squared_norms, stats } => {
                self.servers.set_stats(slot, stats);
                if let Some(norm) =
                    self.rounds.add_server_sum(round_id, slot, loss, squared_norms, self.servers.slots())
                {
                    self.coordinator.handle_sum_ready(round_id, norm, now);
                }
            }
            FromParamServer::NonFinite { worker, task } => {
                self.coordinator.handle_non_finite(worker, task, now)
            }
            FromParamServer::Malformed(worker) => {
                self.outputs.push_back(EngineOutput::MalformedResult(worker))
            }
            FromParamServer::Diverged { incarnation, step } => {
                if incarnation == self.config.incarnation && self.servers.are_loaded() {
                    // The other servers have applied the update, so together they hold no one step's weights.
                    self.unload_servers();
                    self.diverge(Divergence::Update(step));
                }
            }
            FromParamServer::State { request, block } => {
                let vectors = tensors.into_iter().map(|tensor| Arc::new(tensor) as Chunk).collect();
                self.handle_saved_block(slot, SavedBlock { request, block, vectors });
            }
            FromParamServer::Blocks { request, blocks } => {
                self.servers.add_description(request, blocks, &mut self.outputs)
            }
            // Only the slices of a script's run report this.
            FromParamServer::Summed { .. } => {}
            // These concern membership, so the caller acts on them.
            FromParamServer::Unlinked(_) | FromParamServer::Drain => {}
        }
    }

    pub(super) fn handle_embedded_output(&mut self, output: SliceOutput, now: Instant) {
        match output {
            SliceOutput::ToWorker(worker, frame) => {
                self.outputs.push_back(EngineOutput::ToWorker(worker, frame))
            }
            SliceOutput::ToEngine(frame) => self.handle_server_frame(EMBEDDED_SLOT, frame, now),
            SliceOutput::SavedBlock(block) => self.handle_saved_block(EMBEDDED_SLOT, block),
        }
    }

    pub(super) fn carry_out(&mut self, action: Action, now: Instant) {
        match action {
            Action::Open(plan) => {
                self.rounds.open(plan.round_id);
                self.servers.broadcast(ToParamServer::Open(plan), &mut self.outputs);
            }
            Action::Close(round_id) => {
                self.rounds.close(round_id);
                self.servers.broadcast(ToParamServer::Close(round_id), &mut self.outputs);
            }
            Action::Assign(worker, task) => self.assign(worker, task, now),
            Action::Commit(commit) => self.commit(commit, now),
            Action::FetchWeights => self.fetch_state(now),
            Action::Snapshot(snapshot) => {
                // During a replay the coordinator's step is behind the history's, which must never seem to go back.
                let step = self.replay.last_step();
                self.outputs.push_back(EngineOutput::Snapshot(GroupSnapshot { step, ..snapshot }));
            }
            Action::Released(worker) => {
                self.outputs.push_back(EngineOutput::Released(worker));
                self.forget_worker(worker, now);
            }
            Action::Evicted(worker, reason) => {
                self.outputs.push_back(EngineOutput::Evicted(worker, reason));
                self.forget_worker(worker, now);
            }
            Action::Diverged(plan, shards) => self.diverge(match plan.pass {
                Pass::Train { .. } => Divergence::Gradient { step: plan.version.next(), shards },
                Pass::Validate => Divergence::ValidationLoss { after: plan.version },
            }),
        }
    }

    fn assign(&mut self, worker: WorkerId, task: Task, now: Instant) {
        let is_forecast = self.has_forecast && task.plan.pass != Pass::Validate;
        let version = WeightsVersion { step: task.plan.version, is_forecast };
        let Some(weights) = self.tasks.assign(worker, task, version, now) else { return };
        self.outputs
            .push_back(EngineOutput::ToWorker(worker, ToWorker::Task { task, weights: weights.id }.into()));
        if !weights.is_cached {
            let order = ToParamServer::Send { worker, round_id: weights.id, forecast: is_forecast };
            self.servers.broadcast(order, &mut self.outputs);
        }
    }

    /// A task counts as answered only once every server has all of it. If its worker dies in mid-push, it is assigned
    /// again.
    fn handle_received(
        &mut self,
        slot: usize,
        worker: WorkerId,
        answer: &TaskAnswer,
        counted: bool,
        now: Instant,
    ) {
        // Every server forwards the same answer, so the first slot's copy is enough.
        if counted && slot == 0 {
            self.rounds.add_validation_results(answer);
        }
        if answer.task.plan.round_id.incarnation != self.config.incarnation {
            return;
        }
        if counted && self.tasks.record_accepted_result(worker) {
            self.outputs.push_back(EngineOutput::FirstResult(worker));
        }
        if let Some(answered) = self.tasks.record_receipt(worker, answer, slot, self.servers.slots(), now) {
            self.outputs.push_back(EngineOutput::Answered(worker, answered));
            self.coordinator.handle_answer(worker, answer.task, answer.busy, now);
        }
    }

    fn commit(&mut self, commit: Commit, now: Instant) {
        let Commit { plan, forecast_steps, clip, position, .. } = commit;
        let results = self.rounds.take_results(plan.round_id);
        let lr = match self.config.schedule.sync {
            SyncSpec::Local { outer_lr, .. } => outer_lr,
            _ => plan.lr,
        };
        let order =
            ToParamServer::Commit { round_id: plan.round_id, step: position.step, lr, clip, forecast_steps };
        if let Err(NonFiniteUpdate(step)) = self.servers.try_broadcast(order, &mut self.outputs) {
            return self.diverge(Divergence::Update(step));
        }
        match plan.pass {
            Pass::Train { .. } => {
                self.release_trainer(now);
                self.finish_step(commit, results.loss, now);
            }
            Pass::Validate => self.finish_validation_batch(commit, results, now),
        }
    }

    pub(super) fn finish_step(&mut self, commit: Commit, loss_sum: LossSum, now: Instant) {
        let Commit { plan, staleness, forecast_steps, world_size, position, .. } = commit;
        let step = position.step;
        let loss = loss_sum.loss / loss_sum.divisor();
        if let Some(recorded) = self.replay.recorded_loss(step)
            && recorded != loss
        {
            self.rewind(RewindReason::DifferentLoss { step, replayed: loss, recorded });
        }
        self.position = position;
        self.has_forecast = forecast_steps > 0;
        let seconds = (now - mem::replace(&mut self.step_started, now)).as_secs_f64().max(1e-6);
        if step <= self.replay.last_step() {
            return;
        }
        self.replay.record_step(loss);
        let rows = u64::from(plan.rows);
        self.outputs.push_back(EngineOutput::Step(StepReport {
            step,
            loss,
            lr: plan.lr,
            rows,
            world_size,
            staleness,
            samples_per_second: rows as f64 / seconds,
            metrics: Metrics::new(),
        }));
    }

    fn finish_validation_batch(&mut self, commit: Commit, results: RoundResults, now: Instant) {
        self.position = commit.position;
        self.has_forecast = false;
        self.validator.add_batch(results);
        if self.position.validation_due {
            return;
        }
        if !self.position.has_scheduled_validation(self.config.schedule.validate_every) {
            let position = TrainingPosition { validation_due: true, ..self.position };
            self.saves.set_header_before_closing(Checkpoint { position, ..self.checkpoint_header() });
        }
        let finished = self.validator.finish(self.position);
        self.position.plateau = finished.plateau;
        self.coordinator.handle_validation(finished.plateau, now);
        if finished.is_best {
            // The best weights are kept in the saved state, so it must catch these before the next step.
            self.save(now);
        }
        if self.replay.record_validation(self.position.step) {
            self.outputs.push_back(EngineOutput::Validation(finished.validation));
        }
    }

    fn diverge(&mut self, divergence: Divergence) {
        self.coordinator.halt();
        self.outputs.push_back(EngineOutput::Diverged(divergence));
    }
}
