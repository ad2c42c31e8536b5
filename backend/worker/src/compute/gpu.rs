//! One of Shoal's own models on a GPU.

use shoal_gpu::GpuWorkspace;
use shoal_protocol::{BLOCK_VALUES, Pass, Task};

use super::source::{ComputeError, GradientSource, TensorExchange, batch_result};
use crate::{TaskResult, data::RunData};

pub struct GpuSource {
    pub data: RunData,
    pub workspace: GpuWorkspace,
}

impl GradientSource for GpuSource {
    fn compute(&mut self, task: Task, exchange: &mut dyn TensorExchange) -> Result<TaskResult, ComputeError> {
        let workspace = &mut self.workspace;
        let (table, row) = self.data.start_batch(task, &mut workspace.batch);
        let rows = (0..task.rows()).map(row);
        // In the GPU's copy of the data, the validation rows follow the training rows.
        let cache_offset = if task.plan.pass == Pass::Validate { self.data.training.rows() } else { 0 };
        workspace.load(table, cache_offset, rows);
        table.check_intact().map_err(|error| ComputeError::Fatal(error.into()))?;

        for layer in 0..workspace.layers() {
            workspace.forward_layer(layer, &exchange.weights(layer)?);
        }
        let pieces = workspace.batch.pieces().count();
        // The GPU returns each layer's gradients as one vector, with one piece after another.
        let push_layer = |layer, gradients: &[f32]| {
            let values = gradients.len() / pieces;
            exchange.push(layer, &mut |index, blocks| {
                let gradient = gradients[index * values..][..values].chunks(BLOCK_VALUES);
                blocks.iter_mut().zip(gradient).for_each(|(block, gradient)| block.copy_from_slice(gradient));
            });
        };
        workspace.loss_and_backward(push_layer).map_err(|error| ComputeError::Fatal(error.into()))?;
        Ok(batch_result(&workspace.batch))
    }
}
