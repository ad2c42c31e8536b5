//! A network's layers, and where each keeps its parameters in the flat buffer.

use std::ops::Range;

use ndarray::ArrayView2;
use shoal_protocol::{Layer, Layout, ModelSpec};

/// Dense layers, with a ReLU after all but the last.
#[derive(Clone, Debug)]
pub struct Network {
    pub(crate) layers: Vec<Dense>,
}

/// Its weights are stored (inputs, outputs), the transpose of PyTorch's, and its biases follow them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dense {
    pub inputs: usize,
    pub outputs: usize,
    offset: usize,
}

impl Dense {
    pub fn weight_range(&self) -> Range<usize> {
        self.offset..self.offset + self.inputs * self.outputs
    }

    pub fn bias_range(&self) -> Range<usize> {
        self.weight_range().end..self.weight_range().end + self.outputs
    }

    pub fn weights<'a>(&self, flat: &'a [f32]) -> ArrayView2<'a, f32> {
        ArrayView2::from_shape((self.inputs, self.outputs), &flat[self.weight_range()])
            .expect("cut to that shape")
    }
}

impl Network {
    /// Allocates nothing for the parameters, so it can describe a model that is too large.
    pub fn new(spec: &ModelSpec, features: usize, classes: usize) -> Self {
        let (mut inputs, mut offset) = (features, 0);
        let widths = spec.hidden().iter().map(|width| *width as usize).chain([classes]);
        let layers = widths.map(|outputs| {
            let layer = Dense { inputs, outputs, offset };
            (inputs, offset) = (outputs, layer.bias_range().end);
            layer
        });
        Self { layers: layers.collect() }
    }

    pub fn parameters(&self) -> usize {
        self.last().bias_range().end
    }

    /// Its layers are named as in the exported model.
    pub fn layout(&self) -> Layout {
        let layer = |(index, layer): (usize, &Dense)| Layer {
            name: (2 * index).to_string(),
            values: layer.bias_range().end - layer.offset,
        };
        self.layers.iter().enumerate().map(layer).collect::<Vec<_>>().into()
    }

    /// Of one row's forward and backward pass.
    pub fn flops(&self) -> u64 {
        6 * self.parameters() as u64
    }

    pub fn features(&self) -> usize {
        self.layers[0].inputs
    }

    pub fn classes(&self) -> usize {
        self.last().outputs
    }

    fn last(&self) -> &Dense {
        self.layers.last().expect("there is always an output layer")
    }

    /// Draws weights and biases uniformly within ±1/√inputs, as PyTorch's `nn.Linear` does.
    pub fn initialise(&self, seed: u64, flat: &mut [f32]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for layer in &self.layers {
            let bound = (layer.inputs as f32).sqrt().recip();
            flat[layer.offset..layer.bias_range().end].fill_with(|| (rng.f32() * 2.0 - 1.0) * bound);
        }
    }
}
