//! A training job with two parameters, and what a plain loop on one machine makes of it.

use std::time::{Duration, Instant};

use fastrand::Rng;
use shoal_buffers::{BufferPool, Frame, FromWorkerFrame};
use shoal_coordinator::{CoordinatorConfig, Schedule, Timers};
use shoal_dataset::Target;
use shoal_kernels::{ParameterUpdate, squared_norm};
use shoal_model::{Optimizer, ValidationAccumulator};
use shoal_param_server::SliceConfig;
use shoal_protocol::*;
use shoal_store::Checkpoint;

use crate::{BuiltinEngine, Engine, EngineConfig, ResumePoint};

/// Each parameter is a block of its own.
pub const PARAMETERS: usize = 2;
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const TIMERS: Timers = Timers {
    heartbeat: Duration::from_secs(1),
    eviction: Duration::from_secs(5),
    steal: Duration::from_millis(200),
    answer: Duration::from_secs(20),
    launch: Duration::from_secs(10),
    prepare: Duration::from_secs(10),
    first_step: Duration::from_secs(2),
};
const OPTIMIZER: OptimizerSpec = OptimizerSpec {
    rule: UpdateRule::Sgd(SgdSpec {
        lr: 1e-5,
        momentum: 0.5,
        dampening: 0.0,
        weight_decay: 0.0,
        nesterov: false,
    }),
    clip_norm: None,
    schedule: None,
};

impl Engine {
    /// Returns the saved state of the engine that `ToyJob::start_engine` made.
    pub(crate) fn saved(&self) -> &Checkpoint {
        let Self::Builtin(engine) = self else { panic!("a script's engine has no saved state of its own") };
        engine.saved()
    }
}

/// The loss and the gradient, summed over some rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct PieceSum {
    pub loss: f64,
    pub gradient: [f32; PARAMETERS],
}

impl std::ops::Add for PieceSum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let gradient = std::array::from_fn(|index| self.gradient[index] + other.gradient[index]);
        Self { loss: self.loss + other.loss, gradient }
    }
}

/// The state after one step of the plain loop.
#[derive(Default)]
pub struct ReferenceStep {
    pub weights: [f32; PARAMETERS],
    pub loss: f64,
    pub rows: u64,
    pub epoch: u32,
    pub validation_loss: Option<f64>,
}

#[derive(Clone)]
pub struct ToyJob {
    pub config: CoordinatorConfig,
    pub slices: SliceConfig,
    pub remote_servers: u32,
}

impl ToyJob {
    /// Returns a reproducible job of ten steps on four shards, with no validation.
    pub fn plain(remote_servers: u32) -> Self {
        let schedule = Schedule {
            sync: SyncSpec::Sync,
            rows: 40,
            validation_rows: 0,
            batch_size: 8,
            scaling: ScalingSpec::Fixed,
            epochs: 40,
            validate_every: None,
            patience: None,
            max_steps: Some(Step(10)),
            start: Default::default(),
        };
        let config = CoordinatorConfig {
            incarnation: Incarnation(0),
            schedule,
            summation: Summation { shards: 4, along_tree: true },
            optimizer: OPTIMIZER,
            server_optimizer: OPTIMIZER,
            min_workers: 1,
            max_workers: 4,
            timers: TIMERS,
            load_balancing: false,
            work_stealing: true,
            waits_for_replacements: false,
            follows_script: false,
        };
        let slices = SliceConfig {
            layout: vec![LayerSize { name: String::new(), values: 1 }; PARAMETERS].into(),
            optimizer: OPTIMIZER,
            is_for_replicas: false,
            codec: Codec::None,
            pool: BufferPool::with_capacity(1, 1 << 10),
            helpers: Default::default(),
        };
        Self { config, slices, remote_servers }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let mut job = Self::plain([0, 0, 1, 2, 3][rng.usize(..5)]);
        let sync = match rng.u8(..8) {
            0 => SyncSpec::Async,
            1 => SyncSpec::Bounded { staleness: rng.u32(0..4) },
            2 => SyncSpec::Local { steps: rng.u32(1..4), outer_lr: OPTIMIZER.lr(), outer_momentum: 0.5 },
            _ => SyncSpec::Sync,
        };
        let optimizer = OptimizerSpec { clip_norm: rng.bool().then_some(300.0), ..OPTIMIZER };
        job.slices.optimizer = optimizer;
        job.config = CoordinatorConfig {
            schedule: Schedule {
                start: Default::default(),
                sync,
                rows: rng.u64(10..60),
                validation_rows: if rng.bool() { rng.u64(1..30) } else { 0 },
                batch_size: rng.u32(5..16),
                max_steps: Some(Step(rng.u64(15..40))),
                ..job.config.schedule
            },
            summation: Summation {
                shards: rng.u32(1..12),
                along_tree: sync == SyncSpec::Sync && rng.u8(..5) > 0,
            },
            optimizer,
            server_optimizer: optimizer,
            min_workers: rng.u32(0..3),
            max_workers: rng.u32(2..8),
            load_balancing: sync.staleness().is_none() && rng.u8(..4) == 0,
            ..job.config
        };
        job
    }

