//! Warns of values that a model can encode, but that are unlike any that it was trained on.

use ndarray::{Array1, Array2};

use crate::{EncodedTable, Encoder, Encoding, InputColumn, RobustScale};

/// A value is an outlier beyond this many deviations from the mean. A long tail stays within it, and a change
/// of unit does not.
const OUTLIER_DEVIATIONS: f32 = 25.0;
/// A robustly scaled outlier must also be this many times as far from the centre as any value in training.
const OUTLIER_RANGE_FACTOR: f64 = 5.0;

/// The numbers of rows in which one input is unlike the training data.
#[derive(Clone, Copy, Default)]
struct DriftCounts {
    /// The value is an outlier, or a category that was rare or unseen.
    unusual: u64,
    /// The value is missing, although no training row lacked it.
    missing: u64,
}

fn is_outlier(scale: &RobustScale, value: f64) -> bool {
    let [least, greatest] = scale.range.map(|end| scale.distance(end).abs());
    scale.distance(value).abs()
        > f64::from(OUTLIER_DEVIATIONS).max(OUTLIER_RANGE_FACTOR * least.max(greatest))
}

/// Returns whether an input is a single number, date or category. Only those are checked.
fn is_scalar(input: &InputColumn) -> bool {
    !matches!(
        input.encoding,
        Encoding::Pixels { .. }
            | Encoding::Pixels16 { .. }
            | Encoding::Vector { .. }
            | Encoding::Sparse { .. }
    )
}

impl DriftCounts {
    /// Counts one cell, given its raw value and the features that it was encoded as.
    fn add(&mut self, encoding: &Encoding, value: f64, features: &[f32]) {
        match encoding {
            Encoding::Number { flags_missing, .. }
            | Encoding::Date { flags_missing, .. }
            | Encoding::Category { flags_missing, .. }
            | Encoding::RobustNumber(RobustScale { flags_missing, .. })
            | Encoding::RobustDate { scale: RobustScale { flags_missing, .. }, .. }
                if value.is_nan() =>
            {
                self.missing += u64::from(!flags_missing);
            }
            Encoding::Number { .. } | Encoding::Date { .. } => {
                self.unusual += u64::from(features[0].abs() > OUTLIER_DEVIATIONS);
            }
            Encoding::Category { values, .. } => self.unusual += u64::from(features[values.len()] > 0.0),
            Encoding::RobustNumber(scale) | Encoding::RobustDate { scale, .. } => {
                self.unusual += u64::from(is_outlier(scale, value));
            }
            Encoding::Pixels { .. }
            | Encoding::Pixels16 { .. }
            | Encoding::Vector { .. }
            | Encoding::Sparse { .. } => {}
        }
    }
}

/// Returns a warning for each column of `data` that has unusual values, and for each that has unexpected
/// missing ones. `data` must be bound to `encoder`.
pub fn drift_warnings(encoder: &Encoder, data: &EncodedTable) -> Vec<String> {
    if !encoder.inputs.iter().any(is_scalar) {
        return Vec::new();
    }
    let mut counts = vec![DriftCounts::default(); encoder.inputs.len()];
    let mut features = Array2::zeros((1, encoder.features()));
    let mut target = Array1::zeros(1);
    for row in 0..data.rows() {
        data.gather(&mut std::iter::once(row), features.view_mut(), target.view_mut());
        let mut rest = features.as_slice().expect("a new array is contiguous");
        for ((input, counts), value) in encoder.inputs.iter().zip(&mut counts).zip(data.raw_values(row)) {
            let input_features = rest.split_off(..input.encoding.features()).expect("the widths add up");
            counts.add(&input.encoding, value, input_features);
        }
    }

    let mut warnings = Vec::new();
    for (InputColumn { name, encoding }, counts) in encoder.inputs.iter().zip(counts) {
        let unusual = match encoding {
            Encoding::Category { .. } => "a value that was rare or unseen in training; check its spelling",
            _ => "a value far outside the training data's; check its unit",
        };
        for (rows, what) in
            [(counts.unusual, unusual), (counts.missing, "no value, which no training row lacked")]
        {
            if rows > 0 {
                warnings.push(format!("column {name:?}: {rows} of {} rows have {what}", data.rows()));
            }
        }
    }
    warnings
}
