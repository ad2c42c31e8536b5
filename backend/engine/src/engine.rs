//! What the caller can ask of either kind of engine.

use std::time::{Duration, Instant};

use shoal_buffers::{FromParamServerFrame, FromWorkerFrame, FusedReport};
use shoal_coordinator::{Activity, Coordinator, MembershipError, Trainer};
use shoal_protocol::{
    Cause, Incarnation, ParamServerAddress, RequestId, ServerStats, Step, TrainingPosition, Validation,
    WorkerId,
};

use crate::{BuiltinEngine, EngineOutput, PeerStatus, ReplicaEngine, RewindReason};

pub enum Engine {
    Builtin(Box<BuiltinEngine>),
    Replicas(Box<ReplicaEngine>),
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
    /// The step of the saved state.
    pub saved_step: Step,
    pub oldest_pending_save: Option<RequestId>,
}

impl EngineStatus {
    /// Whether the save that `Engine::save` returned this id for has neither completed nor been lost.
    pub fn is_saving(&self, save: RequestId) -> bool {
        self.oldest_pending_save.is_some_and(|oldest| oldest.0 <= save.0)
    }
}

/// Evaluates an expression for whichever kind of engine this is.
macro_rules! either {
    ($self:ident, $engine:ident => $body:expr) => {
        match $self {
            Engine::Builtin($engine) => $body,
            Engine::Replicas($engine) => $body,
        }
    };
}

/// Driving the engine, and asking how it stands.
impl Engine {
    /// Returns the next thing for the caller to do. Call it after every input, until it returns `None`.
    pub fn poll_output(&mut self, now: Instant) -> Option<EngineOutput> {
        either!(self, engine => engine.poll_output(now))
    }

    /// Returns when `handle_timeout` should next be called. Any input may change the answer.
    pub fn poll_timeout(&self) -> Instant {
        either!(self, engine => engine.poll_timeout())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.coordinator_mut().handle_timeout(now);
    }

    pub fn status(&self) -> EngineStatus {
        either!(self, engine => engine.status())
    }

    pub fn position(&self) -> TrainingPosition {
        either!(self, engine => engine.position())
    }

    pub fn activity(&self) -> Activity {
        either!(self, engine => engine.activity())
    }

    pub fn incarnation(&self) -> Incarnation {
        either!(self, engine => engine.incarnation())
    }

    pub fn latest_validation(&self) -> Option<&Validation> {
        either!(self, engine => engine.latest_validation())
    }

    pub fn best_validation(&self) -> Option<&Validation> {
        either!(self, engine => engine.best_validation())
    }

    /// Whether this member has been late for more than a heartbeat, and is worth reporting to the user.
    pub fn is_overdue(&self, worker: WorkerId) -> bool {
        self.coordinator().is_overdue(worker)
    }

    /// Whether no step can end until some overdue member answers or is evicted.
    pub fn is_stalled(&self) -> bool {
        self.coordinator().is_stalled()
    }

    /// Whether the run is in a step that a pause must wait for. A script's step and a fused one cannot be abandoned.
    pub fn must_finish_step(&self) -> bool {
        self.coordinator().is_in_burst() || matches!(self, Self::Replicas(engine) if engine.is_in_step())
    }

    pub fn peer_status(&self) -> PeerStatus {
        if let Self::Replicas(engine) = self { engine.peer_status() } else { PeerStatus::default() }
    }

    fn coordinator(&self) -> &Coordinator {
        either!(self, engine => &engine.coordinator)
    }

    fn coordinator_mut(&mut self) -> &mut Coordinator {
        either!(self, engine => &mut engine.coordinator)
    }
}

/// Workers.
impl Engine {
    /// Reserves a place in the group for a worker that is starting.
    pub fn register_worker(&mut self, worker: WorkerId) -> Result<(), MembershipError> {
        self.coordinator_mut().register_worker(worker)
    }

    /// Call this when a registered worker has opened its link.
    pub fn handle_worker_connected(
        &mut self,
        worker: WorkerId,
        sends_heartbeats: bool,
    ) -> Result<(), MembershipError> {
        self.coordinator_mut().handle_connect(worker, sends_heartbeats)?;
        either!(self, engine => engine.add_worker(worker));
        Ok(())
    }

    /// Call this when a worker has warmed up. It joins the group at the next step boundary. A replica joins only once it
    /// has asked to, and has been sent the state.
    pub fn handle_worker_ready(&mut self, worker: WorkerId, warm_up: Duration, now: Instant) {
        if let Self::Builtin(engine) = self {
            engine.coordinator.handle_ready(worker, warm_up, now);
        }
    }

    /// Takes a replica's message, or any worker's `Push` or `Answer` for the embedded server.
    pub fn handle_worker_frame(&mut self, worker: WorkerId, frame: FromWorkerFrame, now: Instant) {
        match self {
            Self::Builtin(engine) => engine.handle_worker_frame(worker, frame, now),
            Self::Replicas(engine) => engine.handle_worker_frame(worker, frame, now),
        }
    }

    pub fn handle_heartbeat(&mut self, worker: WorkerId) {
        self.coordinator_mut().handle_heartbeat(worker);
    }

    /// Call this when bytes are crossing a worker's links, which shows that it is alive and not stuck.
    pub fn handle_transfer(&mut self, worker: WorkerId) {
        self.coordinator_mut().handle_transfer(worker);
        if let Self::Replicas(engine) = self {
            engine.handle_transfer(worker);
        }
    }

    /// Returns an error if the group could not do without this worker.
    pub fn check_removal(&self, worker: WorkerId) -> Result<(), MembershipError> {
        self.coordinator().check_removal(worker)
    }

