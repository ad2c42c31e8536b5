//! A network's layers, and where each keeps its parameters in the flat buffer.

use std::ops::Range;

use shoal_dataset::Encoder;
use shoal_kernels::{Convolution, Dense, Dropout, ImageShape};
use shoal_protocol::{BlockLayout, Invalid, ModelSpec};

/// The dimensions of a network's input and output, which its data decides.
#[derive(Clone, Copy, Debug)]
pub struct ModelDimensions {
    pub features: usize,
    /// The height, width and channels, if the features are an image.
    pub shape: Option<[usize; 3]>,
    /// The number of classes, or 0 for a regression.
    pub classes: usize,
}

impl From<&Encoder> for ModelDimensions {
    fn from(encoder: &Encoder) -> Self {
        Self { features: encoder.features(), shape: encoder.shape, classes: encoder.target.classes().len() }
    }
}

/// The architecture of a model, without its parameters: any convolutions, and then dense layers. Each dense
/// layer but the last is followed by a ReLU and the dropout.
#[derive(Clone, Debug)]
pub struct Network {
    pub layers: Vec<Layer>,
    dropout: f32,
    /// The number of classes, or 0 for a regression.
    pub classes: usize,
}

/// A dense or convolutional layer. In the flat buffer its weights are (fan_in, units), and its biases follow
/// them.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// The shape of a convolution's input, or `None` for a dense layer. The rows of a convolution's weights
    /// are in the order (y, x, channel).
    pub image: Option<ImageShape>,
    /// The number of values that one unit reads.
    pub fan_in: usize,
    /// The number of output features, or of a convolution's output channels.
    pub units: usize,
    /// Its index in PyTorch's `nn.Sequential`.
    pub module_index: usize,
    /// Where its parameters start in the flat buffer.
    offset: usize,
}

impl Layer {
    /// Returns the number of values in one row of its input.
    pub fn inputs(&self) -> usize {
        self.image.map_or(self.fan_in, ImageShape::values)
    }

    /// Returns its kernel if it is a convolution.
    pub fn convolution(&self) -> Option<Convolution> {
        self.image.map(|image| Convolution { image, units: self.units })
    }

    /// Returns its kernel, given that it is not a convolution.
    pub fn dense(&self) -> Dense {
        Dense { fan_in: self.fan_in, units: self.units }
    }

    /// Returns the number of values in one row of its output.
    pub fn outputs(&self) -> usize {
        self.convolution().map_or(self.units, |layer| layer.output().values())
    }

    pub fn weight_range(&self) -> Range<usize> {
        self.offset..self.offset + self.fan_in * self.units
    }

    pub fn bias_range(&self) -> Range<usize> {
        self.weight_range().end..self.weight_range().end + self.units
    }

    /// Returns where its weights and biases lie in the flat buffer.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.bias_range().end
    }
}

impl Network {
    /// Lays out the layers. It allocates nothing for the parameters, so it can describe a model that is too
    /// large to train.
    pub fn new(
        spec: &ModelSpec,
        ModelDimensions { features, shape, classes }: ModelDimensions,
    ) -> Result<Self, Invalid> {
        let mut layers = Vec::new();
        let mut width = features;
        let mut module_index = 0;
        let mut offset = 0;
        if *spec == ModelSpec::External {
            return Err(Invalid::new("model.type", "`external` is not one of Shoal's own models"));
        }
        if !spec.conv().is_empty() {
            let needs_images = || {
                Invalid::new(
                    "model.type",
                    "`cnn` needs images; if each row's numbers are one, read the file with a `shape`",
                )
            };
            let [height, image_width, channels] = shape.ok_or_else(needs_images)?;
            if height.min(image_width).checked_shr(spec.conv().len() as u32).unwrap_or(0) == 0 {
                let max_layers = height.min(image_width).ilog2();
                return Err(Invalid::new(
                    "model.conv",
                    format!("each layer halves the image, so {height}×{image_width} allows {max_layers}"),
                ));
            }
            let mut image = ImageShape { height, width: image_width, channels };
            for units in spec.conv().iter().map(|units| *units as usize) {
                // After an `Unflatten`, each is followed by a `ReLU` and a `MaxPool2d`, and the last by a
                // `Flatten`.
                let layer = Layer {
                    image: Some(image),
                    fan_in: 9 * image.channels,
                    units,
                    module_index: module_index + 1,
                    offset,
                };
                image = ImageShape { channels: units, ..image.pooled() };
                module_index += 3;
                offset = layer.range().end;
                layers.push(layer);
            }
            width = image.values();
            module_index += 2;
        }
        for units in spec.hidden().iter().map(|units| *units as usize).chain([classes.max(1)]) {
            let layer = Layer { image: None, fan_in: width, units, module_index, offset };
            width = units;
            // Each `Linear` is followed by a `ReLU`, and by a `Dropout` if the model has one.
            module_index += 2 + usize::from(spec.dropout() > 0.0);
            offset = layer.range().end;
            layers.push(layer);
        }
        Ok(Self { layers, dropout: spec.dropout() as f32, classes })
    }

    /// Returns the length of the flat buffer.
    pub fn parameters(&self) -> usize {
        self.layers.last().map_or(0, |last| last.range().end)
    }

    /// Returns how the flat buffer is divided for the parameter servers. Layers are named as in the exported
    /// model.
    pub fn layout(&self) -> BlockLayout {
        let layer = |layer: &Layer| shoal_protocol::LayerSize {
            name: layer.module_index.to_string(),
            values: layer.range().len(),
        };
        self.layers.iter().map(layer).collect::<Vec<_>>().into()
    }

    /// Returns the floating-point operations in one row's forward and backward pass.
    pub fn flops(&self) -> u64 {
        let multiply_adds = |layer: &Layer| {
            (layer.range().len() as u64).saturating_mul(layer.image.map_or(1, ImageShape::pixels) as u64)
        };
        self.layers.iter().map(multiply_adds).fold(0, u64::saturating_add).saturating_mul(6)
    }

    pub fn features(&self) -> usize {
        self.layers[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.classes.max(1)
    }

    /// Returns the most values that any layer outputs for one row.
    pub fn widest_output(&self) -> usize {
        self.layers.iter().map(Layer::outputs).fold(0, usize::max)
    }

    /// Returns the dropout that follows a layer in training, if any does.
    pub fn dropout_after(&self, index: usize) -> Option<Dropout> {
        let is_hidden = self.layers[index].image.is_none() && index + 1 < self.layers.len();
        (is_hidden && self.dropout > 0.0).then(|| Dropout::new(self.dropout, index))
    }

    /// Draws weights and biases uniformly within ±1/√fan_in, as PyTorch's `nn.Linear` and `nn.Conv2d` do.
    pub fn initialise(&self, seed: u64, flat: &mut [f32]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for layer in &self.layers {
            let bound = (layer.fan_in as f32).sqrt().recip();
            flat[layer.range()].fill_with(|| (rng.f32() * 2.0 - 1.0) * bound);
        }
    }
}
