//! What the worker's loop needs of a model, and what it offers one.

use shoal_buffers::ToTrainerFrame;
use shoal_model::{BatchState, GradientBlocks, Network};
use shoal_protocol::{BLOCK_VALUES, BlockLayout, Pass, RoundId, RoundPlan, Step, Summation, Task};

use crate::{Error, ProtocolViolation, TaskCancelled, TaskQueue, TaskResult, data::RunData};

pub trait GradientSource {
    /// Computes a task. In training, it pushes each layer's gradient as soon as that is finished.
    fn compute(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<TaskResult, ComputeError>;

    /// Only a source that has offered to take fused steps gets such orders.
    fn follow_order(&mut self, _order: ToTrainerFrame, _tasks: &TaskQueue) -> Result<(), Error> {
        Err(ProtocolViolation::FusedOrder.into())
    }
}

/// A model and its data, before they are put on a device.
pub struct LoadedModel {
    pub network: Network,
    pub class_weights: Vec<f32>,
    pub data: RunData,
    /// The number of rows in the largest batch, whether of training or of validation.
    pub max_rows: usize,
}

/// Where a source reads its weights and writes its gradient. `TaskQueue` explains the two methods.
pub trait TensorExchange {
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, TaskCancelled>;
    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, GradientBlocks));
}

#[derive(Debug)]
pub enum ComputeError {
    Cancelled,
    /// The source can compute nothing more.
    Fatal(Error),
}

impl From<TaskCancelled> for ComputeError {
    fn from(_: TaskCancelled) -> Self {
        Self::Cancelled
    }
}

impl TensorExchange for TaskQueue {
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, TaskCancelled> {
        TaskQueue::weights(self, layer)
    }

    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, GradientBlocks)) {
        TaskQueue::push(self, layer, fill);
    }
}

/// An exchange that involves no server: it reads flat weights, and writes the flat gradient of one piece.
pub(super) struct InMemoryExchange<'a> {
    pub layout: &'a BlockLayout,
    pub weights: &'a [f32],
    pub gradient: &'a mut [f32],
}

impl TensorExchange for InMemoryExchange<'_> {
    fn weights(&mut self, layer: usize) -> Result<Vec<&[f32]>, TaskCancelled> {
        Ok(self.weights[self.layout.values_of(layer)].chunks(BLOCK_VALUES).collect())
    }

    fn push(&mut self, layer: usize, fill: &mut dyn FnMut(usize, GradientBlocks)) {
        let mut blocks: Vec<_> =
            self.gradient[self.layout.values_of(layer)].chunks_mut(BLOCK_VALUES).collect();
        fill(0, &mut blocks);
    }
}

/// Returns the plan of the run's first batch, for a source to warm up on.
pub fn warm_up_plan(summation: Summation, rows: u32) -> RoundPlan {
    let pass = Pass::Train { epoch: 0 };
    RoundPlan { round_id: RoundId::default(), version: Step(0), pass, offset: 0, rows, summation, lr: 0.0 }
}

/// Returns the result of the task that one of Shoal's own models has just computed.
pub(super) fn batch_result(batch: &BatchState) -> TaskResult {
    let is_validation = batch.training.is_none();
    TaskResult {
        losses: batch.piece_scores().collect(),
        outcomes: if is_validation { batch.outcomes().collect() } else { Vec::new() },
        rows: batch.targets.len() as u64,
        passes: 1,
    }
}