    /// Lets a worker leave at the next step boundary. `EngineOutput::Released` says when it has.
    pub fn drain_worker(&mut self, worker: WorkerId, now: Instant) {
        self.coordinator_mut().handle_drain(worker, now);
        if let Self::Replicas(engine) = self {
            engine.mark_draining(worker);
        }
    }

    /// Call this when a worker is gone without having been released or evicted.
    pub fn handle_worker_lost(&mut self, worker: WorkerId, cause: Cause, now: Instant) {
        either!(self, engine => engine.handle_worker_lost(worker, cause, now));
    }

    /// Stops waiting for the replacements of members that have failed.
    pub fn accept_losses(&mut self, now: Instant) {
        self.coordinator_mut().accept_losses(now);
    }

    /// Sets how many workers the run's first step waits for.
    pub fn set_expected_workers(&mut self, workers: u32, now: Instant) {
        let hosts = if let Self::Replicas(engine) = self { engine.hosts() } else { 0 };
        self.coordinator_mut().set_expected_workers(workers + hosts, now);
    }
}

/// The fused trainer.
impl Engine {
    /// Call this for a connected worker that this trainer can stand for. Steps are fused while one can for every member.
    pub fn allow_fused_steps(&mut self, worker: WorkerId, trainer: Trainer) {
        self.coordinator_mut().allow_fused_steps(worker, trainer);
    }

    /// Returns the trainer that can stand for every member, if there is one.
    pub fn trainer(&self) -> Option<Trainer> {
        self.coordinator().trainer()
    }

    /// If a save waits for the trainer, returns how long that may take.
    pub fn wait_for_trainer(&self) -> Option<Duration> {
        let is_waiting = matches!(self, Self::Builtin(engine) if engine.save_waits_for_trainer());
        is_waiting.then(|| self.coordinator().late_after())
    }

    pub fn save_waits_for_threads(&self) -> bool {
        self.wait_for_trainer().is_some() && self.coordinator().holder() == Some(Trainer::Threads)
    }

    /// Returns the last step that is in the history, or that a burst will put there.
    pub fn last_certain_step(&self) -> Step {
        self.status().last_recorded_step.max(self.coordinator().burst_end().unwrap_or_default())
    }

    /// Orders the next fused steps, and returns whether there may be outputs. Call it after each input, once the hold has been set
    /// and any save has been started, since neither can interrupt those steps.
    pub fn start_burst(&mut self, now: Instant) -> bool {
        if let Self::Builtin(engine) = self { engine.start_burst(now) } else { false }
    }

    pub fn handle_fused_report(&mut self, report: FusedReport, now: Instant) {
        if let Self::Builtin(engine) = self {
            engine.handle_fused_report(report, now);
        }
    }
}

/// Parameter servers.
impl Engine {
    pub fn handle_server_joined(&mut self, slot: usize, address: ParamServerAddress, now: Instant) {
        either!(self, engine => engine.handle_server_joined(slot, address, now));
    }

    pub fn handle_server_frame(&mut self, slot: usize, frame: FromParamServerFrame, now: Instant) {
        either!(self, engine => engine.handle_server_frame(slot, frame, now));
    }

    /// Prepares for this server to leave. Once the returned save is over, losing the server costs no step.
    pub fn drain_server(&mut self, slot: usize, now: Instant) -> RequestId {
        match self {
            Self::Builtin(engine) => engine.drain_server(slot, now),
            // Its slice keeps nothing, so there is nothing to wait for.
            Self::Replicas(_) => RequestId::default(),
        }
    }

    /// Training goes on when the slot is filled again.
    pub fn handle_server_lost(&mut self, slot: usize, now: Instant) {
        either!(self, engine => engine.handle_server_lost(slot, now));
    }

    pub fn server_stats(&self, slot: usize) -> ServerStats {
        either!(self, engine => engine.server_stats(slot))
    }

    /// Asks the servers how far each block's sum has come. `EngineOutput::Blocks` answers, with the returned id.
    pub fn describe_blocks(&mut self) -> RequestId {
        either!(self, engine => engine.describe_blocks())
    }
}

/// Holding, saving and ending.
impl Engine {
    /// Sets the step beyond which training does not go. A replay is not held, since its steps count already.
    pub fn set_hold(&mut self, step: Option<Step>, now: Instant) {
        let last_recorded_step = self.status().last_recorded_step;
        self.coordinator_mut().set_hold(step.map(|step| step.max(last_recorded_step)), now);
    }

    /// Limits how many steps start in a second. It has no effect during a replay, so set it again after one.
    pub fn set_pace(&mut self, steps_per_second: Option<f64>, now: Instant) {
        let limit = if self.status().is_replaying { None } else { steps_per_second };
        self.coordinator_mut().set_pace(limit, now);
    }

    /// Measures the next step's speed from `start`, so that time spent paused or waiting does not count.
    pub fn restart_step_timer(&mut self, start: Instant) {
        either!(self, engine => engine.restart_step_timer(start));
    }

    /// Starts bringing the saved state up to the current position. `EngineStatus::is_saving` says when that is over.
    pub fn save(&mut self, now: Instant) -> RequestId {
        match self {
            Self::Builtin(engine) => engine.save(now),
            Self::Replicas(engine) => engine.save(),
        }
    }

    /// From now on, going back to the saved state rewinds the run in place of a replay.
    pub fn mark_irreproducible(&mut self) {
        either!(self, engine => engine.mark_irreproducible());
    }

    /// Gives up the steps that are still to be replayed, if there are any.
    pub fn rewind(&mut self, reason: RewindReason) {
        either!(self, engine => engine.rewind(reason));
    }

    /// Stops taking steps for good. The engine can still save.
    pub fn halt(&mut self) {
        either!(self, engine => engine.halt());
    }
}
