//! Encodes the cells of one stored column as the features of one of an encoder's inputs.

use std::collections::HashMap;

use crate::{
    CellKind, Encoding, InputColumn, MISSING_CODE, RobustScale, StandardScale, StoredTable,
    encoder::sine_and_cosine,
    schema::{Precision, leading_bytes, pixels16_values, vector_values},
};

/// Why a table cannot be read with a model's encoder.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaMismatch {
    #[error("it has no column {0:?}, which the model reads")]
    MissingColumn(String),
    #[error("its column {0:?} does not hold {1}, as the training data's does")]
    WrongKind(String, String),
    #[error("it has the class {0:?}, which the training data lacks")]
    UnknownClass(String),
    #[error("its target is {0:?}, and the model predicts {1:?}; read it with that `target`")]
    WrongTarget(String, String),
}

/// An [`Encoding`] specialised to how one table stores its column.
pub enum CellEncoder {
    Number {
        precision: Precision,
        scale: StandardScale,
        flags_missing: bool,
    },
    Date {
        scale: StandardScale,
        flags_missing: bool,
        periods: Vec<f64>,
    },
    RobustNumber(Precision, RobustScale),
    /// The second field holds the periods, in seconds.
    RobustDate(RobustScale, Vec<f64>),
    Vector(Vec<StandardScale>),
    /// The index of the one-hot feature for each of the table's codes, and for a missing value.
    Category {
        features: Vec<usize>,
        missing: usize,
    },
    /// Categories that this table stores as numbers, which are looked up by the bits of their f32.
    Numeral {
        precision: Precision,
        features: HashMap<u32, usize>,
        rare: usize,
        missing: usize,
    },
    Pixels,
    Pixels16(StandardScale),
    /// The feature and the scale for each sparse index that the model reads.
    Sparse(HashMap<u32, (usize, f32)>),
    /// The column has no value in any row of this table. `missing` is the feature that flags that, if there
    /// is one.
    Absent {
        missing: Option<usize>,
    },
}

/// Leaves out axes of length 1, so that (28, 28) matches (28, 28, 1).
fn nontrivial_axes(shape: &[usize]) -> impl Iterator<Item = &usize> {
    shape.iter().filter(|side| **side > 1)
}

impl CellEncoder {
    pub fn new(
        InputColumn { name, encoding }: &InputColumn,
        kind: &CellKind,
    ) -> Result<Self, SchemaMismatch> {
        Ok(match (encoding, kind) {
            (&Encoding::Number { scale, flags_missing }, CellKind::Number | CellKind::Double) => {
                Self::Number { precision: Precision::of(kind), scale, flags_missing }
            }
            (Encoding::Date { scale, flags_missing, periods }, CellKind::Date) => {
                Self::Date { scale: *scale, flags_missing: *flags_missing, periods: periods.clone() }
            }
            (Encoding::RobustNumber(scale), CellKind::Number | CellKind::Double) => {
                Self::RobustNumber(Precision::of(kind), scale.clone())
            }
            (Encoding::RobustDate { scale, cycles }, CellKind::Date) => {
                Self::RobustDate(scale.clone(), cycles.clone())
            }
            (Encoding::Vector { centres, spreads }, CellKind::Vector { length })
                if [centres.len(), spreads.len()] == [*length; 2] =>
            {
                Self::Vector(
                    centres
                        .iter()
                        .zip(spreads)
                        .map(|(&mean, &deviation)| StandardScale { mean, deviation })
                        .collect(),
                )
            }
            (Encoding::Category { values, flags_missing }, CellKind::Category { dictionary }) => {
                let feature = |value| values.binary_search(value).unwrap_or(values.len());
                Self::Category {
                    features: dictionary.iter().map(feature).collect(),
                    missing: values.len() + usize::from(*flags_missing),
                }
            }
            (Encoding::Category { values, flags_missing }, CellKind::Number | CellKind::Double) => {
                let numerals = values
                    .iter()
                    .zip(0..)
                    .filter_map(|(value, feature)| Some((value.parse::<f32>().ok()?.to_bits(), feature)));
                Self::Numeral {
                    precision: Precision::of(kind),
                    features: numerals.collect(),
                    rare: values.len(),
                    missing: values.len() + usize::from(*flags_missing),
                }
            }
            (
                Encoding::Number { flags_missing, .. }
                | Encoding::Date { flags_missing, .. }
                | Encoding::RobustNumber(RobustScale { flags_missing, .. })
                | Encoding::RobustDate { scale: RobustScale { flags_missing, .. }, .. },
                CellKind::Category { dictionary },
            ) if dictionary.is_empty() => Self::Absent { missing: flags_missing.then_some(1) },
            (Encoding::Pixels { shape }, CellKind::Pixels { shape: found })
                if nontrivial_axes(shape).eq(nontrivial_axes(found)) =>
            {
                Self::Pixels
            }
            (Encoding::Pixels16 { shape, centre, spread }, CellKind::Pixels16 { shape: found })
                if nontrivial_axes(shape).eq(nontrivial_axes(found)) =>
            {
                Self::Pixels16(StandardScale { mean: *centre, deviation: *spread })
            }
            (Encoding::Sparse { indices, scales }, CellKind::Sparse) => {
                Self::Sparse(indices.iter().copied().zip((0..).zip(scales.iter().copied())).collect())
            }
            (wanted, _) => {
                let wanted = match wanted {
                    Encoding::Vector { centres, .. } => format!("lists of {} numbers", centres.len()),
                    Encoding::Number { .. } | Encoding::RobustNumber(_) => {
                        "numbers (see the option `numeric`)".to_owned()
                    }
                    Encoding::Date { .. } | Encoding::RobustDate { .. } => {
                        "dates (see the option `date_format`)".to_owned()
                    }
                    Encoding::Category { .. } => "categories (see the option `categorical`)".to_owned(),
                    Encoding::Pixels { shape } => format!("images of the `shape` {shape:?}"),
                    Encoding::Pixels16 { shape, .. } => format!("16-bit images of the `shape` {shape:?}"),
                    Encoding::Sparse { .. } => "sparse vectors".to_owned(),
                };
                return Err(SchemaMismatch::WrongKind(name.clone(), wanted));
            }
        })
    }

