//! The engine of one of Shoal's own models, whose parameter servers own the weights and the optimizer.
//!
//! It keeps a saved copy of the model, so that the run can go back to it when a parameter server is lost. This file has
//! its state. `step.rs` takes a round from its tasks to its commit, `fused.rs` has the steps that need no server,
//! and `recovery.rs` saves and restores. `Engine` explains the methods that both kinds of engine have.

mod fused;
mod recovery;
mod rounds;
mod saves;
mod step;
mod trainer_link;
mod validation;

use std::{collections::VecDeque, sync::Arc, time::Instant};

use fused::FusedState;
use rounds::OpenRounds;
use saves::Saves;
use shoal_coordinator::{Activity, Coordinator, CoordinatorConfig, Trainer};
use shoal_model::ValidationAccumulator;
use shoal_protocol::{
    Cause, Incarnation, RequestId, ServerStats, ToParamServer, TrainingPosition, Validation, WorkerId,
};
use shoal_store::Checkpoint;
use validation::Validator;

use crate::{
    EngineConfig, EngineOutput, EngineStatus, ResumePoint, replay::Replay, servers::Servers,
    tasks::TaskTracker,
};

pub struct BuiltinEngine {
    config: CoordinatorConfig,
    pub(crate) coordinator: Coordinator,
    servers: Servers,
    tasks: TaskTracker,
    rounds: OpenRounds,
    validator: Validator,
    saves: Saves,
    fused: FusedState,
    replay: Replay,
    /// The position of the latest weights, which the servers or the fused trainer hold.
    position: TrainingPosition,
    /// Whether the servers hold a forecast that differs from those weights.
    has_forecast: bool,
    is_reproducible: bool,
    /// When the previous step ended, or training last resumed.
    step_started: Instant,
    outputs: VecDeque<EngineOutput>,
}

impl BuiltinEngine {
    /// Creates an engine that takes no step until it has its weights, a server in every slot, and workers.
    pub fn new(
        config: EngineConfig,
        totals: ValidationAccumulator,
        has_class_weights: bool,
        start: ResumePoint,
        now: Instant,
    ) -> Self {
        let ResumePoint { group_version, checkpoint, history } = start;
        let position = checkpoint.position;
        let mut engine = Self {
            config: config.coordinator,
            coordinator: Coordinator::new(
                config.coordinator,
                group_version,
                position,
                &checkpoint.unfinished,
                now,
            ),
            servers: Servers::new(config.slices, config.remote_servers),
            tasks: TaskTracker::default(),
            rounds: OpenRounds::default(),
            validator: Validator::new(totals, has_class_weights),
            saves: Saves::new(checkpoint),
            fused: FusedState::default(),
            replay: Replay::new(position.step, history),
            position,
            has_forecast: false,
            is_reproducible: config.is_reproducible,
            step_started: now,
            outputs: VecDeque::new(),
        };
        engine.restore_saved_state(now);
        engine
    }

    pub(crate) fn poll_output(&mut self, now: Instant) -> Option<EngineOutput> {
        // The coordinator's actions come before the embedded server's reports, so that each commit is carried out
        // before a report can lead to the next.
        while self.outputs.is_empty() {
            if let Some(action) = self.coordinator.poll_action() {
                self.carry_out(action, now);
            } else {
                let output = self.servers.poll_embedded()?;
                self.handle_embedded_output(output, now);
            }
        }
        self.outputs.pop_front()
    }

    pub(crate) fn poll_timeout(&self) -> Instant {
        self.coordinator.poll_timeout()
    }

    pub(crate) fn status(&self) -> EngineStatus {
        let TrainingPosition { step, validation_due, .. } = self.position;
        let last_recorded_step = self.replay.last_step();
        EngineStatus {
            step,
            last_recorded_step,
            is_replaying: step < last_recorded_step || (validation_due && self.replay.has_validation(step)),
            saved_step: self.saves.latest().position.step,
            oldest_pending_save: self.saves.oldest_pending(),
        }
    }

    pub(crate) fn position(&self) -> TrainingPosition {
        self.position
    }

    pub(crate) fn activity(&self) -> Activity {
        self.coordinator.activity()
    }

    pub(crate) fn incarnation(&self) -> Incarnation {
        self.config.incarnation
    }

    /// Returns the latest complete copy of the model's state, which the run goes back to if it loses a server.
    pub fn saved(&self) -> &Arc<Checkpoint> {
        self.saves.latest()
    }

    /// Returns the saved state as a checkpoint has it. A validation that only ends the run is still due there.
    pub fn saved_for_checkpoint(&self) -> &Arc<Checkpoint> {
        self.saves.resumable()
    }

    pub(crate) fn latest_validation(&self) -> Option<&Validation> {
        self.validator.latest()
    }

    pub(crate) fn best_validation(&self) -> Option<&Validation> {
        self.validator.best()
    }

    pub(crate) fn server_stats(&self, slot: usize) -> ServerStats {
        self.servers.stats(slot)
    }

    pub(crate) fn describe_blocks(&mut self) -> RequestId {
        // No sum is under way between fused steps, and the server's version is not the run's.
        let asks_servers = !self.coordinator.is_server_behind();
        self.servers.describe_blocks(self.position.step, asks_servers, &mut self.outputs)
    }

    pub(crate) fn add_worker(&mut self, worker: WorkerId) {
        self.tasks.add_worker(worker);
        self.servers.send_addresses(worker, self.config.incarnation, &mut self.outputs);
    }

    pub(crate) fn handle_worker_lost(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        self.coordinator.handle_departure(worker, cause, now);
        self.forget_worker(worker, now);
    }

    pub(crate) fn restart_step_timer(&mut self, start: Instant) {
        self.step_started = start;
    }

    pub(crate) fn halt(&mut self) {
        self.coordinator.halt();
    }

    fn forget_worker(&mut self, worker: WorkerId, now: Instant) {
        self.tasks.remove_worker(worker);
        self.servers.broadcast(ToParamServer::Forget(worker), &mut self.outputs);
        self.handle_trainer_lost(Trainer::Worker(worker), now);
    }
}
