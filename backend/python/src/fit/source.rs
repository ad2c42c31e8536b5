//! A script's model as a source of gradients. The script computes one shard at a time, and this file adds the shards
//! along the tree.

use std::{collections::BTreeMap, sync::Arc};

use pyo3::prelude::*;
use shoal_dataset::{RowOrder, splitmix64};
use shoal_protocol::{BLOCK_VALUES, BlockLayout, LossSum, Pass, RoundPlan, ScriptMetrics, ShardRange, Task};
use shoal_worker::{
    TaskResult,
    compute::{ComputeError, GradientSource, TensorExchange},
};

use super::flat_buffers::{FlatBuffers, Gradient};

/// A sum and its weight, as Python passes them.
type WeightedSum = (f64, f64);

pub struct ScriptSource {
    script: Arc<Py<PyAny>>,
    buffers: FlatBuffers,
    layout: BlockLayout,
    training_rows: u64,
    seed: u64,
}

pub fn format_exception(py: Python, error: &PyErr) -> String {
    let frames = error.traceback(py).and_then(|frames| frames.format().ok());
    format!("{}{error}", frames.unwrap_or_default())
}

impl ScriptSource {
    pub fn new(
        script: Arc<Py<PyAny>>,
        buffers: FlatBuffers,
        layout: BlockLayout,
        training_rows: u64,
        seed: u64,
    ) -> Self {
        Self { script, buffers, layout, training_rows, seed }
    }

    pub fn first_shard_gradient(&mut self, plan: RoundPlan) -> Result<Vec<f32>, ComputeError> {
        let (_, gradient) = self.train_piece(plan, ShardRange::new(0, 1))?;
        Ok(self.buffers.copy_out(gradient))
    }

    /// Calls one of the script's methods on a shard's rows. A shard with no rows gives the default, without a call.
    ///
    /// The seed follows from the rows' position alone, so it is the same on every worker.
    fn call_on_shard<T: Default>(
        &self,
        method: &str,
        plan: RoundPlan,
        shard: u32,
        extract: impl FnOnce(Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T, ComputeError> {
        let in_batch = plan.summation.rows(plan.rows as usize, ShardRange::new(shard, shard + 1));
        if in_batch.is_empty() {
            return Ok(T::default());
        }
        let positions = plan.offset + in_batch.start as u64..plan.offset + in_batch.end as u64;
        let (rows, epoch_key): (Vec<u64>, u64) = match plan.pass {
            Pass::Train { epoch } => {
                let shuffle = RowOrder::new(self.training_rows, self.seed, epoch);
                (positions.clone().map(|position| shuffle.row(position)).collect(), epoch.into())
            }
            Pass::Validate => (positions.clone().collect(), u64::MAX),
        };
        let seed = splitmix64(splitmix64(splitmix64(self.seed) ^ epoch_key) ^ positions.start) >> 1;
        Python::attach(|py| {
            let returned = self.script.bind(py).call_method1(method, (&rows, seed, plan.version.0));
            returned
                .and_then(extract)
                .map_err(|error| ComputeError::Exception { traceback: format_exception(py, &error) })
        })
    }

    /// Returns a piece's loss and gradient. A run that does not need the tree's order gets it all the same.
    fn train_piece(
        &mut self,
        plan: RoundPlan,
        piece: ShardRange,
    ) -> Result<(LossSum, Gradient), ComputeError> {
        if piece.len() > 1 {
            let (left, right) = piece.halves();
            let (mut loss, left_gradient) = self.train_piece(plan, left)?;
            let mut sum = self.buffers.copy_out(left_gradient);
            let (right_loss, right_gradient) = self.train_piece(plan, right)?;
            loss += right_loss;
            self.buffers.add(&mut sum, right_gradient);
            return Ok((loss, Gradient::Copied(sum)));
        }
        let (loss, weight, used) =
            self.call_on_shard("train", plan, piece.start, |returned| returned.extract::<(_, _, Vec<_>)>())?;
        let used = used.into_iter().map(|(start, end)| start..end).collect();
        Ok((LossSum { loss, weight }, Gradient::InScript { used }))
    }

    /// Returns a piece's loss, and appends the metrics of each of its shards to `metrics`.
    fn validate_piece(
        &self,
        plan: RoundPlan,
        piece: ShardRange,
        metrics: &mut Vec<ScriptMetrics>,
    ) -> Result<LossSum, ComputeError> {
        if piece.len() > 1 {
            let (left, right) = piece.halves();
            let mut loss = self.validate_piece(plan, left, metrics)?;
            loss += self.validate_piece(plan, right, metrics)?;
            return Ok(loss);
        }
        let (loss, named) = self.call_on_shard("validate", plan, piece.start, |returned| {
            returned.extract::<(WeightedSum, BTreeMap<String, WeightedSum>)>()
        })?;
        let to_sum = |(loss, weight)| LossSum { loss, weight };
        metrics.push(named.into_iter().map(|(name, sum)| (name, to_sum(sum))).collect());
        Ok(to_sum(loss))
    }

    /// Computes each piece of a task, pushes their gradients, and returns their losses.
    fn train(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<Vec<LossSum>, ComputeError> {
        let mut losses = Vec::new();
        let mut gradients = Vec::new();
        for piece in task.plan.summation.pieces(task.shards) {
            // The next pass overwrites the script's buffer, so only the last piece may stay in it.
            if let Some(previous) = gradients.pop() {
                gradients.push(Gradient::Copied(self.buffers.copy_out(previous)));
            }
            let (loss, gradient) = self.train_piece(task.plan, piece)?;
            losses.push(loss);
            gradients.push(gradient);
        }
        for layer in 0..self.layout.layers() {
            exchange.push(layer, &mut |piece, blocks| {
                let starts = self.layout.values_of(layer).step_by(BLOCK_VALUES);
                for (block, start) in blocks.iter_mut().zip(starts) {
                    self.buffers.read(&gradients[piece], start, block);
                }
            });
        }
        gradients.into_iter().for_each(|gradient| self.buffers.recycle(gradient));
        Ok(losses)
    }
}

impl GradientSource for ScriptSource {
    fn compute(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<TaskResult, ComputeError> {
        for layer in 0..self.layout.layers() {
            let own_blocks = self.buffers.weights()[self.layout.values_of(layer)].chunks_mut(BLOCK_VALUES);
            own_blocks.zip(exchange.weights(layer)?).for_each(|(own, block)| own.copy_from_slice(block));
        }
        let mut metrics = Vec::new();
        let losses = match task.plan.pass {
            Pass::Train { .. } => self.train(task, exchange)?,
            Pass::Validate => {
                let pieces = task.plan.summation.pieces(task.shards);
                pieces
                    .map(|piece| self.validate_piece(task.plan, piece, &mut metrics))
                    .collect::<Result<_, _>>()?
            }
        };
        let rows = task.rows() as u64;
        Ok(TaskResult {
            losses,
            outcomes: Vec::new(),
            metrics,
            rows,
            passes: rows.min(task.shards.len().into()),
        })
    }
}
