//! A network's layers, and where each keeps its parameters in the flat buffer.

use std::ops::Range;

use shoal_dataset::Encoder;
use shoal_kernels::{Convolution, Dense, Dropout, Shape};
use shoal_protocol::{Invalid, Layout, ModelSpec};

/// What a network reads and answers.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub features: usize,
    /// Height, width and channels, if the features are an image.
    pub shape: Option<[usize; 3]>,
    /// 0 for a regression.
    pub classes: usize,
}

impl From<&Encoder> for Ends {
    fn from(encoder: &Encoder) -> Self {
        Self { features: encoder.features(), shape: encoder.shape, classes: encoder.target.classes().len() }
    }
}

/// Convolutions, and then dense layers with a ReLU and the dropout after all but the last.
#[derive(Clone, Debug)]
pub struct Network {
    pub layers: Vec<Layer>,
    dropout: f32,
    /// 0 for a regression.
    pub classes: usize,
}

/// Its weights are stored (fan_in, units), and its biases follow them.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    /// A convolution's input. Its weights' rows are (y, x, channel).
    pub image: Option<Shape>,
    pub fan_in: usize,
    pub units: usize,
    /// Its index in PyTorch's `nn.Sequential`.
    pub place: usize,
    offset: usize,
}

impl Layer {
    /// The values that it reads of a row.
    pub fn inputs(&self) -> usize {
        self.image.map_or(self.fan_in, Shape::values)
    }

    pub fn convolution(&self) -> Option<Convolution> {
        self.image.map(|image| Convolution { image, units: self.units })
    }

    pub fn dense(&self) -> Dense {
        Dense { fan_in: self.fan_in, units: self.units }
    }

    pub fn outputs(&self) -> usize {
        self.convolution().map_or(self.units, |layer| layer.output().values())
    }

    pub fn weight_range(&self) -> Range<usize> {
        self.offset..self.offset + self.fan_in * self.units
    }

    pub fn bias_range(&self) -> Range<usize> {
        self.weight_range().end..self.weight_range().end + self.units
    }

    pub fn range(&self) -> Range<usize> {
        self.offset..self.bias_range().end
    }
}

impl Network {
    /// Allocates nothing for the parameters, so it can describe a model that is too large.
    pub fn new(spec: &ModelSpec, Ends { features, shape, classes }: Ends) -> Result<Self, Invalid> {
        let (mut layers, mut width, mut place, mut offset) = (Vec::new(), features, 0, 0);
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
            let [height, wide, channels] = shape.ok_or_else(needs_images)?;
            if height.min(wide).checked_shr(spec.conv().len() as u32).unwrap_or(0) == 0 {
                let most = height.min(wide).ilog2();
                return Err(Invalid::new(
                    "model.conv",
                    format!("each layer halves the image, so {height}×{wide} allows {most}"),
                ));
            }
            let mut image = Shape { height, width: wide, channels };
            for units in spec.conv().iter().map(|units| *units as usize) {
                // After an `Unflatten`, each is followed by a `ReLU` and a `MaxPool2d`, and the last by a `Flatten`.
                let layer =
                    Layer { image: Some(image), fan_in: 9 * image.channels, units, place: place + 1, offset };
                (image, place, offset) =
                    (Shape { channels: units, ..image.pooled() }, place + 3, layer.range().end);
                layers.push(layer);
            }
            (width, place) = (image.values(), place + 2);
        }
        for units in spec.hidden().iter().map(|units| *units as usize).chain([classes.max(1)]) {
            let layer = Layer { image: None, fan_in: width, units, place, offset };
            (width, place, offset) =
                (units, place + 2 + usize::from(spec.dropout() > 0.0), layer.range().end);
            layers.push(layer);
        }
        Ok(Self { layers, dropout: spec.dropout() as f32, classes })
    }

    pub fn parameters(&self) -> usize {
        self.layers.last().map_or(0, |last| last.range().end)
    }

    /// Its layers are named as in the exported model.
    pub fn layout(&self) -> Layout {
        let layer = |layer: &Layer| shoal_protocol::Layer {
            name: layer.place.to_string(),
            values: layer.range().len(),
        };
        self.layers.iter().map(layer).collect::<Vec<_>>().into()
    }

    /// Of one row's forward and backward pass.
    pub fn flops(&self) -> u64 {
        let uses = |layer: &Layer| {
            (layer.range().len() as u64).saturating_mul(layer.image.map_or(1, Shape::pixels) as u64)
        };
        self.layers.iter().map(uses).fold(0, u64::saturating_add).saturating_mul(6)
    }

    pub fn features(&self) -> usize {
        self.layers[0].inputs()
    }

    pub fn outputs(&self) -> usize {
        self.classes.max(1)
    }

    /// The most values that a layer gives for a row.
    pub fn widest_output(&self) -> usize {
        self.layers.iter().map(Layer::outputs).fold(0, usize::max)
    }

    /// In training.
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
