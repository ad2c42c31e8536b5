//! Scales a number into features, and a regression's target into a model's output.
//!
//! The functions are `libm`'s, whose bits do not depend on the system's C library.

use serde::{Deserialize, Serialize};

/// A robustly scaled feature is clamped to this magnitude, so that no value overwhelms the others.
const MAX_FEATURE: f64 = 16.0;
/// An f32 is too coarse for numbers that lie this many spreads from zero.
pub(crate) const LARGE_OFFSET: f64 = 1000.0;

/// Standardisation by the training rows' mean and standard deviation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandardScale {
    pub mean: f64,
    pub deviation: f64,
}

impl StandardScale {
    /// Returns the standardised value, or 0 for a missing one.
    pub(crate) fn standardise(self, value: f64) -> f32 {
        if value.is_nan() { 0.0 } else { ((value - self.mean) / self.deviation) as f32 }
    }
}

/// Scaling by the median and the median absolute deviation, followed by `asinh`, with optional bins.
///
/// It shares no JSON key with `StandardScale`, so that an older Shoal fails on it instead of misreading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RobustScale {
    /// The median of the distinct training values.
    pub centre: f64,
    /// Their median absolute deviation, scaled to match a normal distribution's standard deviation.
    pub spread: f64,
    /// The least and the greatest value in training.
    pub range: [f64; 2],
    /// Whether a feature marks a missing value.
    pub flags_missing: bool,
    /// The edges of its bins, in ascending order. A column without bins has none.
    pub edges: Vec<f64>,
}

impl RobustScale {
    pub(crate) fn features(&self) -> usize {
        1 + usize::from(self.flags_missing) + self.edges.len().saturating_sub(1)
    }

    /// Returns how many spreads a value lies from the centre.
    pub(crate) fn distance(&self, value: f64) -> f64 {
        (value - self.centre) / self.spread
    }

    /// Rounds a value to an f32, so that it encodes alike whether its file stored an f32 or an f64. A column
    /// for which an f32 is too coarse is not rounded.
    pub(crate) fn rounded(&self, value: f64) -> f64 {
        if self.distance(0.0).abs() < LARGE_OFFSET { (value as f32).into() } else { value }
    }

    /// Writes the scaled value, then any flag for a missing one, and then one feature for each bin. A bin's
    /// feature rises linearly from -0.5 to 0.5 as the value crosses that bin.
    pub(crate) fn encode(&self, value: f64, features: &mut [f32]) {
        let (scaled, bins) = features.split_at_mut(1 + usize::from(self.flags_missing));
        scaled[1..].fill(value.is_nan().into());
        if value.is_nan() {
            scaled[0] = 0.0;
            return bins.fill(0.0);
        }
        scaled[0] = libm::asinh(self.distance(value)).clamp(-MAX_FEATURE, MAX_FEATURE) as f32;
        let edges_passed = self.edges.partition_point(|edge| *edge <= value);
        let (below, above) = bins.split_at_mut(edges_passed.saturating_sub(1));
        below.fill(0.5);
        above.fill(-0.5);
        if edges_passed > 0
            && let Some(current_bin) = above.first_mut()
        {
            let low = self.edges[edges_passed - 1];
            let high = self.edges[edges_passed];
            *current_bin = ((value - low) / (high - low) - 0.5) as f32;
        }
    }
}

/// How a regression's target is mapped to the model's output, and back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TargetScale {
    Standard(StandardScale),
    /// The output is `(y - centre) / spread`, where `y` is first compressed if there is a `tail`.
    Robust {
        centre: f64,
        spread: f64,
        tail: Option<TailCompression>,
        /// The least value that may be predicted.
        floor: Option<f64>,
    },
}

/// The compression of a heavy-tailed target. It is linear within about `knee` of `origin`, and logarithmic
/// far beyond.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailCompression {
    pub origin: f64,
    pub knee: f64,
}

impl TailCompression {
    pub(crate) fn compress(self, value: f64) -> f64 {
        libm::asinh((value - self.origin) / self.knee)
    }

    fn expand(self, compressed: f64) -> f64 {
        self.origin + self.knee * libm::sinh(compressed)
    }
}

impl TargetScale {
    pub(crate) fn encode(self, value: f64) -> f32 {
        match self {
            Self::Standard(scale) => scale.standardise(value),
            Self::Robust { centre, spread, tail, .. } => {
                ((tail.map_or(value, |tail| tail.compress(value)) - centre) / spread) as f32
            }
        }
    }

    /// Converts a model's output to the target's own units. A robust scale clamps it to the range of an f32.
    pub fn decode(self, output: f32) -> f64 {
        match self {
            Self::Standard(StandardScale { mean, deviation }) => f64::from(output) * deviation + mean,
            Self::Robust { centre, spread, tail, .. } => {
                let value = f64::from(output) * spread + centre;
                tail.map_or(value, |tail| tail.expand(value)).clamp(f32::MIN.into(), f32::MAX.into())
            }
        }
    }

    /// Does what `decode` does, but never returns less than the floor.
    pub fn predict(self, output: f32) -> f64 {
        match self {
            Self::Robust { floor: Some(floor), .. } => self.decode(output).max(floor),
            _ => self.decode(output),
        }
    }

    /// Returns whether rounding a prediction to an f32 would lose much of what the model can distinguish.
    pub fn needs_double(self) -> bool {
        self.decode(0.0).abs() >= LARGE_OFFSET * (self.decode(1.0) - self.decode(0.0))
    }
}
