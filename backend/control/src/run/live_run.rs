//! What all parts of a run's driver work on: the engine, the model that it trains, the recorder, and the time.

use std::{sync::Arc, time::Instant};

use shoal_buffers::{BufferPool, HelperPool};
use shoal_coordinator::{CoordinatorConfig, Timers};
use shoal_engine::{BuiltinEngine, Engine, EngineConfig, ReplicaConfig, ReplicaEngine, ResumePoint};
use shoal_model::ValidationAccumulator;
use shoal_param_server::SliceConfig;
use shoal_protocol::{Invalid, OnLoss, Run, RunLength, Spec, Step, Summation, THREAD_PROVIDER};
use shoal_store::{JournalRecord, RunFolder};

use super::{
    handle::RunHandle, inbox::SuppliedModel, recorder::Recorder, start::ScriptStart, state_store::StateStore,
};
use crate::{
    Error,
    context::Context,
    models::{BuiltinState, Model, ModelState, StateContents, WeightsSource},
    plan::{RunPlan, external::merge_script_settings},
    resources::Resource,
};

/// The embedded server's update is limited by the memory's bandwidth beyond this many cores.
const MAX_UPDATE_CORES: u32 = 8;

pub const AWAITING_MODEL: &str =
    "it waits for a script to supply its model, by calling `shoal.join` or `shoal.fit` with this run's id";

pub fn has_model_already() -> Error {
    Error::Conflict("the run has its model, and awaits no script's".to_owned())
}

pub struct LiveRun {
    pub context: Arc<Context>,
    pub handle: RunHandle,
    pub folder: RunFolder,
    pub plan: RunPlan,
    pub engine: Engine,
    pub recorder: Recorder,
    /// The time at which the current input arrived.
    pub now: Instant,
    /// The buffers of the embedded server and of the run's sockets.
    pub buffers: BufferPool,
    /// The threads that help the embedded server with its update.
    pub helpers: HelperPool,
    weights: Weights,
}

enum Weights {
    /// The weights are loaded only once the run has its share of the server's memory.
    NotLoaded {
        source: WeightsSource,
        /// Why the latest attempt to load them failed.
        failure: Option<String>,
    },
    InEngine,
    /// No script has supplied any.
    Awaited,
    /// A script's replicas hold the state, and the store has the copy that was saved last.
    InReplicas(StateStore),
}

impl LiveRun {
    /// `checkpoint` is the step of the file whose header is in `start`, unless the run starts from the beginning.
    pub fn new(
        context: Arc<Context>,
        handle: RunHandle,
        recorder: Recorder,
        plan: RunPlan,
        (start, script): (ResumePoint, ScriptStart),
        checkpoint: Option<Step>,
    ) -> Self {
        let now = Instant::now();
        let folder = context.store.folder.run(handle.key());
        let run = recorder.run();
        let buffers = BufferPool::for_run(&run.spec, &plan.model.layout(), plan.tuning.buffer_pool_bytes);
        let config = engine_config(run, &plan, &handle, &context, &buffers);
        let helpers = config.slices.helpers.clone();
        let (engine, weights) = match &plan.model {
            Model::Builtin { card, .. } => {
                let totals = ValidationAccumulator::new(
                    card.encoder.target.clone(),
                    plan.schedule.validation_rows,
                    plan.unknown_classes.rows.clone(),
                );
                let engine = BuiltinEngine::new(config, totals, run.spec.class_weights.is_some(), start, now);
                let source = WeightsSource::new(&run.spec, folder.clone(), checkpoint);
                (Engine::Builtin(Box::new(engine)), Weights::NotLoaded { source, failure: None })
            }
            Model::Script(origin) => {
                let saved = script.checkpoint.unwrap_or_else(|| origin.state.clone());
                let replicas = ReplicaConfig {
                    saved: Some(saved.header.clone()),
                    monitor: origin.manifest.monitor.clone(),
                    survivors: script.survivors,
                };
                let store =
                    StateStore::start(saved, context.clone(), buffers.clone(), handle.inbox().clone());
                (
                    Engine::Replicas(Box::new(ReplicaEngine::new(config, replicas, start, now))),
                    Weights::InReplicas(store),
                )
            }
            Model::Awaited => {
                let engine = ReplicaEngine::new(config, ReplicaConfig::default(), start, now);
                (Engine::Replicas(Box::new(engine)), Weights::Awaited)
            }
        };
        Self { context, handle, folder, plan, engine, recorder, now, buffers, helpers, weights }
    }

