//! Fused steps, in which the weights and the optimizer's state stay on the GPU, and only the losses come back.
//!
//! The GPU shuffles the rows, sums the losses, clips the gradient and updates the weights, each with the bits that the
//! host would give. So a run can change between fused and sharded steps at any time.

mod settings;

pub use settings::{Double, GpuStep};
use settings::{StepResult, StepSettings, values_in};
use shoal_model::{Optimizer, ParameterBlocks};
use shoal_protocol::{BLOCK_VALUES, LossSum, MAX_BURST_STEPS, OptimizerSpec, RoundPlan};
use wgpu::Buffer;

use crate::{
    Error, Gpu, GpuWorkspace, RowSource,
    gradient::GradientTarget,
    readback::Readback,
    rows::{BatchRows, RowBuffers},
    shaders::{Shader, ShaderParams},
};

/// The GPU works on one submission while the host records the next.
const STEPS_PER_SUBMISSION: usize = 16;
/// A thread adds at most this many losses in one dispatch, since Mesa's software driver ends longer loops.
const LOSS_ROWS_AT_ONCE: usize = 1 << 14;

/// One layer's state.
struct LayerState {
    values: usize,
    /// The weights, which are the workspace's own buffer, and then the optimizer's vectors.
    vectors: Vec<Buffer>,
    /// The same vectors, as they were before the latest burst.
    backup: Vec<Buffer>,
    /// Clipping needs the whole gradient before any update. Without it, no gradient is stored.
    gradient: Option<Buffer>,
}

/// The buffers that fused steps need beside a `GpuWorkspace`. Every method must be given that same workspace.
pub struct GpuTrainer {
    optimizer: OptimizerSpec,
    layers: Vec<LayerState>,
    /// Each step has room for this many rows and shards.
    max_rows: usize,
    max_shards: usize,
    /// These two have one submission's steps.
    rows: RowBuffers,
    shard_losses: Buffer,
    /// These two have one burst's steps.
    settings: Buffer,
    results: Buffer,
    readback: Readback,
    class_weights: Buffer,
    squared_norms: Buffer,
}

impl GpuTrainer {
    /// Call this before the workspace's first task, once it has its class weights. If it fails, the workspace can still
    /// compute tasks.
    pub fn new(
        workspace: &mut GpuWorkspace,
        optimizer: OptimizerSpec,
        max_rows: usize,
    ) -> Result<Self, Error> {
        let GpuWorkspace { gpu, batch, buffers, .. } = &*workspace;
        let moments = Optimizer::state_vectors(&optimizer.rule);
        let max_shards = batch.summation.shards as usize;
        let shard_losses = values_in::<Double>(STEPS_PER_SUBMISSION * max_shards);
        let settings = values_in::<StepSettings>(MAX_BURST_STEPS);
        let results = values_in::<StepResult>(MAX_BURST_STEPS);
        let squared_norms = values_in::<Double>(buffers.network.layout().blocks());
        let state =
            (2 * moments + 1 + usize::from(optimizer.clip_norm.is_some())) * buffers.network.parameters();
        let rows = RowBuffers::VALUES_PER_ROW * STEPS_PER_SUBMISSION * max_rows;
        let bytes = 4 * (state + rows + shard_losses + settings + 2 * results + squared_norms) as u64;
        workspace.check_room(bytes)?;

        let layers = buffers.layers.iter().map(|layer| {
            let values = layer.layer.range().len();
            let allocate =
                |count| (0..count).map(|_| gpu.storage_buffer(values)).collect::<Result<Vec<_>, _>>();
            Ok(LayerState {
                values,
                vectors: [vec![layer.parameters.clone()], allocate(moments)?].concat(),
                backup: allocate(1 + moments)?,
                gradient: optimizer.clip_norm.map(|_| gpu.storage_buffer(values)).transpose()?,
            })
        });
        let trainer = Self {
            optimizer,
            layers: layers.collect::<Result<_, Error>>()?,
            max_rows,
            max_shards,
            rows: RowBuffers::new(gpu, STEPS_PER_SUBMISSION * max_rows)?,
            shard_losses: gpu.storage_buffer(shard_losses)?,
            settings: gpu.storage_buffer(settings)?,
            results: gpu.storage_buffer(results)?,
            readback: Readback::new(gpu, results)?,
            class_weights: gpu.storage_buffer(batch.class_weights.len())?,
            squared_norms: gpu.storage_buffer(squared_norms)?,
        };
        gpu.write(&trainer.class_weights, 0, &[&batch.class_weights]);
        workspace.bytes += bytes;
        Ok(trainer)
    }

