//! The forward and backward passes on a CPU over some shards of a batch, in buffers that are allocated once.
//!
//! A training step calls, in this order: `batch.start`, `load`, `forward_layer` for each layer,
//! `compute_loss`, and then, for each layer from the last, `gradient` for each piece and `backward_layer`.
//! Taking one layer at a time lets a worker compute while other layers' weights and gradients cross the
//! network.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut1, ArrayViewMut2, Axis, aview_mut1, aview1};
use shoal_kernels::{
    BLOCK_VALUES, Convolution, Dense, Dropout, GradientBlocks, GradientOperands, KernelThreads,
    OptimizerStep, PackedLayer, ParameterBlocks, Values, cross_entropy, squared_error,
};
use shoal_protocol::{ShardRange, Summation};

use crate::{
    BatchState, Layer, Network,
    convolution_gradient::{ConvolutionGradient, ConvolutionOperands},
};

/// The vectors as long as the parameters that a worker holds: weights and gradients in transit, the compressor's
/// residual, and local updates.
pub(crate) const WORKER_VECTORS: usize = 8;
/// Loading one feature takes about as long as this many multiply-adds, at the least.
const LOAD_COST: usize = 64;
/// Dropping one unit takes about as long as this many multiply-adds.
const DROPOUT_COST: usize = 16;
/// Scoring one output takes about as long as this many multiply-adds.
const SCORE_COST: usize = 512;

/// A layer's parameters, in either of their layouts. A convolution takes only blocks.
#[derive(Clone, Copy)]
pub(crate) enum LayerWeights<'a> {
    Blocks(ParameterBlocks<'a>),
    Packed(&'a PackedLayer),
}

/// A network's activations and their gradients, for one task at a time.
pub struct CpuWorkspace {
    network: Network,
    pub batch: BatchState,
    /// Each layer's input: (rows, the layer's inputs).
    inputs: Vec<Values>,
    /// The gradient at the current layer's output: (rows, the layer's outputs). Between the forward pass and
    /// the loss, it holds the network's output.
    grad_output: Values,
    /// The gradient at the current layer's input: (rows, the layer's inputs). The two swap after each layer.
    grad_input: Values,
    /// Where each shard of the current piece ends, counted in rows from the piece's start: (shards).
    segment_ends: Vec<usize>,
    /// For each convolution, which pixel of its pooling window each output came from: (rows, the layer's
    /// outputs).
    pool_indices: Vec<Vec<u8>>,
    convolution_gradient: ConvolutionGradient,
    pub threads: KernelThreads,
}

/// Views these rows of a buffer that holds rows of `width` values.
fn view_rows<'a, T>(buffer: &'a [T], rows: &Range<usize>, width: usize) -> ArrayView2<'a, T> {
    ArrayView2::from_shape((rows.len(), width), &buffer[rows.start * width..rows.end * width])
        .expect("the slice has that shape")
}

fn view_rows_mut<'a, T>(buffer: &'a mut [T], rows: &Range<usize>, width: usize) -> ArrayViewMut2<'a, T> {
    ArrayViewMut2::from_shape((rows.len(), width), &mut buffer[rows.start * width..rows.end * width])
        .expect("the slice has that shape")
}

fn convolutions(network: &Network) -> impl Iterator<Item = Convolution> {
    network.layers.iter().map_while(Layer::convolution)
}

/// Returns the values of scratch memory that each thread needs.
fn scratch_len(network: &Network, rows: usize) -> usize {
    convolutions(network).map(Convolution::scratch_len).fold(Dense::scratch_len(rows), usize::max)
}

