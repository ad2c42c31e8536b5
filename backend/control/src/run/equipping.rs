//! Building a run's engine: at its start, and again when a script supplies its model.

use std::{fs::File, time::Instant};

use shoal_coordinator::Config;
use shoal_model::{Optimizer, Tally};
use shoal_param_server::Setup;
use shoal_protocol::{Incarnation, OnLoss, Position, Run, Spec, THREAD};
use shoal_store::{Checkpoint, write_atomically};
use shoal_wire::{Crew, Pool};

use super::driver::Driver;
use crate::{
    Error,
    blueprint::Blueprint,
    engine::{Engine, Start},
    external::{Supply, settle},
    model::Model,
    recovery::Past,
};

/// For the embedded server's update. Memory is the limit past this.
const MOST_CORES: u32 = 8;

fn initial(blueprint: &mut Blueprint, spec: &Spec) -> Checkpoint {
    let zeros = vec![0.0; blueprint.model.parameters()];
    let (optimizer, mut weights) = (vec![zeros.clone(); Optimizer::server_vectors(spec)], zeros);
    match (blueprint.first_weights.take(), &blueprint.model) {
        (Some(first), _) => weights = first,
        (None, Model::Builtin { network, .. }) => network.initialise(spec.seed, &mut weights),
        (None, _) => {}
    }
    Checkpoint {
        position: Position::default(),
        unfinished: Vec::new(),
        weights,
        optimizer,
        latest: None,
        best: None,
    }
}

pub fn equip(
    run: &Run,
    incarnation: Incarnation,
    blueprint: &mut Blueprint,
    past: &mut Past,
    now: Instant,
) -> (Engine, Pool, Crew) {
    let spec = &run.spec;
    let config = Config {
        incarnation,
        schedule: blueprint.schedule,
        summation: spec.summation(),
        optimizer: spec.optimizer,
        server_optimizer: spec.server_optimizer(),
        min_workers: spec.workers.min,
        max_workers: spec.workers.max,
        timers: blueprint.tuning.timers,
        balances: spec.balances(),
        steals: spec.parallel.optimization.work_stealing,
        waits_for_lost: spec.parallel.fault_tolerance.on_worker_loss == OnLoss::Wait,
    };
    let layout = blueprint.model.layout();
    let pool = Pool::new(&layout, blueprint.tuning.buffer_pool_bytes);
    let needs_help = spec.workers.provider != THREAD && spec.param_servers.count == 0;
    let crew =
        Crew::hiring(if needs_help { blueprint.tuning.cores.clamp(1, MOST_CORES) as usize - 1 } else { 0 });
    let start = Start {
        config,
        version: past.version,
        slices: Setup {
            layout,
            optimizer: config.server_optimizer,
            groups: blueprint.model.groups(),
            codec: spec.compression.codec,
            pool: pool.clone(),
            crew: crew.clone(),
        },
        servers: spec.param_servers.count,
        checkpoint: past.checkpoint.take().unwrap_or_else(|| initial(blueprint, spec)),
        recorded: std::mem::take(&mut past.recorded),
        reproducible: run.reproducible,
        tally: blueprint
            .model
            .card()
            .map(|card| Tally::new(card.encoder.target.clone(), blueprint.schedule.validation_rows)),
        origin: blueprint.model.origin().cloned(),
    };
    (Engine::new(start, now), pool, crew)
}

impl Driver<'_> {
    pub fn awaits_model(&self) -> bool {
        matches!(self.blueprint.model, Model::Awaited)
    }

    /// No worker or parameter server has connected before this, so the old engine holds nothing but their places.
    pub fn supply(&mut self, Supply { file, origin, weights }: Supply) -> Result<(), Error> {
        if !self.awaits_model() || self.ending.is_some() {
            return Err(Error::Conflict("the run has its model, and awaits no script's".to_owned()));
        }
        let (spec, choices) = settle(&self.recorder.run.spec, &self.recorder.intent.open_keys, &origin)?;
        let mut blueprint = self.blueprint.clone().supplied(&spec, origin, weights, &self.folder);
        blueprint.check_memory("model", &spec, self.demand(0).0, 0)?;
        write_atomically(&self.folder.scratch, &self.folder.first_model(), |out| {
            std::io::copy(&mut File::open(file)?, out)
        })?;

        let run = &mut self.recorder.run;
        (run.spec, run.total_steps) = (spec, blueprint.schedule.total_steps());
        run.choices.extend(choices);
        self.recorder.intent.layout = blueprint.model.layout();
        (self.engine, self.pool, self.crew) = equip(
            &self.recorder.run,
            self.handle.incarnation(),
            &mut blueprint,
            &mut Past::default(),
            self.now,
        );
        self.blueprint = blueprint;
        Ok(self.roster.keys().try_for_each(|worker| self.engine.coordinator.enrol(*worker))?)
    }
}
