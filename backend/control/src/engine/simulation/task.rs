//! The simulated training job, and what a plain loop on one machine makes of it.

use fastrand::Rng;
use shoal_coordinator::Schedule;
use shoal_kernels::{Update, squared_norm};
use shoal_model::Optimizer;
use shoal_protocol::*;

/// Each is a block of its own.
pub const PARAMETERS: usize = 2;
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

pub type Vector = [f32; PARAMETERS];

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub schedule: Schedule,
    pub summation: Summation,
    pub optimizer: OptimizerSpec,
    /// 0 for the embedded one.
    pub servers: u32,
}

/// The state after a step.
pub struct Expected {
    pub weights: Vector,
    pub loss: f64,
    pub rows: u64,
    pub epoch: u32,
    pub validation_loss: Option<f64>,
}

impl Job {
    pub fn draw(rng: &mut Rng) -> Self {
        let sync = match rng.u8(..8) {
            0 => SyncSpec::Async,
            1 => SyncSpec::Bounded { staleness: rng.u32(0..4) },
            2 => SyncSpec::Local { steps: rng.u32(1..4), outer_lr: OPTIMIZER.lr(), outer_momentum: 0.5 },
            _ => SyncSpec::Sync,
        };
        let schedule = Schedule {
            sync,
            rows: rng.u64(10..60),
            validation_rows: if rng.bool() { rng.u64(1..30) } else { 0 },
            batch_size: rng.u32(5..16),
            scaling: ScalingSpec::Fixed,
            epochs: 40,
            validate_every: None,
            patience: None,
            max_steps: Some(Step(rng.u64(15..40))),
        };
        Self {
            schedule,
            optimizer: OptimizerSpec { clip_norm: rng.bool().then_some(300.0), ..OPTIMIZER },
            servers: [0, 0, 1, 2, 3][rng.usize(..5)],
            summation: Summation {
                shards: rng.u32(1..12),
                along_tree: sync == SyncSpec::Sync && rng.u8(..5) > 0,
            },
        }
    }

    /// Along the tree, the values are such that any other order of adding them changes the bits.
    /// Off it they are whole numbers, so that only a missing or repeated row does.
    fn row(&self, pass: Pass, place: u64, weights: &[f32]) -> (f64, Vector) {
        let epoch = if let Pass::Train { epoch } = pass { u64::from(epoch) + 1 } else { 0 };
        let own = (1 + (place * 7919 + epoch * 104_729) % 997) as f32;
        match self.summation.along_tree {
            true => (f64::from(own + weights[0]) / 7.0, [own / 3.0 + weights[1], 1.0 / own - weights[0]]),
            false => (f64::from(own), [own, -own]),
        }
    }

    pub fn piece(&self, plan: &Plan, shards: ShardRange, weights: &[f32]) -> (f64, Vector) {
        let add = |(a, [a0, a1]): (f64, Vector), (b, [b0, b1]): (f64, Vector)| (a + b, [a0 + b0, a1 + b1]);
        if self.summation.along_tree && shards.len() > 1 {
            let middle = shards.start + shards.len().next_power_of_two() / 2;
            let half = |start, end| self.piece(plan, ShardRange::new(start, end), weights);
            return add(half(shards.start, middle), half(middle, shards.end));
        }
        let rows = plan.summation.rows(plan.rows as usize, shards);
        rows.map(|row| self.row(plan.pass, plan.offset + row as u64, weights)).fold((0.0, [0.0; 2]), add)
    }

    /// Each batch of `rows` rows, whole.
    fn batches(&self, pass: Pass, rows: u64) -> impl Iterator<Item = Plan> + use<> {
        let batches = if pass == Pass::Validate { 1 } else { self.schedule.sync.batches_a_step() };
        let (size, stamp, summation) = (self.schedule.batch_size * batches, Stamp::default(), self.summation);
        let batch = move |offset| Plan {
            stamp,
            version: Step(0),
            pass,
            offset,
            rows: size.min((rows - offset) as u32),
            summation,
            lr: 0.0,
        };
        (0..rows).step_by(size as usize).map(batch)
    }

    /// Indexed by step, from 0. It goes on past the end, so that the last epoch is whole.
    pub fn calm_run(&self) -> Vec<Expected> {
        let (Schedule { rows, validation_rows, .. }, total_steps) =
            (self.schedule, self.schedule.total_steps().unwrap());
        let (root, mut optimizer) = (self.summation.root(), Optimizer::new(OPTIMIZER.rule, PARAMETERS));
        let mut states =
            vec![Expected { weights: [0.0; 2], loss: 0.0, rows: 0, epoch: 0, validation_loss: None }];
        let plans =
            (0..).flat_map(|epoch| self.batches(Pass::Train { epoch }, rows).map(move |plan| (epoch, plan)));
        for (step, (epoch, plan)) in (1..=total_steps.0 + rows).zip(plans) {
            let old = states[states.len() - 1].weights;
            let (loss, gradient) = self.piece(&plan, root, &old);
            let clip = self
                .optimizer
                .clip(|| gradient.chunks(1).map(squared_norm).sum::<f64>().sqrt() / f64::from(plan.rows));
            let (mut weights, scale) = (gradient, clip as f32 / plan.rows as f32);
            let update = Update { values: &mut weights, addend: None, scale, old: &old };
            assert!(optimizer.apply(Step(step), OPTIMIZER.lr(), update));

            let validates =
                validation_rows > 0 && (plan.offset + u64::from(plan.rows) == rows || step == total_steps.0);
            let losses =
                self.batches(Pass::Validate, validation_rows).map(|plan| self.piece(&plan, root, &weights).0);
            let validation_loss = validates.then(|| losses.sum::<f64>() / validation_rows as f64);
            states.push(Expected {
                weights,
                loss: loss / f64::from(plan.rows),
                rows: plan.rows.into(),
                epoch,
                validation_loss,
            });
        }
        states
    }
}
