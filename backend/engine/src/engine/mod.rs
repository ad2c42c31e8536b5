//! The engine's state, what it can be asked, and the inputs that concern membership and control.

mod recovery;
mod step;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_coordinator::{Activity, Coordinator, CoordinatorConfig, MembershipError};
use shoal_model::ExternalModel;
use shoal_protocol::{
    Cause, Incarnation, RequestId, ServerStats, Step, ToParamServer, TrainingPosition, Validation, WorkerId,
};
use shoal_store::Checkpoint;

use crate::{
    EngineConfig, EngineOutput, ModelKind, ResumePoint, replay::Replay, rounds::OpenRounds, saves::Saves,
    state::Servers, tasks::TaskTracker, validation::Validator,
};

pub struct Engine {
    config: CoordinatorConfig,
    coordinator: Coordinator,
    servers: Servers,
    tasks: TaskTracker,
    rounds: OpenRounds,
    validator: Validator,
    saves: Saves,
    replay: Replay,
    /// The model of a script, which gives each step's learning rates.
    external_model: Option<Arc<ExternalModel>>,
    /// The position of the weights that the servers hold.
    position: TrainingPosition,
    /// Whether the servers hold a forecast that differs from those weights.
    has_forecast: bool,
    is_reproducible: bool,
    /// When the previous step ended, or training last resumed.
    step_started: Instant,
    outputs: VecDeque<EngineOutput>,
}

/// How far the engine has come, in its steps and in its saves.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineStatus {
    /// The step of the weights. During a replay it is behind `last_recorded_step`.
    pub step: Step,
    /// The last step in the run's history.
    pub last_recorded_step: Step,
    /// Whether the history has a step or a validation that is still to be repeated.
    pub is_replaying: bool,
    /// The step of `Engine::saved`.
    pub saved_step: Step,
    pub oldest_pending_save: Option<RequestId>,
}

impl EngineStatus {
    /// Whether the save that `Engine::save` returned this id for has neither completed nor been lost with a server.
    pub fn is_saving(&self, save: RequestId) -> bool {
        self.oldest_pending_save.is_some_and(|oldest| oldest.0 <= save.0)
    }
}

