//! What a server keeps of one block: the weights, their forecast, and the optimizer's state.

use std::{iter, mem, sync::Arc};

use shoal_buffers::{Buffer, BufferPool, SharedValues};
use shoal_kernels::{ParameterUpdate, extrapolate};
use shoal_model::Optimizer;
use shoal_protocol::{Step, UpdateRule};

use crate::reducer::LazySum;

pub struct BlockState {
    /// The buffer is replaced and never written to, so that a slow worker cannot read a half-made update.
    weights: Arc<Buffer>,
    forecast: Arc<Buffer>,
    optimizer: Optimizer,
}

impl BlockState {
    /// Restores a block from what `vectors` returned.
    pub fn new(rule: UpdateRule, mut vectors: Vec<Buffer>) -> Self {
        let weights = Arc::new(vectors.remove(0));
        let optimizer_state = vectors.iter().map(|vector| vector.to_vec()).collect();
        Self { forecast: weights.clone(), weights, optimizer: Optimizer::restore(rule, optimizer_state) }
    }

    pub fn weights(&self) -> &Arc<Buffer> {
        &self.weights
    }

    /// Returns an estimate of the weights to which the gradient of a batch that is dispatched now will be applied.
    /// It differs from `weights` only under `bounded` and `async`, where other gradients are applied first.
    pub fn forecast(&self) -> &Arc<Buffer> {
        &self.forecast
    }

    /// Returns the weights, followed by the optimizer's vectors. No value is copied.
    pub fn vectors(&self) -> Vec<SharedValues> {
        let others = self.optimizer.state().iter().map(|vector| vector.clone() as SharedValues);
        iter::once(self.weights.clone() as SharedValues).chain(others).collect()
    }

    /// Advances the optimizer, and returns the weights of `step` for `replace_weights`. They overwrite the
    /// gradient's buffer, so the old weights are untouched. Returns `None` if they are not
    /// finite.
    pub fn optimize(&mut self, step: Step, lr: f64, gradient: LazySum, scale: f32) -> Option<Buffer> {
        let (mut values, addend) = gradient.into_operands();
        let update = ParameterUpdate {
            values: &mut values,
            addend: addend.as_deref(),
            scale,
            old_weights: &self.weights,
        };
        self.optimizer.apply(step, lr, update).then_some(values)
    }

    /// Installs the next step's weights. The forecast repeats this update `forecast_steps` times, each time scaled by the
    /// optimizer's momentum.
    pub fn replace_weights(&mut self, new_weights: Buffer, forecast_steps: u64, pool: &BufferPool) {
        let previous = mem::replace(&mut self.weights, Arc::new(new_weights));
        self.forecast = self.weights.clone();
        if forecast_steps > 0 {
            let momentum = self.optimizer.momentum();
            let distance: f64 = (1..=forecast_steps as i32).map(|step| momentum.powi(step)).sum();
            let mut forecast = pool.take(previous.len());
            extrapolate(&previous, &self.weights, distance as f32, &mut forecast);
            self.forecast = Arc::new(forecast);
        }
    }
}
