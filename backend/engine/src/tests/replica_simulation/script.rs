//! A script whose whole state is one weight, and what a plain loop on one machine makes of it.

use fastrand::Rng;
use shoal_coordinator::{CoordinatorConfig, Schedule};
use shoal_param_server::SliceConfig;
use shoal_protocol::{
    PassKind, PassShape, Point, RunLength, ShardRange, StateIndex, Step, Summation, TensorInfo,
};

use crate::{EngineConfig, tests::toy_job::ToyJob};

pub const FIRST_WEIGHT: f32 = 1.0;

#[derive(Clone, Copy)]
pub struct Script {
    pub config: CoordinatorConfig,
    pub passes: u32,
    /// The step in which the script leaves its loop, which may be before the run's length says so.
    pub last_step: Step,
    /// The script validates in every step that is a multiple of this.
    pub validate_every: u64,
}

impl Script {
    pub fn random(rng: &mut Rng) -> Self {
        let plain = ToyJob::plain(0).config;
        let steps = rng.u64(20..40);
        let config = CoordinatorConfig {
            schedule: Schedule { max_steps: Some(Step(steps)), ..plain.schedule },
            summation: Summation { shards: rng.u32(1..9), along_tree: true },
            min_workers: rng.u32(0..3),
            max_workers: rng.u32(3..7),
            load_balancing: rng.u8(..4) == 0,
            follows_script: true,
            ..plain
        };
        Self {
            config,
            passes: rng.u32(1..=2),
            last_step: Step(steps - rng.u64(0..2)),
            validate_every: rng.u64(3..50),
        }
    }

    pub fn engine_config(&self, is_reproducible: bool) -> EngineConfig {
        let slices = SliceConfig { is_for_replicas: true, ..ToyJob::plain(0).slices };
        EngineConfig { coordinator: self.config, slices, remote_servers: 0, is_reproducible }
    }

    pub fn length(&self) -> RunLength {
        RunLength { epochs: self.config.schedule.epochs, max_steps: self.config.schedule.max_steps }
    }

    pub fn breaks_in(&self, step: Step) -> bool {
        step == self.last_step && Some(step) != self.config.schedule.max_steps
    }

    pub fn shape(&self) -> PassShape {
        PassShape { kind: PassKind::Train, rows: 8, values: 1, layout: String::new() }
    }

    /// Returns the sum over a node of the tree. Any other order of adding the shards changes its bits.
    pub fn gradient(&self, point: Point, shards: ShardRange, weight: f32) -> f32 {
        if shards.len() > 1 {
            let (left, right) = shards.halves();
            return self.gradient(point, left, weight) + self.gradient(point, right, weight);
        }
        let key = (point.step.0 * 31 + u64::from(point.passes) * 17 + u64::from(shards.start) * 7919) % 997;
        (key as f32 - 498.0) / 3.0 + weight / 7.0
    }

    pub fn updated(weight: f32, gradient: f32) -> f32 {
        weight - gradient / 1000.0
    }

    /// Returns the weight after each step, from step 0.
    pub fn reference_run(&self) -> Vec<f32> {
        let mut weights = vec![FIRST_WEIGHT];
        for step in (1..=self.last_step.0).map(Step) {
            let pass = |weight, passes| {
                Self::updated(
                    weight,
                    self.gradient(Point { step, passes }, self.config.summation.root(), weight),
                )
            };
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
