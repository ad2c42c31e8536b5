//! The forward and backward passes on a CPU over some shards of a batch, in buffers that are allocated once.
//!
//! A training step calls, in this order: `batch.start`, `load`, `forward_layer` for each layer,
//! `compute_loss`, and then, for each layer from the last, `gradient` for each piece and `backward_layer`.
//! Taking one layer at a time lets a worker compute while other layers' weights and gradients cross the
//! network.

use std::ops::Range;

use aligned_vec::{AVec, avec};
use ndarray::{ArrayView2, ArrayViewMut1, ArrayViewMut2, aview_mut1, aview1};
use shoal_kernels::{
    BLOCK_VALUES, Convolution, Dense, Dropout, GradientBlocks, KernelThreads, ParameterBlocks, add,
    cross_entropy, squared_error,
};
use shoal_protocol::{ShardRange, Summation};

use crate::{BatchState, Layer, Network};

/// A network's activations and their gradients, for one task at a time.
pub struct CpuWorkspace {
    network: Network,
    pub batch: BatchState,
    /// Each layer's input: (rows, the layer's inputs).
    inputs: Vec<AVec<f32>>,
    /// The gradient at the current layer's output: (rows, the layer's outputs). Between the forward pass and
    /// the loss, it holds the network's output.
    grad_output: AVec<f32>,
    /// The gradient at the current layer's input: (rows, the layer's inputs). The two swap after each layer.
    grad_input: AVec<f32>,
    /// Where each shard of the current piece ends, counted in rows from the piece's start: (shards).
    segment_ends: Vec<usize>,
    /// For each convolution, which pixel of its pooling window each output came from: (rows, the layer's
    /// outputs).
    pool_indices: Vec<Vec<u8>>,
    /// A convolution's packed gradient at each level of the tree of shards: (levels, packed length).
    subtotals: Vec<AVec<f32>>,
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
        let levels = summation.shards.next_power_of_two().ilog2() as usize + 1;
        Self {
            batch: BatchState::new(summation, rows),
            inputs: network.layers.iter().map(|layer| avec![0.0; rows * layer.inputs()]).collect(),
            grad_output: avec![0.0; rows * network.widest_output()],
            grad_input: avec![0.0; rows * network.widest_output()],
            segment_ends: Vec::with_capacity(summation.shards as usize),
            pool_indices: convolutions(&network)
                .map(|layer| vec![0; rows * layer.output().values()])
                .collect(),
            subtotals: vec![avec![0.0; packed_len]; levels],
            threads: KernelThreads::single(scratch_len(&network, rows)),
            network,
        }
    }

    /// Estimates a worker's memory. That is what `new` would allocate, and eight vectors as long as the
    /// parameters for weights and gradients in transit, the compressor's residual and local updates.
    pub fn worker_bytes(network: &Network, rows: usize, threads: u32) -> u64 {
        let row = network.layers.iter().map(Layer::inputs).sum::<usize>() + 2 * network.widest_output() + 3;
        let pool_indices: usize = convolutions(network).map(|layer| layer.output().values()).sum();
        let values = rows * row + 8 * network.parameters() + threads as usize * scratch_len(network, rows);
        (4 * values + rows * pool_indices) as u64
    }

    /// Calls `fill` to write the features, (rows, features), and the targets, (rows), of the started batch.
    pub fn load(&mut self, fill: impl FnOnce(ArrayViewMut2<f32>, ArrayViewMut1<f32>)) {
        let rows = self.loaded_rows();
        let features = view_rows_mut(&mut self.inputs[0], &rows, self.network.features());
        fill(features, aview_mut1(&mut self.batch.targets));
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
        let layer = self.network.layers[index];
        let rows = self.loaded_rows();
        let dropout = self.dropout_after(index);
        let (input, later_inputs) = self.inputs[index..].split_first_mut().expect("each layer has an input");
        let is_hidden = !later_inputs.is_empty();
        let input = view_rows(input, &rows, layer.inputs());
        let output = later_inputs.first_mut().unwrap_or(&mut self.grad_output);
        let mut output = view_rows_mut(output, &rows, layer.outputs());
        match layer.convolution() {
            Some(convolution) => {
                let pool_indices = view_rows_mut(&mut self.pool_indices[index], &rows, layer.outputs());
                convolution.forward(parameters, input, output.view_mut(), pool_indices, &mut self.threads);
            }
            None => layer.dense().forward(parameters, input, is_hidden, output.view_mut(), &mut self.threads),
        }
        if let Some(dropout) = dropout {
            dropout.apply(self.batch.dropout_seeds(), output);
        }
    }

    /// Scores the loaded rows, and replaces the network's output with the gradient of each row's weighted
    /// loss.
    pub fn compute_loss(&mut self) {
        let rows = self.loaded_rows();
        let batch = &mut self.batch;
        let mut outputs = view_rows_mut(&mut self.grad_output, &rows, self.network.outputs());
        match self.network.classes {
            0 => squared_error(outputs.view_mut(), aview1(&batch.targets), &mut batch.scores),
            _ => cross_entropy(outputs.view_mut(), aview1(&batch.targets), &mut batch.scores),
        }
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
            Some(convolution) => {
                let mut subtotals = std::mem::take(&mut self.subtotals);
                let (total, deeper) = subtotals.split_first_mut().expect("each level has a subtotal");
                let total = &mut total[..convolution.packed_len()];
                self.convolution_gradient(index, convolution, piece, total, deeper);
                convolution.unpack_gradient(total, gradient);
                self.subtotals = subtotals;
            }
            None => self.dense_gradient(index, piece, gradient),
        }
    }

    fn dense_gradient(&mut self, index: usize, piece: ShardRange, gradient: GradientBlocks) {
        let layer = self.network.layers[index];
        let rows = self.batch.rows(piece);
        // This is a dense layer's only sum over rows, so only here do the shards' boundaries matter.
        let first_end = if self.batch.summation.along_tree { piece.start + 1 } else { piece.end };
        self.segment_ends.clear();
        for end in first_end..=piece.end {
            self.segment_ends.push(self.batch.rows(ShardRange::new(piece.start, end)).len());
        }
        let input = view_rows(&self.inputs[index], &rows, layer.inputs());
        let grad_output = view_rows(&self.grad_output, &rows, layer.outputs());
        layer.dense().gradient(input, grad_output, &self.segment_ends, gradient, &mut self.threads);
    }

    /// Writes a piece's packed gradient to `sum`. A shard's images are added in their order, and the shards
    /// along the tree.
    fn convolution_gradient(
        &mut self,
        index: usize,
        layer: Convolution,
        piece: ShardRange,
        sum: &mut [f32],
        subtotals: &mut [AVec<f32>],
    ) {
        if self.batch.summation.along_tree && piece.len() > 1 {
            let (left, right) = piece.halves();
            let (right_sum, deeper) = subtotals.split_first_mut().expect("each level has a subtotal");
            let right_sum = &mut right_sum[..sum.len()];
            self.convolution_gradient(index, layer, left, sum, deeper);
            self.convolution_gradient(index, layer, right, right_sum, deeper);
            add(sum, right_sum);
            return;
        }
        let rows = self.batch.rows(piece);
        let input = view_rows(&self.inputs[index], &rows, layer.image.values());
        let grad_output = view_rows(&self.grad_output, &rows, layer.output().values());
        let pool_indices = view_rows(&self.pool_indices[index], &rows, layer.output().values());
        layer.gradient(input, grad_output, pool_indices, sum, &mut self.threads);
    }

    /// Carries the gradient from a layer's output to the previous layer's output. The first layer has nothing
    /// to do.
    pub fn backward_layer(&mut self, index: usize, parameters: ParameterBlocks) {
        let Some(previous) = index.checked_sub(1) else { return };
        let layer = self.network.layers[index];
        let rows = self.loaded_rows();
        let dropout = self.dropout_after(previous);
        // A dropped unit is zero in the input, so the ReLU's mask stops its gradient too.
        let input = view_rows(&self.inputs[index], &rows, layer.inputs());
        let grad_output = view_rows(&self.grad_output, &rows, layer.outputs());
        let mut grad_input = view_rows_mut(&mut self.grad_input, &rows, layer.inputs());
        let threads = &mut self.threads;
        match layer.convolution() {
            Some(convolution) => {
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
            None => layer.dense().backward(parameters, grad_output, input, grad_input.view_mut(), threads),
        }
        if let Some(Dropout { scale, .. }) = dropout {
            grad_input.map_inplace(|gradient| *gradient *= scale);
        }
        std::mem::swap(&mut self.grad_output, &mut self.grad_input);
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
