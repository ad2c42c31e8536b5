//! One of Shoal's own models on the CPU.

use shoal_model::CpuWorkspace;
use shoal_protocol::{Pass, Task};

use super::source::{ComputeError, GradientSource, TensorExchange, batch_result};
use crate::{TaskResult, data::RunData};

pub struct CpuSource {
    pub data: RunData,
    pub workspace: CpuWorkspace,
}

impl GradientSource for CpuSource {
    fn compute(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<TaskResult, ComputeError> {
        let workspace = &mut self.workspace;
        self.data.load_batch(task, workspace).map_err(ComputeError::Fatal)?;

        for layer in 0..workspace.layers() {
            workspace.forward_layer(layer, &exchange.weights(layer)?);
        }
        workspace.compute_loss();
        if task.plan.pass != Pass::Validate {
            for layer in (0..workspace.layers()).rev() {
                exchange.push(layer, &mut |index, blocks| {
                    let piece = workspace
                        .batch
                        .pieces()
                        .nth(index)
                        .expect("the index is of one of the task's pieces");
                    workspace.gradient(layer, piece, blocks);
                });
                workspace.backward_layer(layer, &exchange.weights(layer)?);
            }
        }
        Ok(batch_result(&workspace.batch))
    }
}