    /// Returns the number or date in a cell, NaN if it is missing, and 0 for any other value.
    pub fn raw_value(&self, cell: &[u8]) -> f64 {
        match self {
            Self::Number { precision, .. }
            | Self::RobustNumber(precision, _)
            | Self::Numeral { precision, .. } => precision.read(cell),
            Self::Date { .. } | Self::RobustDate(..) => f64::from_le_bytes(leading_bytes(cell)),
            Self::Category { .. } if u32::from_le_bytes(leading_bytes(cell)) == MISSING_CODE => f64::NAN,
            Self::Absent { .. } => f64::NAN,
            Self::Category { .. } | Self::Vector(_) | Self::Pixels | Self::Pixels16(_) | Self::Sparse(_) => {
                0.0
            }
        }
    }

    /// Overwrites `features` with the encoding of the cell at the start of `cell`.
    pub fn encode(&self, cell: &[u8], table: &StoredTable, features: &mut [f32]) {
        let number = |value: f64, scale: &StandardScale, flags_missing: bool, features: &mut [f32]| {
            features[0] = scale.standardise(value);
            if flags_missing {
                features[1] = value.is_nan().into();
            }
        };
        let phases = |seconds: f64, periods: &[f64], features: &mut [f32]| {
            let pairs = features.as_chunks_mut().0;
            pairs
                .iter_mut()
                .zip(periods)
                .for_each(|(pair, period)| *pair = sine_and_cosine(seconds, *period));
        };
        let one_hot = |feature: Option<usize>, features: &mut [f32]| {
            features.fill(0.0);
            if let Some(feature) = feature {
                features[feature] = 1.0;
            }
        };
        match self {
            Self::Number { precision, scale, flags_missing } => {
                number((precision.read(cell) as f32).into(), scale, *flags_missing, features)
            }
            Self::Date { scale, flags_missing, periods } => {
                let seconds = f64::from_le_bytes(leading_bytes(cell));
                number(seconds, scale, *flags_missing, features);
                phases(seconds, periods, &mut features[1 + usize::from(*flags_missing)..]);
            }
            Self::RobustNumber(precision, scale) => {
                scale.encode(scale.rounded(precision.read(cell)), features)
            }
            Self::RobustDate(scale, cycles) => {
                let seconds = f64::from_le_bytes(leading_bytes(cell));
                let (own, rest) = features.split_at_mut(scale.features());
                scale.encode(seconds, own);
                phases(seconds, cycles, rest);
            }
            Self::Vector(scales) => {
                let standardised = vector_values(cell, scales.len())
                    .zip(scales)
                    .map(|(value, scale)| scale.standardise(value));
                features.iter_mut().zip(standardised).for_each(|(to, value)| *to = value);
            }
            Self::Category { features: by_code, missing } => {
                let code = u32::from_le_bytes(leading_bytes(cell));
                one_hot(Some(if code == MISSING_CODE { *missing } else { by_code[code as usize] }), features);
            }
            Self::Numeral { precision, features: by_bits, rare, missing } => {
                let value = precision.read(cell) as f32;
                let fallback = if value.is_nan() { missing } else { rare };
                one_hot(Some(*by_bits.get(&value.to_bits()).unwrap_or(fallback)), features);
            }
            Self::Pixels => shoal_kernels::scale_pixels(&cell[..features.len()], features),
            Self::Pixels16(scale) => {
                let values = pixels16_values(cell, features.len());
                features.iter_mut().zip(values).for_each(|(to, value)| *to = scale.standardise(value));
            }
            Self::Sparse(known) => {
                features.fill(0.0);
                for (index, value) in table.entries(cell) {
                    if let Some((feature, scale)) = known.get(&index) {
                        features[*feature] = value / scale;
                    }
                }
            }
            Self::Absent { missing } => one_hot(*missing, features),
        }
    }
}
