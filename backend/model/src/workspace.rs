//! The forward and backward passes over some shards of a batch, in buffers that are allocated once.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use shoal_dataset::mix;
use shoal_kernels::{Finish, RowScore, Scratch, Team, add, cross_entropy, matmul, squared_error};
use shoal_protocol::{Outcome, Score, ShardRange, Summation};

use crate::{Network, convolution::Convolution, network::Layer};

/// A batch that is trained on, and not only judged.
#[derive(Clone, Copy)]
pub struct Training {
    /// With a row's place in the epoch, this decides what the dropout drops, whoever computes the row.
    pub key: u64,
    /// The place of the batch's first row.
    pub offset: u64,
}

pub struct Workspace {
    network: Network,
    summation: Summation,
    /// The batch's rows, and the shards of it that are loaded.
    batch: usize,
    shards: ShardRange,
    /// Each layer's input: (rows, inputs).
    inputs: Vec<Vec<f32>>,
    targets: Vec<f32>,
    scores: Vec<RowScore>,
    /// The gradient at the current layer's output, (rows, outputs), and at its input, (rows, inputs).
    delta: Vec<f32>,
    next_delta: Vec<f32>,
    segment_ends: Vec<usize>,
    /// The first layers'.
    convolutions: Vec<Convolution>,
    /// A convolution's gradient for each level of the tree of shards.
    subtotals: Vec<Vec<f32>>,
    /// Of the loaded batch.
    pub training: Option<Training>,
    /// By class, in training. Empty for all alike.
    pub class_weights: Vec<f32>,
    pub team: Team,
}

pub(crate) fn matrix(values: &[f32], rows: Range<usize>, width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((rows.len(), width), &values[rows.start * width..rows.end * width])
        .expect("cut to that shape")
}

pub(crate) fn matrix_mut(values: &mut [f32], rows: usize, width: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((rows, width), &mut values[..rows * width]).expect("cut to that shape")
}

fn widest_output(network: &Network) -> usize {
    network.layers.iter().map(Layer::outputs).fold(0, usize::max)
}

/// The longest inner dimension of any product.
fn depth(network: &Network, rows: usize) -> usize {
    let depth = |layer: &Layer| {
        (layer.fan_in + 1).max(layer.units).max(layer.image.map_or(rows, |image| image.pixels()))
    };
    network.layers.iter().map(depth).fold(0, usize::max)
}

impl Workspace {
    /// For batches of up to `rows` rows, in up to `summation.shards` shards.
    pub fn new(network: Network, summation: Summation, rows: usize) -> Self {
        let kernels =
            network.layers.iter().filter(|layer| layer.image.is_some()).map(|layer| layer.range().len());
        Self {
            summation,
            batch: 0,
            shards: ShardRange::new(0, 0),
            inputs: network.layers.iter().map(|layer| vec![0.0; rows * layer.inputs()]).collect(),
            targets: vec![0.0; rows],
            scores: vec![RowScore::default(); rows],
            delta: vec![0.0; rows * widest_output(&network)],
            next_delta: vec![0.0; rows * widest_output(&network)],
            segment_ends: Vec::with_capacity(summation.shards as usize),
            convolutions: network.layers.iter().map_while(|layer| Convolution::new(*layer, rows)).collect(),
            subtotals: vec![
                vec![0.0; kernels.fold(0, usize::max)];
                summation.shards.next_power_of_two().ilog2() as usize
            ],
            training: None,
            class_weights: Vec::new(),
            team: Team::alone(depth(&network, rows)),
            network,
        }
    }

    /// What `new` would allocate, and eight vectors: weights and gradients on their way, a residual, local updates.
    pub fn worker_bytes(network: &Network, rows: usize, threads: u32) -> u64 {
        let row = network.layers.iter().map(Layer::inputs).sum::<usize>() + 2 * widest_output(network) + 3;
        let convolutions: usize = network.layers.iter().map(|layer| Convolution::size(layer, rows)).sum();
        4 * (rows * row + convolutions + 8 * network.parameters()) as u64
            + u64::from(threads) * Scratch::bytes(depth(network, rows) as u64)
    }