impl CpuWorkspace {
    /// Allocates for batches of up to `rows` rows, in up to `summation.shards` shards.
    pub fn new(network: Network, summation: Summation, rows: usize) -> Self {
        let packed_len = convolutions(&network).map(Convolution::packed_len).fold(0, usize::max);
        Self {
            batch: BatchState::new(summation, rows),
            inputs: network.layers.iter().map(|layer| Values::zeros(rows * layer.inputs())).collect(),
            grad_output: Values::zeros(rows * network.widest_output()),
            grad_input: Values::zeros(rows * network.widest_output()),
            segment_ends: Vec::with_capacity(summation.shards as usize),
            pool_indices: convolutions(&network)
                .map(|layer| vec![0; rows * layer.output().values()])
                .collect(),
            convolution_gradient: ConvolutionGradient::new(packed_len, summation.shards),
            threads: KernelThreads::single(scratch_len(&network, rows)),
            network,
        }
    }

    /// Estimates a worker's memory. That is what `new` would allocate, and `WORKER_VECTORS`.
    pub fn worker_bytes(network: &Network, rows: usize, threads: u32) -> u64 {
        let row = network.layers.iter().map(Layer::inputs).sum::<usize>() + 2 * network.widest_output() + 3;
        let pool_indices: usize = convolutions(network).map(|layer| layer.output().values()).sum();
        let values = rows * row
            + WORKER_VECTORS * network.parameters()
            + threads as usize * scratch_len(network, rows);
        (4 * values + rows * pool_indices) as u64
    }

    /// Calls `fill` to write the features, (rows, features), and the targets, (rows), of the started batch.
    pub fn load(&mut self, fill: impl FnOnce(ArrayViewMut2<f32>, ArrayViewMut1<f32>)) {
        let rows = self.loaded_rows();
        let features = view_rows_mut(&mut self.inputs[0], &rows, self.network.features());
        fill(features, aview_mut1(&mut self.batch.targets));
    }

    /// Does what `load` does on all threads. Each calls `fill` with some of the started batch's rows.
    pub fn load_in_parts(
        &mut self,
        fill: impl Fn(Range<usize>, ArrayViewMut2<f32>, ArrayViewMut1<f32>) + Sync,
    ) {
        let rows = self.loaded_rows().len();
        let width = self.network.features();
        let part_rows = self.threads.items_per_thread(rows, LOAD_COST * rows * width);
        let parts =
            self.inputs[0].chunks_mut(part_rows * width).zip(self.batch.targets.chunks_mut(part_rows));
        self.threads.run_parts(parts.enumerate(), |(index, (features, targets)), _| {
            let features = view_rows_mut(features, &(0..targets.len()), width);
            fill(index * part_rows..index * part_rows + targets.len(), features, aview_mut1(targets));
        });
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    pub fn layers(&self) -> usize {
        self.network.layers.len()
    }

    /// Runs every layer with the flat buffer of parameters, and returns the network's output:
    /// (rows, outputs).
    pub fn forward(&mut self, flat: &[f32]) -> ArrayView2<'_, f32> {
        for index in 0..self.layers() {
            self.forward_layer(index, &self.blocks(index, flat));
        }
        view_rows(&self.grad_output, &self.loaded_rows(), self.network.outputs())
    }

    /// Runs one layer and its dropout.
    pub fn forward_layer(&mut self, index: usize, parameters: ParameterBlocks) {
        self.forward_with(index, LayerWeights::Blocks(parameters));
    }

    pub(crate) fn forward_with(&mut self, index: usize, weights: LayerWeights) {
        let layer = self.network.layers[index];
        let rows = self.loaded_rows();
        let dropout = self.dropout_after(index);
        let (input, later_inputs) = self.inputs[index..].split_first_mut().expect("each layer has an input");
        let is_hidden = !later_inputs.is_empty();
        let input = view_rows(input, &rows, layer.inputs());
        let output = later_inputs.first_mut().unwrap_or(&mut self.grad_output);
        let mut output = view_rows_mut(output, &rows, layer.outputs());
        let threads = &mut self.threads;
        match (weights, layer.convolution()) {
            (LayerWeights::Blocks(parameters), Some(convolution)) => {
                let pool_indices = view_rows_mut(&mut self.pool_indices[index], &rows, layer.outputs());
                convolution.forward(parameters, input, output.view_mut(), pool_indices, threads);
            }
            (LayerWeights::Blocks(parameters), None) => {
                layer.dense().forward(parameters, input, is_hidden, output.view_mut(), threads)
            }
            (LayerWeights::Packed(packed), _) => packed.forward(input, is_hidden, output.view_mut(), threads),
        }
        if let Some(dropout) = dropout {
            let part_rows = threads.items_per_thread(rows.len(), DROPOUT_COST * output.len());
            threads.run_parts(
                output.axis_chunks_iter_mut(Axis(0), part_rows).enumerate(),
                |(index, part), _| {
                    dropout
                        .apply(self.batch.dropout_seeds().skip(index * part_rows).take(part.nrows()), part);
                },
            );
        }
    }

