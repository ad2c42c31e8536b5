//! A convolution with its ReLU and pooling, an image at a time, so that its patches stay in the cache.

use shoal_kernels::{
    Finish, Team, add,
    image::{Patches, Shape, pool, sum_patches, unpool},
    matmul,
};

use crate::{
    network::Layer,
    workspace::{matrix, matrix_mut},
};

pub struct Convolution {
    layer: Layer,
    image: Shape,
    convolved: Shape,
    patches: Patches,
    /// Of one image: the output before pooling, (pixels, units), its gradient, and that of the patches.
    output: Vec<f32>,
    delta: Vec<f32>,
    patch_delta: Vec<f32>,
    /// For every row: (rows, outputs).
    winners: Vec<u8>,
    /// One image's gradient of the parameters, or the weights transposed.
    spare: Vec<f32>,
}

impl Convolution {
    /// None for a dense layer.
    pub fn new(layer: Layer, rows: usize) -> Option<Self> {
        let (image, convolved) = layer.image.zip(layer.convolved())?;
        Some(Self {
            patches: Patches::new(image),
            output: vec![0.0; convolved.values()],
            delta: vec![0.0; convolved.values()],
            patch_delta: vec![0.0; image.pixels() * layer.fan_in],
            winners: vec![0; rows * layer.outputs()],
            spare: vec![0.0; layer.range().len()],
            layer,
            image,
            convolved,
        })
    }

    /// What `new` would allocate, in values.
    pub fn size(layer: &Layer, rows: usize) -> usize {
        layer
            .image
            .map_or(0, |image| 2 * image.pixels() * (layer.fan_in + layer.units) + rows * layer.outputs() / 4)
    }

    /// `inputs` is (rows, inputs), and `outputs` has room for as many rows.
    pub fn forward(&mut self, flat: &[f32], inputs: &[f32], outputs: &mut [f32], team: &mut Team) {
        let Self { layer, image, convolved, .. } = *self;
        let (depth, pixels) = (layer.fan_in + 1, image.pixels());
        let with_bias = matrix(&flat[layer.range()], 0..depth, layer.units);
        let results =
            outputs.chunks_exact_mut(layer.outputs()).zip(self.winners.chunks_exact_mut(layer.outputs()));
        for (input, (pooled, winners)) in inputs.chunks_exact(layer.inputs()).zip(results) {
            let (patches, output) = (
                matrix(self.patches.of(input), 0..pixels, depth),
                matrix_mut(&mut self.output, pixels, layer.units),
            );
            matmul(patches, with_bias, &[depth], Finish::Nothing, output, team);
            pool(convolved, &self.output, pooled, winners);
        }
    }

    fn unpool(&mut self, row: usize, deltas: &[f32]) {
        let outputs = row * self.layer.outputs()..(row + 1) * self.layer.outputs();
        unpool(self.convolved, &deltas[outputs.clone()], &self.winners[outputs], &mut self.delta);
    }

    /// Adds one row's gradient of the parameters to `sum`. `deltas` is the gradient at the output, for all rows.
    pub fn add_gradient(
        &mut self,
        row: usize,
        inputs: &[f32],
        deltas: &[f32],
        sum: &mut [f32],
        team: &mut Team,
    ) {
        self.unpool(row, deltas);
        let (Layer { fan_in, units, .. }, pixels) = (self.layer, self.image.pixels());
        let patches = matrix(self.patches.of(&inputs[row * self.layer.inputs()..]), 0..pixels, fan_in + 1);
        let (delta, gradient) =
            (matrix(&self.delta, 0..pixels, units), matrix_mut(&mut self.spare, fan_in + 1, units));
        matmul(patches.reversed_axes(), delta, &[pixels], Finish::Nothing, gradient, team);
        add(sum, &self.spare);
    }

    /// Carries the gradient from its output to its input, for as many rows as `before` holds.
    pub fn propagate(&mut self, flat: &[f32], deltas: &[f32], before: &mut [f32], team: &mut Team) {
        let (Layer { fan_in, units, .. }, pixels) = (self.layer, self.image.pixels());
        matrix_mut(&mut self.spare, units, fan_in).assign(&self.layer.weights(flat).reversed_axes());
        for (row, before) in before.chunks_exact_mut(self.layer.inputs()).enumerate() {
            self.unpool(row, deltas);
            let (delta, transposed) =
                (matrix(&self.delta, 0..pixels, units), matrix(&self.spare, 0..units, fan_in));
            matmul(
                delta,
                transposed,
                &[units],
                Finish::Nothing,
                matrix_mut(&mut self.patch_delta, pixels, fan_in),
                team,
            );
            sum_patches(self.image, &self.patch_delta, before);
        }
    }
}