    /// Starts on `shards` of a batch of `batch` rows. `fill` is given their places in the batch, and
    /// writes their features, (rows, features), and their targets.
    pub fn load(
        &mut self,
        summation: Summation,
        batch: usize,
        shards: ShardRange,
        fill: impl FnOnce(Range<usize>, &mut [f32], &mut [f32]),
    ) {
        (self.summation, self.batch, self.shards) = (summation, batch, shards);
        let rows = self.summation.rows(batch, shards);
        let count = rows.len();
        fill(rows, &mut self.inputs[0][..count * self.network.features()], &mut self.targets[..count]);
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

    /// Gives the last layer's output, (rows, outputs).
    pub fn forward(&mut self, flat: &[f32]) -> &[f32] {
        (0..self.layers()).for_each(|index| self.forward_through(index, flat));
        &self.delta[..self.rows(self.shards).len() * self.network.outputs()]
    }

    /// Reads only this layer's part of `flat`.
    pub fn forward_through(&mut self, index: usize, flat: &[f32]) {
        let (layer, rows) = (self.network.layers[index], self.rows(self.shards).len());
        let (input, later) = self.inputs[index..].split_first_mut().expect("each layer has an input");
        if let Some(convolution) = self.convolutions.get_mut(index) {
            return convolution.forward(flat, &input[..rows * layer.inputs()], &mut later[0], &mut self.team);
        }
        let bias = &flat[layer.bias_range()];
        let (output, finish) = match later.first_mut() {
            Some(next) => (next, Finish::BiasRelu(bias)),
            None => (&mut self.delta, Finish::Bias(bias)),
        };
        let (input, output) = (matrix(input, 0..rows, layer.fan_in), matrix_mut(output, rows, layer.units));
        matmul(input, layer.weights(flat), &[layer.fan_in], finish, output, &mut self.team);
        if let Some((Training { key, offset }, scale)) = self.training.zip(self.dropout_after(index)) {
            let places = self.summation.rows(self.batch, self.shards).map(|row| offset + row as u64);
            for (place, units) in places.zip(self.inputs[index + 1].chunks_exact_mut(layer.units)) {
                let mut rng = fastrand::Rng::with_seed(mix(mix(key ^ index as u64) ^ place));
                units
                    .iter_mut()
                    .for_each(|unit| *unit *= if rng.f32() < self.network.dropout { 0.0 } else { scale });
            }
        }
    }

    /// What the units that it keeps are multiplied by, if dropout follows this layer.
    fn dropout_after(&self, index: usize) -> Option<f32> {
        let is_hidden = (self.convolutions.len()..self.layers() - 1).contains(&index);
        (self.training.is_some() && is_hidden && self.network.dropout > 0.0)
            .then(|| (1.0 - self.network.dropout).recip())
    }

    /// After the last layer, appends each piece's score.
    pub fn judge(&mut self, scores: &mut Vec<Score>) {
        let (rows, width) = (self.rows(self.shards).len(), self.network.outputs());
        let (outputs, targets) = (&mut self.delta[..rows * width], &self.targets[..rows]);
        match self.network.classes {
            0 => squared_error(outputs, targets, &mut self.scores[..rows]),
            classes => cross_entropy(outputs, classes, targets, &mut self.scores[..rows]),
        }
        for row in 0..rows {
            if let Some(weight) = self.weight(row) {
                self.delta[row * width..][..width].iter_mut().for_each(|slope| *slope *= weight);
            }
        }
        scores.extend(self.summation.pieces(self.shards).map(|piece| self.score(piece)));
    }

    fn weight(&self, row: usize) -> Option<f32> {
        self.training.and(self.class_weights.get(self.targets[row] as usize)).copied()
    }

    /// After `judge`, one for each loaded row.
    pub fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        self.rows(self.shards).map(|row| [self.targets[row], self.scores[row].answer])
    }