    /// Scores the loaded rows, and replaces the network's output with the gradient of each row's weighted
    /// loss.
    pub fn compute_loss(&mut self) {
        let rows = self.loaded_rows();
        let batch = &mut self.batch;
        let mut outputs = view_rows_mut(&mut self.grad_output, &rows, self.network.outputs());
        let score = if self.network.classes == 0 { squared_error } else { cross_entropy };
        let part_rows =
            self.threads.items_per_thread(rows.len(), SCORE_COST * rows.len() * self.network.classes);
        let targets_and_scores = batch.targets.chunks(part_rows).zip(batch.scores.chunks_mut(part_rows));
        let parts = outputs.axis_chunks_iter_mut(Axis(0), part_rows).zip(targets_and_scores);
        self.threads
            .run_parts(parts, |(outputs, (targets, scores)), _| score(outputs, aview1(targets), scores));
        for row in rows {
            if let Some(weight) = batch.class_weight(row) {
                outputs.row_mut(row).map_inplace(|gradient| *gradient *= weight);
            }
        }
    }

    /// Runs the whole backward pass after `compute_loss`, and overwrites `gradients`, (pieces, parameters),
    /// with each piece's sum over its rows.
    pub fn backward(&mut self, flat: &[f32], gradients: &mut [Vec<f32>]) {
        for index in (0..self.layers()).rev() {
            let range = self.network.layers[index].range();
            for (piece, gradient) in self.batch.pieces().zip(&mut *gradients) {
                let mut blocks: Vec<_> = gradient[range.clone()].chunks_mut(BLOCK_VALUES).collect();
                self.gradient(index, piece, &mut blocks);
            }
            self.backward_layer(index, &self.blocks(index, flat));
        }
    }

    /// Overwrites `gradient` with one layer's gradient, summed over a piece's rows. The backward pass must
    /// have reached this layer's output.
    pub fn gradient(&mut self, index: usize, piece: ShardRange, gradient: GradientBlocks) {
        match self.network.layers[index].convolution() {
            Some(layer) => {
                let rows = self.loaded_rows();
                let operands = ConvolutionOperands {
                    layer,
                    batch: &self.batch,
                    input: view_rows(&self.inputs[index], &rows, layer.image.values()),
                    grad_output: view_rows(&self.grad_output, &rows, layer.output().values()),
                    pool_indices: view_rows(&self.pool_indices[index], &rows, layer.output().values()),
                };
                self.convolution_gradient.compute(operands, piece, gradient, &mut self.threads);
            }
            None => self.dense_gradient(index, piece, gradient),
        }
    }

    fn dense_gradient(&mut self, index: usize, piece: ShardRange, gradient: GradientBlocks) {
        let layer = self.network.layers[index];
        let rows = self.batch.rows(piece);
        self.find_segment_ends(piece);
        let input = view_rows(&self.inputs[index], &rows, layer.inputs());
        let grad_output = view_rows(&self.grad_output, &rows, layer.outputs());
        layer.dense().gradient(input, grad_output, &self.segment_ends, gradient, &mut self.threads);
    }

