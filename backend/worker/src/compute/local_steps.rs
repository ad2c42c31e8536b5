//! Training in the `local` mode: a worker takes several optimizer steps by itself, and reports how far they moved its
//! weights.

use std::mem;

use shoal_model::{Optimizer, ParameterUpdate, squared_norm};
use shoal_protocol::{BLOCK_VALUES, BlockLayout, LossSum, OptimizerSpec, Pass, RoundPlan, Spec, Step, Task};

use super::source::{ComputeError, GradientSource, InMemoryExchange, TensorExchange};
use crate::{TaskCancelled, TaskResult};

pub struct LocalSteps {
    source: Box<dyn GradientSource>,
    spec: OptimizerSpec,
    batch_size: u32,
    layout: BlockLayout,
    /// The worker's own copy of the weights.
    weights: Vec<f32>,
    /// Each batch's gradient, which the optimizer overwrites with the next weights.
    gradient: Vec<f32>,
    /// The optimizer's state lasts from one round to the next, and is lost with the worker.
    optimizer: Optimizer,
    optimizer_steps: Step,
}

impl LocalSteps {
    pub fn new(source: Box<dyn GradientSource>, spec: &Spec, layout: &BlockLayout) -> Self {
        Self {
            source,
            spec: spec.optimizer,
            batch_size: spec.batch_size,
            layout: layout.clone(),
            weights: vec![0.0; layout.parameters()],
            gradient: vec![0.0; layout.parameters()],
            optimizer: Optimizer::new(spec.optimizer.rule, layout.parameters()),
            optimizer_steps: Step(0),
        }
    }

    /// Splits a task into the worker's shards of each of the round's batches. A short batch may leave it no rows.
    fn batches(&self, Task { plan, shards }: Task) -> impl Iterator<Item = Task> + use<> {
        let batch_size = self.batch_size;
        let batch = move |rows_done: u32| {
            let offset = plan.offset + u64::from(rows_done);
            Task { plan: RoundPlan { offset, rows: batch_size.min(plan.rows - rows_done), ..plan }, shards }
        };
        (0..plan.rows).step_by(batch_size as usize).map(batch).filter(|task| task.rows() > 0)
    }

    fn copy_server_weights(&mut self, exchange: &mut dyn TensorExchange) -> Result<(), TaskCancelled> {
        for layer in 0..self.layout.layers() {
            let own_blocks = self.weights[self.layout.values_of(layer)].chunks_mut(BLOCK_VALUES);
            own_blocks.zip(exchange.weights(layer)?).for_each(|(own, block)| own.copy_from_slice(block));
        }
        Ok(())
    }

    /// Applies `gradient`, which is a sum over rows of this total weight. Returns false if the result is not finite.
    fn optimize(&mut self, lr: f64, total_weight: f64) -> bool {
        self.optimizer_steps = self.optimizer_steps.next();
        let clip = self.spec.clip_factor(|| squared_norm(&self.gradient).sqrt() / total_weight);
        let scale = clip as f32 / total_weight as f32;
        let update =
            ParameterUpdate { values: &mut self.gradient, addend: None, scale, old_weights: &self.weights };
        let is_finite = self.optimizer.apply(self.optimizer_steps, lr, update);
        if is_finite {
            mem::swap(&mut self.weights, &mut self.gradient);
        } else {
            // The server refuses this round, and its second attempt must not start from state that is not finite.
            self.optimizer = Optimizer::new(self.spec.rule, self.weights.len());
            self.optimizer_steps = Step(0);
        }
        is_finite
    }

    /// Pushes the server's weights minus the worker's, in place of a gradient. The difference is multiplied by the rows'
    /// total weight, because the server divides its sum by that.
    fn push_difference(
        &mut self,
        exchange: &mut dyn TensorExchange,
        total_weight: f32,
    ) -> Result<(), TaskCancelled> {
        for layer in 0..self.layout.layers() {
            let difference = &mut self.weights[self.layout.values_of(layer)];
            for (own, servers) in difference.chunks_mut(BLOCK_VALUES).zip(exchange.weights(layer)?) {
                own.iter_mut().zip(servers).for_each(|(own, servers)| *own = (servers - *own) * total_weight);
            }
            exchange.push(layer, &mut |_, blocks| {
                let sources = difference.chunks(BLOCK_VALUES);
                blocks.iter_mut().zip(sources).for_each(|(block, source)| block.copy_from_slice(source));
            });
        }
        Ok(())
    }
}

impl GradientSource for LocalSteps {
    fn compute(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<TaskResult, ComputeError> {
        if task.plan.pass == Pass::Validate {
            return self.source.compute(task, exchange);
        }
        self.copy_server_weights(exchange)?;
        let mut loss = LossSum::default();
        let mut total = TaskResult::default();
        for batch in self.batches(task) {
            let mut own = InMemoryExchange {
                layout: &self.layout,
                weights: &self.weights,
                gradient: &mut self.gradient,
            };
            let result = self.source.compute(batch, &mut own)?;
            result.losses.iter().for_each(|piece| loss += *piece);
            total.rows += result.rows;
            total.passes += result.passes;
            if !self.optimize(task.plan.lr, result.losses.iter().map(|piece| piece.weight).sum()) {
                loss.loss = f64::NAN;
                break;
            }
        }
        self.push_difference(exchange, loss.weight as f32)?;
        Ok(TaskResult { losses: vec![loss], ..total })
    }
}