    fn score(&self, piece: ShardRange) -> Score {
        let mut sum = Score::default();
        if self.summation.along_tree && piece.len() > 1 {
            let (left, right) = piece.halves();
            sum = self.score(left);
            sum += self.score(right);
        } else {
            for row in self.rows(piece) {
                let weight = self.weight(row).map_or(1.0, f64::from);
                sum += Score { loss: weight * f64::from(self.scores[row].loss), weight };
            }
        }
        sum
    }

    /// After `judge`, overwrites `gradients` with each piece's sum over its rows.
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
        let mut subtotals = std::mem::take(&mut self.subtotals);
        for (piece, gradient) in self.summation.pieces(self.shards).zip(gradients) {
            match self.network.layers[index] {
                layer @ Layer { image: Some(_), .. } => {
                    self.convolution_gradient(index, piece, &mut gradient[layer.range()], &mut subtotals)
                }
                _ => self.dense_gradient(index, piece, gradient),
            }
        }
        self.subtotals = subtotals;
    }

    fn dense_gradient(&mut self, index: usize, piece: ShardRange, gradient: &mut [f32]) {
        let (layer, rows) = (self.network.layers[index], self.rows(piece));
        // Only this sum runs over rows, so only here does a shard's edge matter.
        self.segment_ends.clear();
        for end in if self.summation.along_tree { piece.start + 1 } else { piece.end }..=piece.end {
            self.segment_ends.push(self.rows(ShardRange::new(piece.start, end)).len());
        }
        let input = matrix(&self.inputs[index], rows.clone(), layer.fan_in).reversed_axes();
        let ones =
            ArrayView2::from_shape((1, rows.len()).strides((0, 0)), &[1.0]).expect("one value, repeated");
        let delta = matrix(&self.delta, rows, layer.units);
        for (left, range) in [(input, layer.weight_range()), (ones, layer.bias_range())] {
            let sums = matrix_mut(&mut gradient[range], left.nrows(), layer.units);
            matmul(left, delta, &self.segment_ends, Finish::Nothing, sums, &mut self.team);
        }
    }

    /// A shard's images are added in their order, and the shards along the tree.
    fn convolution_gradient(
        &mut self,
        index: usize,
        piece: ShardRange,
        sum: &mut [f32],
        subtotals: &mut [Vec<f32>],
    ) {
        if self.summation.along_tree && piece.len() > 1 {
            let ((left, right), (other, deeper)) =
                (piece.halves(), subtotals.split_first_mut().expect("one for each level"));
            self.convolution_gradient(index, left, sum, deeper);
            self.convolution_gradient(index, right, &mut other[..sum.len()], deeper);
            return add(sum, &other[..sum.len()]);
        }
        sum.fill(0.0);
        for row in self.rows(piece) {
            self.convolutions[index].add_gradient(row, &self.inputs[index], &self.delta, sum, &mut self.team);
        }
    }

    /// Carries the gradient from a layer's output to the output of the layer before.
    fn propagate(&mut self, index: usize, flat: &[f32]) {
        let (layer, rows, dropout) =
            (self.network.layers[index], self.rows(self.shards).len(), self.dropout_after(index - 1));
        let before = &mut self.next_delta[..rows * layer.inputs()];
        match self.convolutions.get_mut(index) {
            Some(convolution) => convolution.propagate(flat, &self.delta, before, &mut self.team),
            None => matmul(
                matrix(&self.delta, 0..rows, layer.units),
                layer.weights(flat).reversed_axes(),
                &[layer.units],
                // A unit that was dropped is zero, and so is masked too.
                Finish::ReluMask(&self.inputs[index]),
                matrix_mut(before, rows, layer.fan_in),
                &mut self.team,
            ),
        }
        if let Some(scale) = dropout {
            before.iter_mut().for_each(|slope| *slope *= scale);
        }
        std::mem::swap(&mut self.delta, &mut self.next_delta);
    }
}