    /// The gradient is a dense layer's only sum over rows, so only there do the shards' boundaries matter.
    fn find_segment_ends(&mut self, piece: ShardRange) {
        let first_end = if self.batch.summation.along_tree { piece.start + 1 } else { piece.end };
        self.segment_ends.clear();
        for end in first_end..=piece.end {
            self.segment_ends.push(self.batch.rows(ShardRange::new(piece.start, end)).len());
        }
    }

    /// Carries the gradient back through a dense layer, and then updates that layer as `PackedLayer::learn` does.
    pub(crate) fn backward_and_learn(
        &mut self,
        index: usize,
        packed: &mut PackedLayer,
        panels: &mut [f32],
        step: OptimizerStep,
        scale: f32,
    ) -> bool {
        let layer = self.network.layers[index];
        let rows = self.loaded_rows();
        self.compute_grad_input(index, LayerWeights::Packed(packed));
        self.find_segment_ends(self.batch.shards);
        let operands = GradientOperands {
            input: view_rows(&self.inputs[index], &rows, layer.inputs()),
            grad_output: view_rows(&self.grad_output, &rows, layer.outputs()),
            segment_ends: &self.segment_ends,
        };
        let is_finite = packed.learn(operands, panels, step, scale, &mut self.threads);
        std::mem::swap(&mut self.grad_output, &mut self.grad_input);
        is_finite
    }

    /// Carries the gradient from a layer's output to the previous layer's output. The first layer has nothing
    /// to do.
    pub fn backward_layer(&mut self, index: usize, parameters: ParameterBlocks) {
        self.backward_with(index, LayerWeights::Blocks(parameters));
    }

    pub(crate) fn backward_with(&mut self, index: usize, weights: LayerWeights) {
        self.compute_grad_input(index, weights);
        std::mem::swap(&mut self.grad_output, &mut self.grad_input);
    }

    fn compute_grad_input(&mut self, index: usize, weights: LayerWeights) {
        let Some(previous) = index.checked_sub(1) else { return };
        let layer = self.network.layers[index];
        let rows = self.loaded_rows();
        let dropout = self.dropout_after(previous);
        // A dropped unit is zero in the input, so the ReLU's mask stops its gradient too.
        let input = view_rows(&self.inputs[index], &rows, layer.inputs());
        let grad_output = view_rows(&self.grad_output, &rows, layer.outputs());
        let mut grad_input = view_rows_mut(&mut self.grad_input, &rows, layer.inputs());
        let threads = &mut self.threads;
        match (weights, layer.convolution()) {
            (LayerWeights::Blocks(parameters), Some(convolution)) => {
                let pool_indices = view_rows(&self.pool_indices[index], &rows, layer.outputs());
                convolution.backward(
                    parameters,
                    grad_output,
                    pool_indices,
                    input,
                    grad_input.view_mut(),
                    threads,
                );
            }
            (LayerWeights::Blocks(parameters), None) => {
                layer.dense().backward(parameters, grad_output, input, grad_input.view_mut(), threads)
            }
            (LayerWeights::Packed(packed), _) => {
                packed.backward(grad_output, input, grad_input.view_mut(), threads)
            }
        }
        if let Some(Dropout { scale, .. }) = dropout {
            let part_rows = threads.items_per_thread(rows.len(), DROPOUT_COST * grad_input.len());
            let parts = grad_input.axis_chunks_iter_mut(Axis(0), part_rows);
            threads.run_parts(parts, |mut part, _| part.map_inplace(|gradient| *gradient *= scale));
        }
    }

    fn loaded_rows(&self) -> Range<usize> {
        0..self.batch.targets.len()
    }

    /// Splits one layer's part of the flat buffer into blocks.
    fn blocks<'a>(&self, index: usize, flat: &'a [f32]) -> Vec<&'a [f32]> {
        flat[self.network.layers[index].range()].chunks(BLOCK_VALUES).collect()
    }

    fn dropout_after(&self, index: usize) -> Option<Dropout> {
        if self.batch.training.is_some() { self.network.dropout_after(index) } else { None }
    }
}
