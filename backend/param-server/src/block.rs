//! What a server keeps of each of its blocks: the weights, their forecast, and the optimizer's state.

use std::sync::Arc;

use shoal_kernels::{Update, all_finite, extrapolate};
use shoal_model::Optimizer;
use shoal_protocol::{Step, UpdateRule};
use shoal_wire::{Buffer, Pool};

use crate::sum::Sum;

pub struct Kept {
    /// Never changed, only replaced, so that a straggler cannot read a half-made update.
    pub weights: Arc<Buffer>,
    /// Where the weights will be when a batch that is handed out now comes back, if others land first.
    pub forecast: Arc<Buffer>,
    optimizer: Optimizer,
}

impl Kept {
    /// From the tensors that `state` gave.
    pub fn new(rule: UpdateRule, mut tensors: Vec<Buffer>) -> Self {
        let weights = Arc::new(tensors.remove(0));
        let optimizer = Optimizer::restore(rule, tensors.iter().map(|vector| vector.to_vec()).collect());
        Self { forecast: weights.clone(), weights, optimizer }
    }

    pub fn state(&self, pool: &Pool) -> Vec<Buffer> {
        let vectors = [&self.weights[..]].into_iter().chain(self.optimizer.state().iter().map(Vec::as_slice));
        vectors.map(|vector| pool.copy(vector)).collect()
    }

    /// The weights of `step`, to `adopt`. None if they are not finite, and the optimizer's state is then spoilt.
    pub fn update(&mut self, step: Step, lr: f64, gradient: Sum, scale: f32) -> Option<Buffer> {
        let (mut values, addend) = gradient.halves();
        let update = Update { values: &mut values, addend: addend.as_deref(), scale, old: &self.weights };
        self.optimizer.apply(step, lr, update).then_some(values)
    }

    /// As `update`, but a parameter that no row used keeps its value and its state, as in PyTorch. Workers mark it
    /// with a gradient of -0, which a sum keeps only if every term is that.
    pub fn update_used(&mut self, step: Step, lr: f64, gradient: Sum, scale: f32) -> Option<Buffer> {
        let (gradient, is_unused) = (gradient.settle(), |value: f32| value.to_bits() == (-0f32).to_bits());
        if !gradient.iter().fold(false, |found, value| found | is_unused(*value)) {
            return self.update(step, lr, Sum::Whole(gradient), scale);
        }
        let unused: Vec<usize> = (0..gradient.len()).filter(|at| is_unused(gradient[*at])).collect();
        let before = self.optimizer.state().to_vec();
        let mut new = self.update(step, lr, Sum::Whole(gradient), scale)?;
        let states =
            self.optimizer.state_mut().iter_mut().zip(&before).map(|(now, old)| (&mut now[..], &old[..]));
        for (now, old) in states.chain([(&mut new[..], &self.weights[..])]) {
            unused.iter().for_each(|at| now[*at] = old[*at]);
        }
        Some(new)
    }

    /// Running statistics, whose "gradient" is how far the shards would lower them.
    pub fn average(&self, falls: Sum, scale: f32) -> Option<Buffer> {
        let mut values = falls.settle();
        values.iter_mut().zip(&self.weights[..]).for_each(|(value, old)| *value = old - *value * scale);
        all_finite(&values).then_some(values)
    }

    /// The forecast repeats this update `ahead` times, as far as momentum makes it.
    pub fn adopt(&mut self, new: Buffer, ahead: u64, pool: &Pool) {
        let before = std::mem::replace(&mut self.weights, Arc::new(new));
        self.forecast = self.weights.clone();
        if ahead > 0 {
            let (momentum, mut forecast) = (self.optimizer.momentum(), pool.take(before.len()));
            let reach: f64 = (1..=ahead as i32).map(|step| momentum.powi(step)).sum();
            extrapolate(&before, &self.weights, reach as f32, &mut forecast);
            self.forecast = Arc::new(forecast);
        }
    }
}