    pub fn first_checkpoint() -> Checkpoint {
        let zeros = vec![0.0; PARAMETERS];
        Checkpoint { weights: zeros.clone().into(), optimizer: vec![zeros.into()], ..Checkpoint::default() }
    }

    /// Creates an engine that has its weights, and no servers or workers yet.
    pub fn start_engine(&self, start: ResumePoint, now: Instant) -> Engine {
        let target = Target::Classification { name: String::new(), classes: vec![String::new()] };
        let accumulator =
            ValidationAccumulator::new(target, self.config.schedule.validation_rows, Default::default());
        let config = EngineConfig {
            topology: Topology::Server,
            machine: String::new(),
            coordinator: self.config,
            slices: self.slices.clone(),
            remote_servers: self.remote_servers,
            is_reproducible: self.config.summation.along_tree,
        };
        let checkpoint = start.checkpoint.clone();
        let mut engine = BuiltinEngine::new(config, accumulator, false, start, now);
        engine.supply_weights(checkpoint, now);
        Engine::Builtin(Box::new(engine))
    }

    /// Along the tree, the values are such that any other order of adding them changes the bits. Outside it they are
    /// whole numbers, so that only a missing or repeated row does.
    fn row(&self, pass: Pass, position: u64, weights: &[f32]) -> PieceSum {
        let epoch_key = if let Pass::Train { epoch } = pass { u64::from(epoch) + 1 } else { 0 };
        let value = (1 + (position * 7919 + epoch_key * 104_729) % 997) as f32;
        if self.config.summation.along_tree {
            let gradient = [value / 3.0 + weights[1], 1.0 / value - weights[0]];
            PieceSum { loss: f64::from(value + weights[0]) / 7.0, gradient }
        } else {
            PieceSum { loss: f64::from(value), gradient: [value, -value] }
        }
    }

    fn sum(&self, plan: &RoundPlan, shards: ShardRange, weights: &[f32]) -> PieceSum {
        if plan.summation.along_tree && shards.len() > 1 {
            let middle = shards.start + shards.len().next_power_of_two() / 2;
            let half = |start, end| self.sum(plan, ShardRange::new(start, end), weights);
            return half(shards.start, middle) + half(middle, shards.end);
        }
        let rows = plan.summation.rows(plan.rows as usize, shards);
        rows.fold(PieceSum::default(), |sum, row| {
            sum + self.row(plan.pass, plan.offset + row as u64, weights)
        })
    }

    /// Returns the sum over each piece of a task.
    pub fn compute(&self, Task { plan, shards }: Task, weights: &[f32]) -> Vec<PieceSum> {
        plan.summation.pieces(shards).map(|piece| self.sum(&plan, piece, weights)).collect()
    }