    /// Returns the number of vectors in the state. Vector 0 is the weights, and the optimizer's follow it.
    pub fn vectors(&self) -> usize {
        self.layers[0].vectors.len()
    }

    pub fn has_room_for(&self, plan: &RoundPlan) -> bool {
        plan.rows as usize <= self.max_rows
            && (1..=self.max_shards).contains(&(plan.summation.shards as usize))
    }

    /// Overwrites one layer's part of a vector.
    pub fn write(&self, workspace: &GpuWorkspace, layer: usize, vector: usize, values: ParameterBlocks) {
        workspace.gpu.write(&self.layers[layer].vectors[vector], 0, values);
    }

    /// Passes one layer's part of a vector to `read`.
    pub fn read<T>(
        &self,
        workspace: &mut GpuWorkspace,
        layer: usize,
        vector: usize,
        read: impl FnOnce(&[f32]) -> T,
    ) -> Result<T, Error> {
        let LayerState { values, vectors, .. } = &self.layers[layer];
        workspace.readbacks[0].read(&mut workspace.gpu, &vectors[vector], *values, read)
    }

    /// Takes up to `MAX_BURST_STEPS` steps on the training set, and returns their losses. If one is not finite, it
    /// returns those before it, and the state is that after them.
    pub fn take_steps(
        &mut self,
        workspace: &mut GpuWorkspace,
        set: &dyn RowSource,
        steps: &[GpuStep],
    ) -> Result<Vec<LossSum>, Error> {
        self.for_each_vector(|vector, backup, values| workspace.gpu.commands.copy(vector, backup, 0, values));
        let losses = self.run(workspace, set, steps)?;
        if losses.len() < steps.len() {
            self.for_each_vector(|vector, backup, values| {
                workspace.gpu.commands.copy(backup, vector, 0, values)
            });
            if self.run(workspace, set, &steps[..losses.len()])? != losses {
                return Err(Error::WrongAnswers("the same steps gave other losses when they were repeated"));
            }
        }
        Ok(losses)
    }

    fn for_each_vector(&self, mut act: impl FnMut(&Buffer, &Buffer, usize)) {
        for LayerState { values, vectors, backup, .. } in &self.layers {
            vectors.iter().zip(backup).for_each(|(vector, backup)| act(vector, backup, *values));
        }
    }

    /// Takes all the steps, and returns the losses up to the first that failed.
    fn run(
        &mut self,
        workspace: &mut GpuWorkspace,
        set: &dyn RowSource,
        steps: &[GpuStep],
    ) -> Result<Vec<LossSum>, Error> {
        workspace.gpu.commands.clear(&self.results);
        let mut totals = Vec::with_capacity(steps.len());
        for group in steps.chunks(STEPS_PER_SUBMISSION) {
            let first = totals.len();
            if first > 0 {
                workspace.gpu.submit();
            }
            totals.extend(group.iter().map(|step| total_weight(workspace, set, step)));
            let settings = group.iter().zip(&totals[first..]);
            let settings: Vec<_> = settings
                .map(|(step, total)| StepSettings::new(step, &self.optimizer, total.divisor()))
                .collect();
            workspace.gpu.write(&self.settings, values_in::<StepSettings>(first), &[&settings]);

            self.describe_rows(workspace, first, group.len());
            for (slot, step) in group.iter().enumerate() {
                let rows = BatchRows { buffers: &self.rows, first: slot * self.max_rows, count: step.rows };
                load_batch(workspace, set, step, rows);
                self.queue_step(workspace, first + slot, rows);
            }
            self.sum_losses(&mut workspace.gpu, first, group);
        }
        let values = values_in::<StepResult>(steps.len());
        self.readback.read(&mut workspace.gpu, &self.results, values, |results: &[StepResult]| {
            let finite = results.iter().take_while(|result| result.has_failed == 0);
            finite.zip(totals).map(|(result, total)| LossSum { loss: result.loss.value(), ..total }).collect()
        })
    }

    /// Has the GPU work out the metadata of these steps' rows, if it has the data.
    fn describe_rows(&self, workspace: &mut GpuWorkspace, first: usize, steps: usize) {
        let Some(cache) = &workspace.cache else { return };
        let params = ShaderParams {
            k: workspace.batch.class_weights.len() as u32,
            step: first as u32,
            ..ShaderParams::sized(steps, self.max_rows)
        };
        let inputs = [Some(&cache.labels), Some(&self.class_weights), Some(&self.settings)];
        workspace.gpu.commands.dispatch(Shader::DescribeRows, params, &inputs, &[Some(&self.rows.metadata)]);
    }

