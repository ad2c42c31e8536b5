//! What all parts of a run's driver work on: the engine, the model that it trains, the recorder, and the time.

use std::{sync::Arc, time::Instant};

use shoal_buffers::{BufferPool, HelperPool};
use shoal_coordinator::CoordinatorConfig;
use shoal_engine::{Engine, EngineConfig, ModelKind, ResumePoint};
use shoal_model::ValidationAccumulator;
use shoal_param_server::SliceConfig;
use shoal_protocol::{Incarnation, Invalid, OnLoss, Run, Spec, Step, THREAD_PROVIDER};
use shoal_store::RunFolder;

use super::{handle::RunHandle, inbox::SuppliedModel, recorder::Recorder};
use crate::{
    Error,
    context::Context,
    models::{Model, ModelState, WeightsSource},
    plan::{RunPlan, external::merge_script_settings},
};

/// The embedded server's update is limited by the memory's bandwidth beyond this many cores.
const MAX_UPDATE_CORES: u32 = 8;

pub const AWAITING_MODEL: &str =
    "it waits for a script to supply its model, by calling `shoal.fit` with this run's id";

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
}

impl LiveRun {
    /// `checkpoint` is the step of the file whose header is in `start`, unless the run starts from the beginning.
    pub fn new(
        context: Arc<Context>,
        handle: RunHandle,
        recorder: Recorder,
        plan: RunPlan,
        start: ResumePoint,
        checkpoint: Option<Step>,
    ) -> Self {
        let now = Instant::now();
        let folder = context.store.folder.run(handle.key());
        let config = engine_config(recorder.run(), &plan, handle.start_incarnation());
        let source = WeightsSource::new(&plan.model, &recorder.run().spec, folder.clone(), checkpoint);
        Self {
            buffers: config.slices.pool.clone(),
            helpers: config.slices.helpers.clone(),
            engine: Engine::new(config, start, now),
            weights: Weights::NotLoaded { source, failure: None },
            context,
            handle,
            folder,
            plan,
            recorder,
            now,
        }
    }

    pub fn spec(&self) -> &Spec {
        &self.recorder.run().spec
    }

    pub fn awaits_model(&self) -> bool {
        matches!(self.plan.model, Model::Awaited)
    }

    pub fn has_weights(&self) -> bool {
        matches!(self.weights, Weights::InEngine)
    }

    pub fn load_failure(&self) -> Option<&str> {
        match &self.weights {
            Weights::NotLoaded { failure, .. } => failure.as_deref(),
            Weights::InEngine => None,
        }
    }

    /// Returns the latest saved state.
    pub fn model_state(&self) -> ModelState {
        let source = match &self.weights {
            Weights::NotLoaded { source, .. } => Some(source.clone()),
            Weights::InEngine => None,
        };
        let checkpoint = self.engine.saved().clone();
        ModelState {
            model: self.plan.model.clone(),
            checkpoint,
            source,
            incarnation: self.engine.incarnation(),
        }
    }

    /// Gives the engine its weights, if it lacks them. Only a permanent failure is returned. After any other the run
    /// waits, and shows `load_failure` as its reason.
    pub fn load_weights(&mut self) -> Result<(), Error> {
        if self.awaits_model() {
            return Ok(());
        }
        let Weights::NotLoaded { source, failure } = &mut self.weights else { return Ok(()) };
        match source.load(&self.plan.model, self.engine.saved()) {
            Ok(checkpoint) => {
                self.weights = Weights::InEngine;
                // Workers that are threads help with the update themselves.
                if self.spec().workers.provider != THREAD_PROVIDER && self.spec().param_servers.count == 0 {
                    self.helpers
                        .spawn_threads(self.plan.tuning.cores.clamp(1, MAX_UPDATE_CORES) as usize - 1);
                }
                self.engine.supply_weights(checkpoint, self.now);
            }
            Err(error) if error.is_permanent() => return Err(error),
            Err(error) => *failure = Some(error.stable_text()),
        }
        Ok(())
    }

    /// Takes the model of a run that awaits one, and replaces the engine with one for that model. No worker can have
    /// connected before, so the caller only has to register the starting workers again.
    pub fn supply_model(
        &mut self,
        SuppliedModel { file, model }: SuppliedModel,
        local_workers: u32,
    ) -> Result<(), Error> {
        let (spec, choices) =
            merge_script_settings(self.spec(), &self.recorder.intent().open_keys, &model.manifest)?;
        let path = self.folder.first_model();
        let plan =
            RunPlan::external(&spec, Model::External { model, file: path.clone() }, self.plan.tuning.clone());
        plan.check_memory("model", &spec, local_workers, 0)?;
        let fits = self.context.resources.budget.check_alone(plan.demand(&spec, local_workers));
        fits.map_err(|shortage| Invalid::new("model", shortage))?;
        self.folder.place(file, &path)?;

        let source = WeightsSource::new(&plan.model, &spec, self.folder.clone(), None);
        self.weights = Weights::NotLoaded { source, failure: None };
        self.recorder.intent_mut().layout = plan.model.layout();
        let run = self.recorder.run_mut();
        run.spec = spec;
        run.total_steps = plan.schedule.total_steps();
        run.choices.extend(choices);
        let config = engine_config(run, &plan, self.handle.start_incarnation());
        self.buffers = config.slices.pool.clone();
        self.helpers = config.slices.helpers.clone();
        self.engine = Engine::new(config, ResumePoint::default(), self.now);
        self.plan = plan;
        Ok(())
    }

    /// Writes the model files that an ended run keeps.
    pub fn store_model(&mut self, state: &ModelState) -> Result<(), Error> {
        let _weights_lock = state.source.is_some().then(|| self.context.weights_lock.blocking_lock());
        let outcome = state.store(&self.folder, self.recorder.run_mut());
        outcome.inspect_err(|_| self.context.store.folder.disk.check_quota())
    }
}

fn engine_config(run: &Run, plan: &RunPlan, incarnation: Incarnation) -> EngineConfig {
    let spec = &run.spec;
    let coordinator = CoordinatorConfig {
        incarnation,
        schedule: plan.schedule,
        summation: spec.summation(),
        optimizer: spec.optimizer,
        server_optimizer: spec.server_optimizer(),
        min_workers: spec.workers.min,
        max_workers: spec.workers.max,
        timers: plan.tuning.timers,
        load_balancing: spec.uses_load_balancing(),
        work_stealing: spec.parallel.optimization.work_stealing,
        waits_for_replacements: spec.parallel.fault_tolerance.on_worker_loss == OnLoss::Wait,
    };
    let layout = plan.model.layout();
    let slices = SliceConfig {
        pool: BufferPool::new(&layout, plan.tuning.buffer_pool_bytes),
        layout,
        optimizer: spec.server_optimizer(),
        groups: plan.model.parameter_groups(),
        codec: spec.compression.codec,
        helpers: HelperPool::default(),
    };
    let model = match &plan.model {
        Model::Builtin { card, .. } => ModelKind::Builtin(Box::new(ValidationAccumulator::new(
            card.encoder.target.clone(),
            plan.schedule.validation_rows,
            plan.unknown_classes.rows.clone(),
        ))),
        Model::External { model, .. } => ModelKind::External(model.clone()),
        Model::Awaited => ModelKind::Awaited,
    };
    EngineConfig {
        coordinator,
        slices,
        remote_servers: spec.param_servers.count,
        model,
        has_class_weights: spec.class_weights.is_some(),
        is_reproducible: run.reproducible,
    }
}