    /// Returns what a worker sends for a task to the server in `slot`: its pushes, and then its answer.
    pub fn result_frames(&self, task: Task, sums: &[PieceSum], slot: usize) -> Vec<FromWorkerFrame> {
        let Task { plan, shards } = task;
        let push = |block: usize| Frame {
            message: FromWorker::Push { round_id: plan.round_id, shards, block },
            tensors: sums.iter().map(|sum| self.slices.pool.copy(&[sum.gradient[block]])).collect(),
        };
        let mut frames = Vec::new();
        if plan.pass != Pass::Validate {
            let blocks = self.slices.layout.slices(self.remote_servers.max(1) as usize).remove(slot);
            frames.extend(blocks.rev().map(push));
        }
        let loss = |(sum, piece): (&PieceSum, ShardRange)| LossSum {
            loss: sum.loss,
            weight: plan.summation.rows(plan.rows as usize, piece).len() as f64,
        };
        let answer = TaskAnswer {
            task,
            losses: sums.iter().zip(plan.summation.pieces(shards)).map(loss).collect(),
            outcomes: vec![[0.0; 4]; task.rows()],
            notes: Vec::new(),
            busy: Duration::from_micros(500),
            stats: WorkerStats::default(),
        };
        frames.push(FromWorker::Answer(answer).into());
        frames
    }

    /// Returns the plan of each round in one pass over `rows` rows.
    fn rounds(&self, pass: Pass, rows: u64) -> impl Iterator<Item = RoundPlan> + use<> {
        let CoordinatorConfig { schedule, summation, .. } = self.config;
        let batches = if pass == Pass::Validate { 1 } else { schedule.sync.batches_per_step() };
        let size = schedule.batch_size * batches;
        (0..rows).step_by(size as usize).map(move |offset| RoundPlan {
            round_id: RoundId::default(),
            version: Step(0),
            pass,
            offset,
            rows: size.min((rows - offset) as u32),
            summation,
            lr: 0.0,
        })
    }

    /// Returns the weights of `step`, and the loss summed over its batch.
    pub fn take_step(
        &self,
        plan: &RoundPlan,
        step: Step,
        old_weights: &[f32],
        optimizer: &mut Optimizer,
    ) -> ([f32; PARAMETERS], f64) {
        let PieceSum { loss, gradient } = self.sum(plan, plan.summation.root(), old_weights);
        let norm = || gradient.chunks(1).map(squared_norm).sum::<f64>().sqrt() / f64::from(plan.rows);
        let scale = self.config.optimizer.clip_factor(norm) as f32 / plan.rows as f32;
        let mut weights = gradient;
        let update = ParameterUpdate { values: &mut weights, addend: None, scale, old_weights };
        assert!(optimizer.apply(step, OPTIMIZER.lr(), update));
        (weights, loss)
    }

    /// Runs the plain loop, and returns the state after each step from 0. It goes on past the job's end, so that the last
    /// epoch is whole.
    pub fn reference_run(&self) -> Vec<ReferenceStep> {
        let Schedule { rows, validation_rows, .. } = self.config.schedule;
        let last_step = self.config.schedule.total_steps().unwrap().0;
        let all_shards = self.config.summation.root();
        let mut optimizer = Optimizer::new(OPTIMIZER.rule, PARAMETERS);
        let mut states = vec![ReferenceStep::default()];
        let plans =
            (0..).flat_map(|epoch| self.rounds(Pass::Train { epoch }, rows).map(move |plan| (epoch, plan)));
        for (step, (epoch, plan)) in (1..=last_step + rows).zip(plans) {
            let old_weights = states[states.len() - 1].weights;
            let (weights, loss) = self.take_step(&plan, Step(step), &old_weights, &mut optimizer);

            let ends_epoch = plan.offset + u64::from(plan.rows) == rows;
            let validates = validation_rows > 0 && (ends_epoch || step == last_step);
            let losses = self
                .rounds(Pass::Validate, validation_rows)
                .map(|plan| self.sum(&plan, all_shards, &weights).loss);
            states.push(ReferenceStep {
                weights,
                loss: loss / f64::from(plan.rows),
                rows: plan.rows.into(),
                epoch,
                validation_loss: validates.then(|| losses.sum::<f64>() / validation_rows as f64),
            });
        }
        states
    }
}
