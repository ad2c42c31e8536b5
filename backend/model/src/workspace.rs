//! The forward and backward passes over some shards of a batch, in buffers that are allocated once.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use shoal_kernels::{Finish, RowScore, Scratch, Team, cross_entropy, matmul};
use shoal_protocol::{Score, ShardRange, Summation};

use crate::Network;

pub struct Workspace {
    network: Network,
    summation: Summation,
    /// The batch's rows, and the shards of it that are loaded.
    batch: usize,
    shards: ShardRange,
    /// Each layer's input: (rows, inputs).
    inputs: Vec<Vec<f32>>,
    labels: Vec<u32>,
    scores: Vec<RowScore>,
    /// The gradient at the current layer's output, (rows, outputs), and at its input, (rows, inputs).
    delta: Vec<f32>,
    next_delta: Vec<f32>,
    segment_ends: Vec<usize>,
    pub team: Team,
}

fn matrix(values: &[f32], rows: Range<usize>, width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((rows.len(), width), &values[rows.start * width..rows.end * width])
        .expect("cut to that shape")
}

fn matrix_mut(values: &mut [f32], rows: usize, width: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((rows, width), &mut values[..rows * width]).expect("cut to that shape")
}

fn widest_output(network: &Network) -> usize {
    network.layers.iter().map(|layer| layer.outputs).fold(0, usize::max)
}

fn depth(network: &Network, rows: usize) -> usize {
    widest_output(network).max(network.features()).max(rows)
}

impl Workspace {
    /// For batches of up to `rows` rows, in up to `summation.shards` shards.
    pub fn new(network: Network, summation: Summation, rows: usize) -> Self {
        Self {
            summation,
            batch: 0,
            shards: ShardRange::new(0, 0),
            inputs: network.layers.iter().map(|layer| vec![0.0; rows * layer.inputs]).collect(),
            labels: vec![0; rows],
            scores: vec![RowScore::default(); rows],
            delta: vec![0.0; rows * widest_output(&network)],
            next_delta: vec![0.0; rows * widest_output(&network)],
            segment_ends: Vec::with_capacity(summation.shards as usize),
            team: Team::alone(depth(&network, rows)),
            network,
        }
    }

    /// What `new` would allocate, and eight vectors: weights and gradients on their way, a residual, local updates.
    pub fn worker_bytes(network: &Network, rows: usize, threads: u32) -> u64 {
        let row =
            network.layers.iter().map(|layer| layer.inputs).sum::<usize>() + 2 * widest_output(network) + 3;
        4 * (rows * row + 8 * network.parameters()) as u64
            + u64::from(threads) * Scratch::bytes(depth(network, rows) as u64)
    }

    /// Starts on `shards` of a batch of `batch` rows. `fill` is given their places in the batch, and
    /// writes their features, (rows, features), and their labels.
    pub fn load(
        &mut self,
        summation: Summation,
        batch: usize,
        shards: ShardRange,
        fill: impl FnOnce(Range<usize>, &mut [f32], &mut [u32]),
    ) {
        (self.summation, self.batch, self.shards) = (summation, batch, shards);
        let rows = self.summation.rows(batch, shards);
        let count = rows.len();
        fill(rows, &mut self.inputs[0][..count * self.network.features()], &mut self.labels[..count]);
    }

    /// Where the rows of `range` are in the buffers.
    fn rows(&self, range: ShardRange) -> Range<usize> {
        let first = self.summation.rows(self.batch, self.shards).start;
        let rows = self.summation.rows(self.batch, range);
        rows.start - first..rows.end - first
    }

    pub fn layers(&self) -> usize {
        self.network.layers.len()
    }

    /// Runs the forward pass, and appends each piece's score.
    pub fn forward(&mut self, flat: &[f32], scores: &mut Vec<Score>) {
        (0..self.layers()).for_each(|index| self.forward_through(index, flat));
        self.judge(scores);
    }

