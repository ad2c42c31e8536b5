//! What the shaders are told of a fused step, and what they report. `step.wgsl` has the same structs.

use bytemuck::{Pod, Zeroable};
use shoal_dataset::RowOrder;
use shoal_kernels::OptimizerStep;
use shoal_model::{DropoutPosition, optimizer_step};
use shoal_protocol::{OptimizerSpec, Step, Summation};

/// One fused step, which takes a whole batch.
#[derive(Clone, Copy)]
pub struct GpuStep {
    /// The version of the weights that it makes.
    pub step: Step,
    pub lr: f64,
    pub order: RowOrder,
    pub position: DropoutPosition,
    pub rows: usize,
    pub summation: Summation,
}

impl GpuStep {
    /// Returns the indices of its rows in the training set.
    pub fn sources(&self) -> impl Iterator<Item = u64> + Clone + use<> {
        let Self { order, position, rows, .. } = *self;
        (0..rows as u64).map(move |row| order.row(position.epoch_offset + row))
    }
}

/// An f64 that is not negative, in the form of `double.wgsl`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Double {
    low: u32,
    high: u32,
    exponent: i32,
}

impl Double {
    /// `value` must be positive and normal.
    pub fn new(value: f64) -> Self {
        let significand = (value.to_bits() << 11 | 1 << 63) >> 1;
        let exponent = (value.to_bits() >> 52) as i32 - 1023 - 62;
        Self { low: significand as u32, high: (significand >> 32) as u32, exponent }
    }

    pub fn value(self) -> f64 {
        (u64::from(self.high) << 32 | u64::from(self.low)) as f64 * 2f64.powi(self.exponent)
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct StepSettings {
    /// These describe the epoch's `RowOrder`, and the batch's place in it.
    order_keys: [u64; 6],
    dropout_key: u64,
    epoch_rows: u32,
    half_bits: u32,
    epoch_offset: u32,
    rows: u32,
    shards: u32,
    /// These are the batch's total weight, and the settings of clipping.
    divisor: Double,
    max_norm: Double,
    norm_epsilon: Double,
    /// The factor that turns the gradient's sum into its mean. Clipping lowers it.
    scale: f32,
    /// This is 0 for SGD, 1 for SGD with Nesterov's momentum, and 2 for Adam.
    rule: u32,
    step_size: f32,
    weight_decay: f32,
    /// The share of SGD's velocity, or of Adam's second moment, that carries over.
    momentum: f32,
    /// The share of the gradient that enters SGD's velocity, or Adam's first moment.
    gradient_share: f32,
    /// Only Adam has the rest.
    square_share: f32,
    root_correction: f32,
    epsilon: f32,
    decay_factor: f32,
}

impl StepSettings {
    pub fn new(step: &GpuStep, optimizer: &OptimizerSpec, divisor: f64) -> Self {
        let batch = Self {
            order_keys: step.order.keys,
            dropout_key: step.position.dropout_key,
            epoch_rows: step.order.rows as u32,
            half_bits: step.order.half_bits,
            epoch_offset: step.position.epoch_offset as u32,
            rows: step.rows as u32,
            shards: if step.summation.along_tree { step.summation.shards } else { 1 },
            divisor: Double::new(divisor),
            max_norm: optimizer.clip_norm.map(Double::new).unwrap_or_default(),
            norm_epsilon: Double::new(OptimizerSpec::NORM_EPSILON),
            scale: 1.0 / divisor as f32,
            ..Self::default()
        };
        match optimizer_step(optimizer.rule, step.step, step.lr) {
            OptimizerStep::Sgd(sgd) => Self {
                rule: sgd.nesterov.into(),
                step_size: sgd.lr,
                weight_decay: sgd.weight_decay,
                momentum: sgd.momentum,
                gradient_share: sgd.one_minus_dampening,
                ..batch
            },
            OptimizerStep::Adam(adam) => Self {
                rule: 2,
                step_size: adam.step_size,
                weight_decay: adam.weight_decay,
                momentum: adam.beta2,
                gradient_share: adam.one_minus_betas[0],
                square_share: adam.one_minus_betas[1],
                root_correction: adam.bias_correction2_rsqrt,
                epsilon: adam.eps,
                decay_factor: adam.decay_factor,
                ..batch
            },
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StepResult {
    /// This is 1 if the loss, or any value of the update, was not finite.
    pub has_failed: u32,
    /// The sum of the rows' weighted losses.
    pub loss: Double,
}

/// Returns the number of 4-byte values in `count` of `T`.
pub const fn values_in<T>(count: usize) -> usize {
    count * size_of::<T>() / 4
}
