//! A script whose whole state is one weight, and whose gradient has a few blocks of one value each, and what
//! a plain loop on one machine makes of it.

use fastrand::Rng;
use shoal_buffers::BufferPool;
use shoal_coordinator::{CoordinatorConfig, Schedule};
use shoal_param_server::SliceConfig;
use shoal_protocol::{
    PassKind, PassShape, Point, RunLength, ShardRange, StateIndex, Step, Summation, TensorInfo, Topology,
};

use crate::{EngineConfig, tests::toy_job::ToyJob};

pub const FIRST_WEIGHT: f32 = 1.0;

#[derive(Clone, Copy)]
pub struct Script {
    pub config: CoordinatorConfig,
    pub topology: Topology,
    pub passes: u32,
    pub blocks: usize,
    /// The step in which the script leaves its loop, which may be before the run's length says so.
    pub last_step: Step,
    /// The script validates in every step that is a multiple of this.
    pub validate_every: u64,
}

impl Script {
    pub fn plain(steps: u64) -> Self {
        let plain = ToyJob::plain(0).config;
        let schedule = Schedule { max_steps: Some(Step(steps)), ..plain.schedule };
        Self {
            config: CoordinatorConfig { schedule, follows_script: true, ..plain },
            topology: Topology::Server,
            passes: 1,
            blocks: 1,
            last_step: Step(steps),
            validate_every: 50,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let steps = rng.u64(20..40);
        let config = CoordinatorConfig {
            summation: Summation { shards: rng.u32(1..9), along_tree: true },
            min_workers: rng.u32(0..3),
            max_workers: rng.u32(3..7),
            load_balancing: rng.u8(..4) == 0,
            ..Self::plain(steps).config
        };
        Self {
            config,
            topology: [Topology::Server, Topology::Auto, Topology::Peers, Topology::Peers][rng.usize(..4)],
            passes: rng.u32(1..=2),
            blocks: rng.usize(1..=4),
            last_step: Step(steps - rng.u64(0..2)),
            validate_every: rng.u64(3..50),
        }
    }

    /// The server is on machine 0.
    pub fn engine_config(&self, is_reproducible: bool) -> EngineConfig {
        let pool = BufferPool::with_capacity(1, 1 << 10);
        let slices = SliceConfig { is_for_replicas: true, pool, ..ToyJob::plain(0).slices };
        let Self { config: coordinator, topology, .. } = *self;
        EngineConfig {
            coordinator,
            slices,
            remote_servers: 0,
            is_reproducible,
            topology,
            machine: "0".to_owned(),
        }
    }

    pub fn length(&self) -> RunLength {
        RunLength { epochs: self.config.schedule.epochs, max_steps: self.config.schedule.max_steps }
    }

    pub fn breaks_in(&self, step: Step) -> bool {
        step == self.last_step && Some(step) != self.config.schedule.max_steps
    }

    pub fn shape(&self) -> PassShape {
        PassShape { kind: PassKind::Train, rows: 8, values: self.blocks, layout: String::new() }
    }

    /// Returns the sum over a node of the tree. Any other order of adding the shards changes its bits.
    pub fn gradient(&self, point: Point, block: usize, shards: ShardRange, weight: f32) -> f32 {
        if shards.len() > 1 {
            let (left, right) = shards.halves();
            return self.gradient(point, block, left, weight) + self.gradient(point, block, right, weight);
        }
        let place = point.step.0 * 31 + u64::from(point.passes) * 17 + block as u64 * 101;
        let key = (place + u64::from(shards.start) * 7919) % 997;
        (key as f32 - 498.0) / 3.0 + weight / 7.0
    }

    pub fn whole_gradient(&self, point: Point, weight: f32) -> Vec<f32> {
        (0..self.blocks)
            .map(|block| self.gradient(point, block, self.config.summation.root(), weight))
            .collect()
    }

    pub fn updated(weight: f32, gradient: &[f32]) -> f32 {
        gradient.iter().fold(weight, |weight, value| weight - value / 1000.0)
    }

    /// Returns the weight after each step, from step 0.
    pub fn reference_run(&self) -> Vec<f32> {
        let mut weights = vec![FIRST_WEIGHT];
        for step in (1..=self.last_step.0).map(Step) {
            let pass =
                |weight, passes| Self::updated(weight, &self.whole_gradient(Point { step, passes }, weight));
            weights.push((0..self.passes).fold(weights[weights.len() - 1], pass));
        }
        weights
    }
}

pub fn describe(weight: f32) -> StateIndex {
    let tensor = TensorInfo {
        name: "weight".to_owned(),
        dtype: "F32".to_owned(),
        shape: Vec::new(),
        bytes: 4,
        hash: weight.to_string(),
        is_weight: true,
    };
    StateIndex { tensors: vec![tensor], ..StateIndex::default() }
}