    pub fn spec(&self) -> &Spec {
        &self.recorder.run().spec
    }

    pub fn awaits_model(&self) -> bool {
        matches!(self.weights, Weights::Awaited)
    }

    pub fn has_weights(&self) -> bool {
        matches!(self.weights, Weights::InEngine | Weights::InReplicas(_))
    }

    /// Whether the server holds the weights of one of Shoal's own models.
    pub fn has_weights_in_memory(&self) -> bool {
        matches!(self.weights, Weights::InEngine)
    }

    pub fn load_failure(&self) -> Option<&str> {
        if let Weights::NotLoaded { failure, .. } = &self.weights { failure.as_deref() } else { None }
    }

    /// Only a script's run has this, once it has its model.
    pub fn state_store(&mut self) -> Option<&mut StateStore> {
        if let Weights::InReplicas(store) = &mut self.weights { Some(store) } else { None }
    }

    /// Returns the latest saved state. That of a run which awaits its model is empty.
    pub fn model_state(&self) -> ModelState {
        let contents = match (&self.plan.model, &self.engine, &self.weights) {
            (Model::Builtin { card, network, .. }, Engine::Builtin(engine), weights) => {
                StateContents::Builtin(BuiltinState {
                    card: card.clone(),
                    network: network.clone(),
                    checkpoint: engine.saved().clone(),
                    source: if let Weights::NotLoaded { source, .. } = weights {
                        Some(source.clone())
                    } else {
                        None
                    },
                })
            }
            (_, _, Weights::InReplicas(store)) => StateContents::Script(store.saved().clone()),
            _ => StateContents::Script(Arc::default()),
        };
        ModelState { contents, incarnation: self.engine.incarnation() }
    }

    /// Returns the saved state, to be written as a checkpoint.
    pub fn checkpoint_state(&self) -> ModelState {
        let mut state = self.model_state();
        if let (StateContents::Builtin(builtin), Engine::Builtin(engine)) =
            (&mut state.contents, &self.engine)
        {
            builtin.checkpoint = engine.saved_for_checkpoint().clone();
        }
        state
    }

    /// Gives the engine its weights, if it lacks them. Only a permanent failure is returned. After any other the run
    /// waits, and shows `load_failure` as its reason.
    pub fn load_weights(&mut self) -> Result<(), Error> {
        let (Weights::NotLoaded { source, failure }, Engine::Builtin(engine), Model::Builtin { network, .. }) =
            (&mut self.weights, &mut self.engine, &self.plan.model)
        else {
            return Ok(());
        };
        match source.load(network, engine.saved()) {
            Ok(checkpoint) => {
                self.weights = Weights::InEngine;
                let spec = &self.recorder.run().spec;
                // Workers that are threads help with the update themselves.
                if spec.workers.provider != THREAD_PROVIDER && spec.param_servers.count == 0 {
                    self.helpers
                        .spawn_threads(self.plan.tuning.cores.clamp(1, MAX_UPDATE_CORES) as usize - 1);
                }
                engine.supply_weights(checkpoint, self.now);
            }
            Err(error) if error.is_permanent() => return Err(error),
            Err(error) => *failure = Some(error.stable_text()),
        }
        Ok(())
    }

    /// Frees the weights. Unless the run is at its start, its newest checkpoint must have the engine's step.
    pub fn unload_weights(&mut self) {
        let checkpoint = Some(self.engine.status().step).filter(|step| *step > Step(0));
        let Engine::Builtin(engine) = &mut self.engine else { return };
        engine.unload_weights(self.now);
        self.recorder.record(JournalRecord::Incarnation(self.engine.incarnation()));
        let source = WeightsSource::new(self.spec(), self.folder.clone(), checkpoint);
        self.weights = Weights::NotLoaded { source, failure: None };
        self.buffers.shrink();
    }