impl Engine {
    /// Creates an engine that takes no step until it has its weights, a server in every slot, and workers.
    pub fn new(config: EngineConfig, start: ResumePoint, now: Instant) -> Self {
        let ResumePoint { group_version, checkpoint, history } = start;
        let position = checkpoint.position;
        let external_model = match &config.model {
            ModelKind::External(model) => Some(model.clone()),
            ModelKind::Builtin(_) | ModelKind::Awaited => None,
        };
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
            validator: Validator::new(config.model, config.has_class_weights),
            saves: Saves::new(checkpoint),
            replay: Replay::new(position.step, history),
            external_model,
            position,
            has_forecast: false,
            is_reproducible: config.is_reproducible,
            step_started: now,
            outputs: VecDeque::new(),
        };
        engine.restore_saved_state(now);
        engine
    }

    /// Returns the next thing for the caller to do. Call it after every input, until it returns `None`.
    pub fn poll_output(&mut self, now: Instant) -> Option<EngineOutput> {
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

    /// Returns when `handle_timeout` should next be called. Any input may change the answer.
    pub fn poll_timeout(&self) -> Instant {
        self.coordinator.poll_timeout()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.coordinator.handle_timeout(now);
    }

    pub fn status(&self) -> EngineStatus {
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

    pub fn position(&self) -> TrainingPosition {
        self.position
    }

    pub fn activity(&self) -> Activity {
        self.coordinator.activity()
    }

    pub fn incarnation(&self) -> Incarnation {
        self.config.incarnation
    }

    /// Returns the latest complete copy of the model's state, which the run goes back to if it loses a server.
    pub fn saved(&self) -> &Arc<Checkpoint> {
        self.saves.latest()
    }

    pub fn latest_validation(&self) -> Option<&Validation> {
        self.validator.latest()
    }

    pub fn best_validation(&self) -> Option<&Validation> {
        self.validator.best()
    }

    pub fn server_stats(&self, slot: usize) -> ServerStats {
        self.servers.stats(slot)
    }

    /// Whether this member has been late for more than a heartbeat, and is worth reporting to the user.
    pub fn is_overdue(&self, worker: WorkerId) -> bool {
        self.coordinator.is_overdue(worker)
    }

    /// Whether no step can end until some overdue member answers or is evicted.
    pub fn is_stalled(&self) -> bool {
        self.coordinator.is_stalled()
    }

    /// Asks the servers how far each block's sum has come. `EngineOutput::Blocks` answers, with the returned id.
    pub fn describe_blocks(&mut self) -> RequestId {
        self.servers.describe_blocks(self.position.step, &mut self.outputs)
    }

    /// Reserves a place in the group for a worker that is starting.
    pub fn register_worker(&mut self, worker: WorkerId) -> Result<(), MembershipError> {
        self.coordinator.register_worker(worker)
    }

    /// Call this when a registered worker has opened its link.
    pub fn handle_worker_connected(
        &mut self,
        worker: WorkerId,
        sends_heartbeats: bool,
    ) -> Result<(), MembershipError> {
        self.coordinator.handle_connect(worker, sends_heartbeats)?;
        self.tasks.add_worker(worker);
        self.send_server_addresses(worker);
        Ok(())
    }

    /// Call this when a worker has warmed up. It joins the group at the next step boundary.
    pub fn handle_worker_ready(&mut self, worker: WorkerId, warm_up: Duration, now: Instant) {
        self.coordinator.handle_ready(worker, warm_up, now);
    }

    pub fn handle_heartbeat(&mut self, worker: WorkerId) {
        self.coordinator.handle_heartbeat(worker);
    }

    /// Call this when bytes are crossing a worker's links, which shows that it is alive and not stuck.
    pub fn handle_transfer(&mut self, worker: WorkerId) {
        self.coordinator.handle_transfer(worker);
    }

    /// Returns an error if the group could not do without this worker.
    pub fn check_removal(&self, worker: WorkerId) -> Result<(), MembershipError> {
        self.coordinator.check_removal(worker)
    }

    /// Lets a worker leave at the next step boundary. `EngineOutput::Released` says when it has.
    pub fn drain_worker(&mut self, worker: WorkerId, now: Instant) {
        self.coordinator.handle_drain(worker, now);
    }

    /// Call this when a worker is gone without having been released or evicted.
    pub fn handle_worker_lost(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        self.forget_worker(worker);
        self.coordinator.handle_departure(worker, cause, now);
    }

    /// Stops waiting for the replacements of members that have failed.
    pub fn accept_losses(&mut self, now: Instant) {
        self.coordinator.accept_losses(now);
    }

    /// Sets how many workers the run's first step waits for.
    pub fn set_expected_workers(&mut self, workers: u32, now: Instant) {
        self.coordinator.set_expected_workers(workers, now);
    }

    /// Sets the step beyond which training does not go. A replay is not held, since its steps count already.
    pub fn set_hold(&mut self, step: Option<Step>, now: Instant) {
        self.coordinator.set_hold(step.map(|step| step.max(self.replay.last_step())), now);
    }

    /// Limits how many steps start in a second. It has no effect during a replay, so set it again after one.
    pub fn set_pace(&mut self, steps_per_second: Option<f64>, now: Instant) {
        let limit = if self.status().is_replaying { None } else { steps_per_second };
        self.coordinator.set_pace(limit, now);
    }

    /// Measures the next step's speed from `start`, so that time spent paused or waiting does not count.
    pub fn restart_step_timer(&mut self, start: Instant) {
        self.step_started = start;
    }

    /// Stops taking steps for good. The engine can still save.
    pub fn halt(&mut self) {
        self.coordinator.halt();
    }

    fn forget_worker(&mut self, worker: WorkerId) {
        self.tasks.remove_worker(worker);
        self.servers.broadcast(ToParamServer::Forget(worker), &mut self.outputs);
    }
}