    /// Reads only this layer's part of `flat`.
    pub fn forward_through(&mut self, index: usize, flat: &[f32]) {
        let (layer, rows) = (self.network.layers[index], self.rows(self.shards).len());
        let (input, later) = self.inputs[index..].split_first_mut().expect("each layer has an input");
        let bias = &flat[layer.bias_range()];
        let (output, finish) = match later.first_mut() {
            Some(next) => (next, Finish::BiasRelu(bias)),
            None => (&mut self.delta, Finish::Bias(bias)),
        };
        let (input, output) = (matrix(input, 0..rows, layer.inputs), matrix_mut(output, rows, layer.outputs));
        matmul(input, layer.weights(flat), &[layer.inputs], finish, output, &mut self.team);
    }

    /// After the last layer, appends each piece's score.
    pub fn judge(&mut self, scores: &mut Vec<Score>) {
        let rows = self.rows(self.shards).len();
        let classes = self.network.classes();
        cross_entropy(
            &mut self.delta[..rows * classes],
            classes,
            &self.labels[..rows],
            &mut self.scores[..rows],
        );
        scores.extend(self.summation.pieces(self.shards).map(|piece| self.score(piece)));
    }

    fn score(&self, piece: ShardRange) -> Score {
        let mut sum = Score::default();
        if self.summation.along_tree && piece.len() > 1 {
            let (left, right) = piece.halves();
            sum = self.score(left);
            sum += self.score(right);
        } else {
            for row in &self.scores[self.rows(piece)] {
                sum += Score { loss: row.loss.into(), correct: row.correct.into() };
            }
        }
        sum
    }

    /// After `forward`, overwrites `gradients` with each piece's sum over its rows.
    pub fn backward(&mut self, flat: &[f32], gradients: &mut [Vec<f32>]) {
        (0..self.layers()).rev().for_each(|index| self.backward_through(index, flat, gradients));
    }

    /// Finishes this layer's part of each piece's gradient. The layer after it must be finished.
    pub fn backward_through(&mut self, index: usize, flat: &[f32], gradients: &mut [Vec<f32>]) {
        assert_eq!(
            gradients.len(),
            self.summation.pieces(self.shards).count(),
            "one gradient for each piece"
        );
        if index + 1 < self.layers() {
            self.propagate(index + 1, flat);
        }
        for (piece, gradient) in self.summation.pieces(self.shards).zip(gradients) {
            self.layer_gradient(index, piece, gradient);
        }
    }

    fn layer_gradient(&mut self, index: usize, piece: ShardRange, gradient: &mut [f32]) {
        let (layer, rows) = (self.network.layers[index], self.rows(piece));
        // Only this sum runs over rows, so only here does a shard's edge matter.
        self.segment_ends.clear();
        for end in if self.summation.along_tree { piece.start + 1 } else { piece.end }..=piece.end {
            self.segment_ends.push(self.rows(ShardRange::new(piece.start, end)).len());
        }
        let input = matrix(&self.inputs[index], rows.clone(), layer.inputs).reversed_axes();
        let ones =
            ArrayView2::from_shape((1, rows.len()).strides((0, 0)), &[1.0]).expect("one value, repeated");
        let delta = matrix(&self.delta, rows, layer.outputs);
        for (left, range) in [(input, layer.weight_range()), (ones, layer.bias_range())] {
            let sums = matrix_mut(&mut gradient[range], left.nrows(), layer.outputs);
            matmul(left, delta, &self.segment_ends, Finish::Nothing, sums, &mut self.team);
        }
    }

    /// Carries the gradient from a layer's output to the output of the layer before.
    fn propagate(&mut self, index: usize, flat: &[f32]) {
        let (layer, rows) = (self.network.layers[index], self.rows(self.shards).len());
        matmul(
            matrix(&self.delta, 0..rows, layer.outputs),
            layer.weights(flat).reversed_axes(),
            &[layer.outputs],
            Finish::ReluMask(&self.inputs[index]),
            matrix_mut(&mut self.next_delta, rows, layer.inputs),
            &mut self.team,
        );
        std::mem::swap(&mut self.delta, &mut self.next_delta);
    }
}