    /// Takes the model of a run that awaits one. The scripts that have connected stay.
    pub fn supply_model(
        &mut self,
        SuppliedModel { file, origin }: SuppliedModel,
        local_workers: u32,
    ) -> Result<(), Error> {
        let (spec, choices) =
            merge_script_settings(self.spec(), &self.recorder.intent().open_keys, &origin.manifest)?;
        let plan = RunPlan::external(&spec, Model::Script(origin.clone()), self.plan.tuning.clone());
        let scheduler = &self.context.resources.scheduler;
        plan.check_memory("model", &spec, local_workers, scheduler.held_bytes())?;
        let fits =
            scheduler.check_alone([(Resource::Memory, plan.demand_bytes(&spec, local_workers))].into());
        fits.map_err(|shortage| Invalid::new("model", shortage))?;
        self.folder.place(file, &self.folder.first_model())?;

        self.recorder.intent_mut().layout = plan.model.layout();
        let run = self.recorder.run_mut();
        run.spec = spec;
        run.total_steps = plan.schedule.total_steps();
        run.choices.extend(choices);
        run.params.clone_from(&origin.manifest.params);
        if let Engine::Replicas(engine) = &mut self.engine {
            let config = engine_config(run, &plan, &self.handle, &self.context, &self.buffers);
            let saved = Some(origin.state.header.clone());
            let replicas = ReplicaConfig { saved, monitor: origin.manifest.monitor.clone(), survivors: 0 };
            engine.supply_model(config, replicas, self.now);
        }
        let inbox = self.handle.inbox().clone();
        let store =
            StateStore::start(origin.state.clone(), self.context.clone(), self.buffers.clone(), inbox);
        self.weights = Weights::InReplicas(store);
        self.plan = plan;
        Ok(())
    }

    /// Records that a script goes on with the run for another length than the run had.
    pub fn set_length(&mut self, RunLength { epochs, max_steps }: RunLength) {
        self.plan.schedule.epochs = epochs;
        self.plan.schedule.max_steps = max_steps;
        let run = self.recorder.run_mut();
        run.spec.epochs = epochs;
        run.spec.max_steps = max_steps;
        run.total_steps = self.plan.schedule.total_steps();
        for choice in &mut run.choices {
            match choice.key.as_str() {
                "epochs" => choice.value = epochs.into(),
                "max_steps" => choice.value = serde_json::json!(max_steps),
                _ => {}
            }
        }
        self.recorder.store_view_and_intent();
    }

    /// Writes the model files that an ended run keeps.
    pub fn store_model(&mut self, state: &ModelState) -> Result<(), Error> {
        let _weights_lock = state.needs_loading().then(|| self.context.weights_lock.blocking_lock());
        let outcome = state.store(&self.folder, self.recorder.run_mut());
        outcome.inspect_err(|_| self.context.store.folder.disk.check_quota())
    }
}

fn engine_config(
    run: &Run,
    plan: &RunPlan,
    handle: &RunHandle,
    context: &Context,
    pool: &BufferPool,
) -> EngineConfig {
    let spec = &run.spec;
    let is_script = spec.is_external();
    let mut summation = spec.summation();
    let mut timers = plan.tuning.timers;
    if is_script {
        // Replicas that finish a step alone must get the group's sum, so a script's run always follows the tree.
        summation = Summation { along_tree: true, ..summation };
        timers = Timers { answer: context.settings.timeouts.lag.max(2 * timers.eviction), ..timers };
    }
    let coordinator = CoordinatorConfig {
        incarnation: handle.start_incarnation(),
        schedule: plan.schedule,
        summation,
        optimizer: spec.optimizer,
        server_optimizer: spec.server_optimizer(),
        min_workers: spec.workers.min,
        max_workers: spec.workers.max,
        timers,
        load_balancing: spec.uses_load_balancing(),
        work_stealing: spec.parallel.optimization.work_stealing,
        waits_for_replacements: spec.parallel.fault_tolerance.on_worker_loss == OnLoss::Wait,
        follows_script: is_script,
    };
    let slices = SliceConfig {
        pool: pool.clone(),
        layout: plan.model.layout(),
        optimizer: spec.server_optimizer(),
        is_for_replicas: is_script,
        codec: spec.compression.codec,
        helpers: HelperPool::default(),
    };
    EngineConfig {
        coordinator,
        slices,
        remote_servers: spec.param_servers.count,
        is_reproducible: run.reproducible,
        topology: spec.topology_in_force(),
        machine: shoal_hardware::machine_id(),
    }
}
