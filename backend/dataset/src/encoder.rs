//! An encoder makes a model's features and target from a table's columns. It is fitted on the training rows,
//! and stored as JSON in the model's card.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::{RobustScale, StandardScale, TargetScale};

/// The preprocessing that belongs to a model. `fit` makes one, and `bind` applies it to a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoder {
    /// The columns that the model reads, in the order of their features.
    pub inputs: Vec<InputColumn>,
    pub target: Target,
    /// The height, width and channels of the image that the features make, if they make one.
    pub shape: Option<[usize; 3]>,
}

/// A column that the model reads, which is found by its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputColumn {
    pub name: String,
    #[serde(flatten)]
    pub encoding: Encoding,
}

/// How one column becomes features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Encoding {
    /// A standardised number, which is 0 if it is missing. With `flags_missing`, a second feature is then 1.
    Number {
        #[serde(flatten)]
        scale: StandardScale,
        #[serde(rename = "gaps")]
        flags_missing: bool,
    },
    /// A date's seconds since 1970, encoded as a `Number`, and then a sine and a cosine for each of
    /// `periods`, which are in seconds.
    Date {
        #[serde(flatten)]
        scale: StandardScale,
        #[serde(rename = "gaps")]
        flags_missing: bool,
        periods: Vec<f64>,
    },
    /// A number from a column that has outliers, a large offset or bins.
    RobustNumber(RobustScale),
    /// A date from a column that has outliers, such as the year 9999. `cycles` are the periods, as in `Date`.
    RobustDate {
        #[serde(flatten)]
        scale: RobustScale,
        cycles: Vec<f64>,
    },
    /// A list whose items are each standardised on their own. A missing item is 0.
    Vector { centres: Vec<f64>, spreads: Vec<f64> },
    /// A one-hot category. It has a feature for each of `values`, one for all rare and unseen values, and,
    /// with `flags_missing`, one for a missing value.
    Category {
        values: Vec<String>,
        #[serde(rename = "gaps")]
        flags_missing: bool,
    },
    /// An 8-bit image, whose values are divided by 255.
    Pixels { shape: Vec<usize> },
    /// A 16-bit image. Its values are standardised with one scale, since such images often use a small part
    /// of their range.
    Pixels16 { shape: Vec<usize>, centre: f64, spread: f64 },
    /// A sparse vector's values at `indices`, each divided by its scale. Any other index is left out.
    Sparse { indices: Vec<u32>, scales: Vec<f32> },
}

/// The column that the model predicts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
pub enum Target {
    Classification {
        name: String,
        classes: Vec<String>,
    },
    Regression {
        name: String,
        #[serde(flatten)]
        scale: TargetScale,
    },
}

/// Returns the sine and the cosine of a time's phase in a period, or zeros for NaN. It uses `libm`, whose
/// bits do not depend on the system's C library.
pub(crate) fn sine_and_cosine(seconds: f64, period: f64) -> [f32; 2] {
    let (sine, cosine) = libm::sincos(TAU * (seconds / period).fract());
    if seconds.is_nan() { [0.0; 2] } else { [sine as f32, cosine as f32] }
}

impl Encoding {
    /// Returns the number of features that it makes.
    pub fn features(&self) -> usize {
        match self {
            Self::Number { flags_missing, .. } => 1 + usize::from(*flags_missing),
            Self::Date { flags_missing, periods, .. } => 1 + usize::from(*flags_missing) + 2 * periods.len(),
            Self::RobustNumber(scale) => scale.features(),
            Self::RobustDate { scale, cycles } => scale.features() + 2 * cycles.len(),
            Self::Vector { centres, .. } => centres.len(),
            Self::Category { values, flags_missing } => values.len() + 1 + usize::from(*flags_missing),
            Self::Pixels { shape } | Self::Pixels16 { shape, .. } => shape.iter().product(),
            Self::Sparse { indices, .. } => indices.len(),
        }
    }
}

impl Target {
    pub fn name(&self) -> &str {
        let (Self::Classification { name, .. } | Self::Regression { name, .. }) = self;
        name
    }

    /// Returns the classes in the order of the model's outputs. A regression has none.
    pub fn classes(&self) -> &[String] {
        if let Self::Classification { classes, .. } = self { classes } else { &[] }
    }
}

impl Encoder {
    /// Makes numeric columns pass through unscaled, as they are stored.
    pub fn disable_scaling(&mut self) {
        for input in &mut self.inputs {
            if let Encoding::Number { flags_missing, .. }
            | Encoding::RobustNumber(RobustScale { flags_missing, .. }) = input.encoding
            {
                input.encoding =
                    Encoding::Number { scale: StandardScale { mean: 0.0, deviation: 1.0 }, flags_missing };
            }
        }
    }

    /// Returns whether it uses only the encodings that format 1 of a model's card has.
    pub fn fits_card_format_1(&self) -> bool {
        use Encoding::{Category, Date, Number, Pixels, Sparse};
        let is_in_format_1 = |input: &InputColumn| {
            matches!(
                input.encoding,
                Number { .. } | Date { .. } | Category { .. } | Pixels { .. } | Sparse { .. }
            )
        };
        self.inputs.iter().all(is_in_format_1)
            && !matches!(self.target, Target::Regression { scale: TargetScale::Robust { .. }, .. })
    }

    /// Returns the number of features in an encoded row.
    pub fn features(&self) -> usize {
        self.inputs.iter().map(|input| input.encoding.features()).sum()
    }
}
