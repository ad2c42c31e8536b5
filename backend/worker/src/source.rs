//! What the worker loop needs of a model, and what it offers one.

use shoal_protocol::{Outcome, Score, Task};

pub trait GradientSource {
    /// In training, overwrites the exchange's gradients, and pushes each layer as soon as it is finished.
    fn compute(&mut self, task: Task, exchange: &mut dyn Exchange) -> Result<Computed, Interrupted>;
}

pub trait Exchange {
    /// The flat weights, once this layer and those before it have arrived.
    fn weights(&mut self, layer: usize) -> Result<&[f32], Interrupted>;
    /// The weights that have arrived, and a flat gradient for each piece of the task's shards.
    fn buffers(&mut self) -> (&[f32], &mut [Vec<f32>]);
    fn push(&mut self, layer: usize);
}

/// The task is void, or the worker is to end.
#[derive(Debug)]
pub struct Interrupted;

pub struct Computed {
    /// One for each piece.
    pub scores: Vec<Score>,
    /// In validation, one for each row.
    pub outcomes: Vec<Outcome>,
    pub rows: u64,
    /// How many times the model was run.
    pub passes: u64,
}

/// Weights that are all at hand, and gradients that go nowhere.
pub struct Private<'a> {
    pub weights: &'a [f32],
    pub gradients: &'a mut [Vec<f32>],
}

impl Exchange for Private<'_> {
    fn weights(&mut self, _: usize) -> Result<&[f32], Interrupted> {
        Ok(self.weights)
    }

    fn buffers(&mut self) -> (&[f32], &mut [Vec<f32>]) {
        (self.weights, self.gradients)
    }

    fn push(&mut self, _: usize) {}
}
