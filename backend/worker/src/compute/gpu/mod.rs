//! One of Shoal's own models on a GPU. `trainer.rs` takes the fused steps of a worker that has every shard.

mod trainer;

use bytesize::ByteSize;
use shoal_buffers::ToTrainerFrame;
use shoal_gpu::{Gpu, GpuTrainer, GpuWorkspace, RowSource};
use shoal_protocol::{Adapter, BLOCK_VALUES, Pass, Task, WorkerGpu, WorkerWelcome};
use trainer::ResidentState;

use super::source::{ComputeError, GradientSource, LoadedModel, TensorExchange, batch_result};
use crate::{Error, ProtocolViolation, TaskQueue, TaskResult, data::RunData};

pub struct GpuSource {
    data: RunData,
    workspace: GpuWorkspace,
    /// This is `None` if the worker takes no fused steps.
    resident: Option<ResidentState>,
    pub fingerprint: u32,
}

impl GpuSource {
    /// Tests the adapter, and puts the model on it, with as much else as fits.
    pub fn open(
        adapter: &'static Adapter,
        LoadedModel { network, class_weights, data, max_rows }: LoadedModel,
        welcome: &WorkerWelcome,
        tasks: &TaskQueue,
    ) -> Result<Self, Error> {
        let spec = &welcome.spec;
        let may_fuse = spec.allows_fused_steps();
        let (test, gpu) = shoal_gpu::self_test(Gpu::open(adapter)?, may_fuse.then_some(spec.optimizer))?;
        let mut workspace = GpuWorkspace::new(gpu, network, spec.summation(), max_rows, &spec.parallel.gpu)?;
        workspace.batch.class_weights = class_weights;

        // The state comes before the data, since it is larger than a batch.
        let trainer = if test.has_exact_fused_steps {
            GpuTrainer::new(&mut workspace, spec.optimizer, max_rows).map_err(|error| error.to_string())
        } else {
            Err("the GPU's optimizer does not give the bits of the CPU's".to_owned())
        };
        if may_fuse && let Err(reason) = &trainer {
            tasks.log(format!("takes no fused steps, so the weights cross the bus at each step: {reason}"));
        }
        let tables = [&data.training].into_iter().chain(&data.validation);
        workspace.cache_data(&tables.map(|table| table as &dyn RowSource).collect::<Vec<_>>())?;
        data.training.check_intact()?;
        let data_note =
            if workspace.has_cached_data() { "with the data" } else { "and each batch is sent to it" };
        tasks.log(format!("holds {} on {adapter}, {data_note}", ByteSize(workspace.bytes)));

        let resident = trainer.ok().map(|trainer| ResidentState::new(trainer, welcome.layout.clone()));
        Ok(Self { data, workspace, resident, fingerprint: test.fingerprint })
    }

    pub fn describe(&self) -> WorkerGpu {
        let adapter = self.workspace.gpu.adapter;
        WorkerGpu {
            name: adapter.to_string(),
            uuid: shoal_gpu::uuid(adapter),
            is_software: adapter.software,
            takes_fused_steps: self.resident.is_some(),
        }
    }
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

        let has_weights = self.resident.as_mut().is_some_and(|state| state.keep_if_at(task.plan.version));
        for layer in 0..workspace.layers() {
            if !has_weights {
                workspace.write_weights(layer, &exchange.weights(layer)?);
            }
            workspace.forward_layer(layer);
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

    fn follow_order(&mut self, order: ToTrainerFrame, tasks: &TaskQueue) -> Result<(), Error> {
        let state = self.resident.as_mut().ok_or(ProtocolViolation::FusedOrder)?;
        state.follow_order(order, &mut self.workspace, &self.data, tasks)
    }
}