    /// Queues the passes and the update of the loaded batch, which is at the index `step` in its burst.
    fn queue_step(&self, workspace: &mut GpuWorkspace, step: usize, rows: BatchRows) {
        let GpuWorkspace { gpu, batch, buffers, .. } = workspace;
        (0..self.layers.len()).for_each(|index| buffers.forward(gpu, index, batch, rows));
        buffers.compute_loss(gpu, rows);
        for (index, layer) in self.layers.iter().enumerate().rev() {
            buffers.backward(gpu, index, batch);
            let target = layer.gradient.as_ref().map_or(self.update(layer, step), GradientTarget::Store);
            buffers.gradient(gpu, index, batch, batch.shards, target);
        }
        if self.optimizer.clip_norm.is_some() {
            self.clip_and_update(gpu, step);
        }
    }

    fn update<'a>(&'a self, layer: &'a LayerState, step: usize) -> GradientTarget<'a> {
        let (parameters, moments) = layer.vectors.split_first().expect("the weights are the first vector");
        GradientTarget::Update { step, steps: &self.settings, results: &self.results, parameters, moments }
    }

    fn clip_and_update(&self, gpu: &mut Gpu, step: usize) {
        let outputs = [Some(&self.squared_norms), Some(&self.settings)];
        let mut blocks = 0;
        for layer in &self.layers {
            let params = ShaderParams { offset: blocks as u32, ..ShaderParams::sized(layer.values, 1) };
            gpu.commands.dispatch(Shader::BlockNorms, params, &[layer.gradient.as_ref()], &outputs);
            blocks += layer.values.div_ceil(BLOCK_VALUES);
        }
        let params = ShaderParams { step: step as u32, ..ShaderParams::sized(blocks, 1) };
        gpu.commands.dispatch(Shader::Clip, params, &[], &outputs);
        for layer in &self.layers {
            let gradient = layer.gradient.as_ref().expect("with clipping, every gradient is stored");
            self.update(layer, step).deliver(gpu, layer.values, gradient, None);
        }
    }

    fn sum_losses(&self, gpu: &mut Gpu, first: usize, steps: &[GpuStep]) {
        let params = ShaderParams {
            k: self.max_rows as u32,
            chunk_rows: LOSS_ROWS_AT_ONCE as u32,
            step: first as u32,
            ..ShaderParams::sized(steps.len(), self.max_shards)
        };
        let inputs = [Some(&self.rows.metadata), Some(&self.rows.scores), Some(&self.settings)];
        let outputs = [Some(&self.shard_losses), Some(&self.results)];
        for first_row in (0..self.max_rows as u32).step_by(LOSS_ROWS_AT_ONCE) {
            gpu.commands.dispatch(
                Shader::AddRowLosses,
                ShaderParams { first_row, ..params },
                &inputs,
                &outputs,
            );
        }
        gpu.commands.dispatch(Shader::AddShardLosses, params, &inputs, &outputs);
    }
}

fn start_batch(workspace: &mut GpuWorkspace, step: &GpuStep) {
    workspace.batch.training = Some(step.position);
    workspace.batch.start(step.summation, step.rows, step.summation.root());
}

/// Returns the sum of the class weights of a step's rows, with no loss.
fn total_weight(workspace: &mut GpuWorkspace, set: &dyn RowSource, step: &GpuStep) -> LossSum {
    if workspace.batch.class_weights.is_empty() {
        return LossSum { loss: 0.0, weight: step.rows as f64 };
    }
    start_batch(workspace, step);
    let batch = &mut workspace.batch;
    batch.targets.iter_mut().zip(step.sources()).for_each(|(target, row)| *target = set.target(row));
    LossSum { loss: 0.0, ..batch.piece_scores().next().expect("a whole batch is one piece") }
}

fn load_batch(workspace: &mut GpuWorkspace, set: &dyn RowSource, step: &GpuStep, rows: BatchRows) {
    start_batch(workspace, step);
    if let Some(cache) = &workspace.cache {
        return cache.gather(&mut workspace.gpu, rows, &workspace.buffers.layers[0].input);
    }
    // An upload takes effect before all commands that are not submitted yet, and those still read the previous batch.
    workspace.gpu.submit();
    workspace.upload_features(set, step.sources());
    rows.upload_metadata(&workspace.gpu, &workspace.batch, 0..);
}
