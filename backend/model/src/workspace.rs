//! The forward and backward passes over some shards of a batch, in buffers that are allocated once.

use std::ops::Range;

use aligned_vec::{AVec, avec};
use shoal_kernels::{
    Convolution, Dense, Dropout, PAGE, Pages, PagesMut, Team, add, cross_entropy, squared_error,
};
use shoal_protocol::{ShardRange, Summation};

use crate::{Layer, Network, Sheet};

pub struct Workspace {
    network: Network,
    pub sheet: Sheet,
    /// Each layer's input: (rows, inputs).
    inputs: Vec<AVec<f32>>,
    /// The gradient at the current layer's output, (rows, outputs), and at its input, (rows, inputs).
    delta: AVec<f32>,
    next_delta: AVec<f32>,
    segment_ends: Vec<usize>,
    /// For each convolution, which pixel each output came from: (rows, outputs).
    winners: Vec<Vec<u8>>,
    /// A convolution's gradient for each level of the tree of shards.
    subtotals: Vec<AVec<f32>>,
    pub team: Team,
}

/// Where these rows are in a matrix.
fn span(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

fn convolutions(network: &Network) -> impl Iterator<Item = Convolution> {
    network.layers.iter().map_while(Layer::convolution)
}

/// The working memory of each thread.
fn scratch(network: &Network, rows: usize) -> usize {
    convolutions(network).map(Convolution::scratch).fold(Dense::scratch(rows), usize::max)
}

impl Workspace {
    /// For batches of up to `rows` rows, in up to `summation.shards` shards.
    pub fn new(network: Network, summation: Summation, rows: usize) -> Self {
        let sums = convolutions(&network).map(Convolution::sums).fold(0, usize::max);
        Self {
            sheet: Sheet::new(summation, rows),
            inputs: network.layers.iter().map(|layer| avec![0.0; rows * layer.inputs()]).collect(),
            delta: avec![0.0; rows * network.widest_output()],
            next_delta: avec![0.0; rows * network.widest_output()],
            segment_ends: Vec::with_capacity(summation.shards as usize),
            winners: convolutions(&network).map(|layer| vec![0; rows * layer.output().values()]).collect(),
            subtotals: vec![avec![0.0; sums]; summation.shards.next_power_of_two().ilog2() as usize + 1],
            team: Team::alone(scratch(&network, rows)),
            network,
        }
    }

    /// What `new` would allocate, and eight vectors: weights and gradients on their way, a residual, local updates.
    pub fn worker_bytes(network: &Network, rows: usize, threads: u32) -> u64 {
        let row = network.layers.iter().map(Layer::inputs).sum::<usize>() + 2 * network.widest_output() + 3;
        let winners: usize = convolutions(network).map(|layer| layer.output().values()).sum();
        let values = rows * row + 8 * network.parameters() + threads as usize * scratch(network, rows);
        (4 * values + rows * winners) as u64
    }

    /// Once the sheet is started, `fill` writes its rows' features, (rows, features), and their targets.
    pub fn load(&mut self, fill: impl FnOnce(&mut [f32], &mut [f32])) {
        let targets = &mut self.sheet.targets;
        fill(&mut self.inputs[0][..targets.len() * self.network.features()], targets);
    }

    pub fn layers(&self) -> usize {
        self.network.layers.len()
    }

    /// Gives the last layer's output, (rows, outputs).
    pub fn forward(&mut self, flat: &[f32]) -> &[f32] {
        for index in 0..self.layers() {
            self.forward_through(index, &self.pages(index, flat));
        }
        &self.delta[..self.sheet.rows(self.sheet.shards).len() * self.network.outputs()]
    }

    fn pages<'a>(&self, index: usize, flat: &'a [f32]) -> Vec<&'a [f32]> {
        flat[self.network.layers[index].range()].chunks(PAGE).collect()
    }

    /// `parameters` is this layer's blocks.
    pub fn forward_through(&mut self, index: usize, parameters: Pages) {
        let (layer, rows) = (self.network.layers[index], self.sheet.rows(self.sheet.shards));
        let (input, later) = self.inputs[index..].split_first_mut().expect("each layer has an input");
        let (input, outputs) = (&input[span(&rows, layer.inputs())], span(&rows, layer.outputs()));
        let is_hidden = !later.is_empty();
        let output = &mut later.first_mut().unwrap_or(&mut self.delta)[outputs.clone()];
        match layer.convolution() {
            Some(layer) => {
                layer.forward(parameters, input, output, &mut self.winners[index][outputs], &mut self.team)
            }
            None => layer.dense().forward(parameters, input, is_hidden, output, &mut self.team),
        }
        if let Some(dropout) = self.dropout_after(index) {
            let rows = self.inputs[index + 1].chunks_exact_mut(layer.units);
            self.sheet.seeds().zip(rows).for_each(|(seed, units)| dropout.apply(seed, units));
        }
    }

    fn dropout_after(&self, index: usize) -> Option<Dropout> {
        self.sheet.training.and(self.network.dropout_after(index))
    }

    /// After the last layer, scores the sheet's rows.
    pub fn judge(&mut self) {
        let (sheet, width) = (&mut self.sheet, self.network.outputs());
        let outputs = &mut self.delta[..sheet.targets.len() * width];
        match self.network.classes {
            0 => squared_error(outputs, &sheet.targets, &mut sheet.scores),
            classes => cross_entropy(outputs, classes, &sheet.targets, &mut sheet.scores),
        }
        for (row, slopes) in outputs.chunks_exact_mut(width).enumerate() {
            if let Some(weight) = sheet.weight(row) {
                slopes.iter_mut().for_each(|slope| *slope *= weight);
            }
        }
    }

    /// After `judge`, overwrites `gradients` with each piece's sum over its rows.
    pub fn backward(&mut self, flat: &[f32], gradients: &mut [Vec<f32>]) {
        for index in (0..self.layers()).rev() {
            for (piece, gradient) in self.sheet.pieces().zip(&mut *gradients) {
                let mut sums: Vec<_> =
                    gradient[self.network.layers[index].range()].chunks_mut(PAGE).collect();
                self.gradient(index, piece, &mut sums);
            }
            self.backward_through(index, &self.pages(index, flat));
        }
    }

    /// Overwrites this layer's blocks of a piece's gradient. The backward pass must have come to its output.
    pub fn gradient(&mut self, index: usize, piece: ShardRange, sums: PagesMut) {
        let (layer, rows) = (self.network.layers[index], self.sheet.rows(piece));
        if let Some(convolution) = layer.convolution() {
            let mut subtotals = std::mem::take(&mut self.subtotals);
            let (total, deeper) = subtotals.split_first_mut().expect("one for each level");
            self.convolution_gradient(index, convolution, piece, &mut total[..convolution.sums()], deeper);
            convolution.arrange(total, sums);
            return self.subtotals = subtotals;
        }
        // Only this sum runs over rows, so only here does a shard's edge matter.
        self.segment_ends.clear();
        for end in if self.sheet.summation.along_tree { piece.start + 1 } else { piece.end }..=piece.end {
            self.segment_ends.push(self.sheet.rows(ShardRange::new(piece.start, end)).len());
        }
        let (input, delta) =
            (&self.inputs[index][span(&rows, layer.fan_in)], &self.delta[span(&rows, layer.units)]);
        layer.dense().gradient(input, delta, &self.segment_ends, sums, &mut self.team);
    }

    /// A shard's images are added in their order, and the shards along the tree.
    fn convolution_gradient(
        &mut self,
        index: usize,
        layer: Convolution,
        piece: ShardRange,
        sum: &mut [f32],
        subtotals: &mut [AVec<f32>],
    ) {
        if self.sheet.summation.along_tree && piece.len() > 1 {
            let ((left, right), (other, deeper)) =
                (piece.halves(), subtotals.split_first_mut().expect("one for each level"));
            self.convolution_gradient(index, layer, left, sum, deeper);
            self.convolution_gradient(index, layer, right, &mut other[..sum.len()], deeper);
            return add(sum, &other[..sum.len()]);
        }
        let [inputs, outputs] =
            [layer.image, layer.output()].map(|shape| span(&self.sheet.rows(piece), shape.values()));
        let delta = (&self.delta[outputs.clone()], &self.winners[index][outputs]);
        layer.gradient(&self.inputs[index][inputs], delta, sum, &mut self.team);
    }

    /// Carries the gradient from a layer's output to the output of the layer before, if there is one.
    pub fn backward_through(&mut self, index: usize, parameters: Pages) {
        let Some(previous) = index.checked_sub(1) else { return };
        let (layer, rows, dropout) =
            (self.network.layers[index], self.sheet.rows(self.sheet.shards), self.dropout_after(previous));
        let (inputs, outputs) = (span(&rows, layer.inputs()), span(&rows, layer.outputs()));
        // A unit that was dropped is zero, and so is masked like one that the ReLU stopped.
        let (input, before) = (&self.inputs[index][inputs.clone()], &mut self.next_delta[inputs]);
        let (delta, team) = (&self.delta[outputs.clone()], &mut self.team);
        match layer.convolution() {
            Some(layer) => {
                layer.backward(parameters, (delta, &self.winners[index][outputs]), input, before, team)
            }
            None => layer.dense().backward(parameters, delta, input, before, team),
        }
        if let Some(Dropout { scale, .. }) = dropout {
            before.iter_mut().for_each(|slope| *slope *= scale);
        }
        std::mem::swap(&mut self.delta, &mut self.next_delta);
    }
}
