//! Fits an encoder to the training rows: its moments in one pass over them, and its quantiles on a sample.

use std::{cmp::Reverse, collections::HashMap};

use crate::{
    CellKind, Encoder, Encoding, InputColumn, MISSING_CODE, RobustScale, RowSubset, StandardScale,
    StoredColumn, StoredTable, Target, TargetScale,
    bins::BinSelector,
    sample::{RowSample, ValueCounts},
    scaling::{LARGE_OFFSET, TailCompression},
    schema::{Precision, leading_bytes, pixels16_values, vector_values},
};

/// A category has a feature of its own if it is among the commonest, and at least two rows have it.
const MAX_CATEGORIES: usize = 256;
const MIN_CATEGORY_ROWS: u64 = 2;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// A column has outliers if its deviation is this many times its robust spread.
const OUTLIER_RATIO: f64 = 3.0;
/// Fewer distinct values than this say too little about a target's tail.
const MIN_TAIL_VALUES: usize = 20;
/// This share of a heavy-tailed target's distinct values is left nearly linear, up to `MAX_KNEE_SPREADS`
/// spreads.
const LINEAR_SHARE: f64 = 0.99;
const MAX_KNEE_SPREADS: f64 = 100.0;
/// Predictions would often be negative if the mean is within this many deviations of zero.
const NEAR_ZERO_DEVIATIONS: f64 = 1.5;

/// The running moments of a column. Values are summed relative to the first, `origin`, so that a large mean
/// does not cancel a small variance.
#[derive(Clone, Copy, Default)]
struct Moments {
    origin: f64,
    count: f64,
    sum: f64,
    squares: f64,
    range: [f64; 2],
    has_missing: bool,
}

impl Moments {
    fn add(&mut self, value: f64) {
        if value.is_nan() {
            self.has_missing = true;
            return;
        }
        if self.count == 0.0 {
            self.origin = value;
            self.range = [value; 2];
        }
        self.range = [self.range[0].min(value), self.range[1].max(value)];
        let shifted = value - self.origin;
        self.count += 1.0;
        self.sum += shifted;
        self.squares += shifted * shifted;
    }

    fn scale(self) -> StandardScale {
        let mean = self.sum / self.count.max(1.0);
        let square = self.squares / self.count.max(1.0);
        let deviation = (square - mean * mean).sqrt();
        StandardScale { mean: self.origin + mean, deviation: if deviation > 0.0 { deviation } else { 1.0 } }
    }

    /// Returns a robust scale if the column has outliers, a large offset or bins, and `None` if standardising
    /// serves as well.
    fn robust_scale(
        self,
        values: &ValueCounts,
        edges: Vec<f64>,
        precision: Precision,
    ) -> Option<RobustScale> {
        let StandardScale { mean, deviation } = self.scale();
        let (centre, spread) = values.centre_and_spread()?;
        let is_offset = precision == Precision::Double && mean.abs() >= LARGE_OFFSET * deviation;
        if deviation > OUTLIER_RATIO * spread || is_offset || !edges.is_empty() {
            Some(RobustScale { centre, spread, range: self.range, flags_missing: self.has_missing, edges })
        } else {
            None
        }
    }

    /// Fits a regression's target. `values` come from the sample, and `all_targets` from every training row.
    fn target_scale(self, values: &ValueCounts, all_targets: impl Iterator<Item = f64>) -> TargetScale {
        let scale = self.scale();
        let floor =
            (self.range[0] >= 0.0 && scale.mean < NEAR_ZERO_DEVIATIONS * scale.deviation).then_some(0.0);
        let has_tail = |(_, spread): &(f64, f64)| {
            values.distinct_values() >= MIN_TAIL_VALUES && scale.deviation > OUTLIER_RATIO * spread
        };
        let tail = values.centre_and_spread().filter(has_tail).map(|(origin, spread)| TailCompression {
            origin,
            knee: values.distance_quantile(origin, LINEAR_SHARE).min(MAX_KNEE_SPREADS * spread),
        });
        let StandardScale { mean: centre, deviation: spread } = tail.map_or(scale, |tail| {
            let mut compressed = Self::default();
            all_targets.for_each(|value| compressed.add(tail.compress(value)));
            compressed.scale()
        });
        match (tail, floor) {
            (None, None) => TargetScale::Standard(scale),
            _ => TargetScale::Robust { centre, spread, tail, floor },
        }
    }
}

/// What the pass over the training rows collects for one column.
enum ColumnStatistics {
    Number(Moments, Precision),
    /// The moments of all pixels, and the number of values in an image.
    Pixels16(Moments, usize),
    Vector(Vec<Moments>),
    /// The moments of the dates, and whether any has a time of day.
    Date(Moments, bool),
    /// The number of rows with each code, and last the number with none.
    Category(Vec<u64>),
    /// The largest magnitude at each sparse index.
    Sparse(HashMap<u32, f32>),
    Nothing,
}

impl ColumnStatistics {
    fn new(kind: &CellKind) -> Self {
        match kind {
            CellKind::Number | CellKind::Double => Self::Number(Moments::default(), Precision::of(kind)),
            CellKind::Pixels16 { shape } => Self::Pixels16(Moments::default(), shape.iter().product()),
            CellKind::Vector { length } => Self::Vector(vec![Moments::default(); *length]),
            CellKind::Date => Self::Date(Moments::default(), false),
            CellKind::Category { dictionary } => Self::Category(vec![0; dictionary.len() + 1]),
            CellKind::Sparse => Self::Sparse(HashMap::new()),
            CellKind::Pixels { .. } | CellKind::Unused => Self::Nothing,
        }
    }

    fn add(&mut self, cell: &[u8], table: &StoredTable) {
        match self {
            Self::Number(moments, precision) => moments.add(precision.read(cell)),
            Self::Pixels16(moments, count) => {
                pixels16_values(cell, *count).for_each(|value| moments.add(value))
            }
            Self::Vector(items) => {
                vector_values(cell, items.len()).zip(items).for_each(|(value, item)| item.add(value))
            }
            Self::Date(moments, has_time_of_day) => {
                let seconds = f64::from_le_bytes(leading_bytes(cell));
                moments.add(seconds);
                *has_time_of_day |= seconds.rem_euclid(SECONDS_PER_DAY) > 0.0;
            }
            Self::Category(counts) => {
                let code = u32::from_le_bytes(leading_bytes(cell));
                let last = counts.len() - 1;
                counts[if code == MISSING_CODE { last } else { code as usize }] += 1;
            }
            Self::Sparse(largest) => {
                for (index, value) in table.entries(cell).filter(|(_, value)| *value != 0.0) {
                    let largest = largest.entry(index).or_default();
                    *largest = largest.max(value.abs());
                }
            }
            Self::Nothing => {}
        }
    }

    /// Chooses the column's encoding, or `None` for an unused column. `values` holds the sample's values if
    /// the column may be scaled robustly.
    fn encoding(self, kind: &CellKind, values: Option<ValueCounts>, edges: Vec<f64>) -> Option<Encoding> {
        Some(match (self, kind) {
            (Self::Pixels16(moments, _), CellKind::Pixels16 { shape }) => {
                let StandardScale { mean, deviation } = moments.scale();
                Encoding::Pixels16 { shape: shape.clone(), centre: mean, spread: deviation }
            }
            (Self::Number(moments, precision), _) => {
                let robust = values.and_then(|values| moments.robust_scale(&values, edges, precision));
                robust.map_or(
                    Encoding::Number { scale: moments.scale(), flags_missing: moments.has_missing },
                    Encoding::RobustNumber,
                )
            }
            (Self::Vector(items), _) => {
                let scales = items.into_iter().map(Moments::scale);
                let (centres, spreads) = scales.map(|scale| (scale.mean, scale.deviation)).unzip();
                Encoding::Vector { centres, spreads }
            }
            (Self::Date(moments, has_time_of_day), _) => {
                let periods = [365.2425 * SECONDS_PER_DAY, 7.0 * SECONDS_PER_DAY]
                    .into_iter()
                    .chain(has_time_of_day.then_some(SECONDS_PER_DAY))
                    .collect();
                // Every date lies far from zero, so it is treated as single precision, for which an offset
                // does not count.
                match values.and_then(|values| moments.robust_scale(&values, Vec::new(), Precision::Single)) {
                    Some(scale) => Encoding::RobustDate { scale, cycles: periods },
                    None => {
                        Encoding::Date { scale: moments.scale(), flags_missing: moments.has_missing, periods }
                    }
                }
            }
            (Self::Category(counts), CellKind::Category { dictionary }) => {
                let mut common: Vec<_> =
                    counts.iter().zip(dictionary).filter(|(count, _)| **count >= MIN_CATEGORY_ROWS).collect();
                common.sort_by_key(|(count, value)| (Reverse(**count), *value));
                let mut values: Vec<String> =
                    common.into_iter().take(MAX_CATEGORIES).map(|(_, value)| value.clone()).collect();
                values.sort();
                Encoding::Category { values, flags_missing: counts[dictionary.len()] > 0 }
            }
            (Self::Sparse(largest), _) => {
                let mut largest: Vec<(u32, f32)> = largest.into_iter().collect();
                largest.sort_by_key(|(index, _)| *index);
                let (indices, scales) = largest.into_iter().unzip();
                Encoding::Sparse { indices, scales }
            }
            (_, CellKind::Pixels { shape }) => Encoding::Pixels { shape: shape.clone() },
            _ => return None,
        })
    }
}

/// A column that is being fitted.
struct FittedColumn<'a> {
    index: usize,
    /// The byte at which its cell starts in a row.
    offset: usize,
    column: &'a StoredColumn,
    statistics: ColumnStatistics,
}

impl Encoder {
    /// Fits an encoder to `rows` of a table, which must have a target. A numeric column that benefits from
    /// bins gets up to `bins` of them.
    pub fn fit(table: &StoredTable, rows: &RowSubset, bins: usize) -> Self {
        let schema = table.schema();
        let target = schema.target.expect("the table has a target");
        let used =
            schema.cells().enumerate().filter(|(index, (_, column))| !column.ignored || *index == target);
        let mut columns: Vec<FittedColumn> = used
            .map(|(index, (offset, column))| FittedColumn {
                index,
                offset,
                column,
                statistics: ColumnStatistics::new(&column.kind),
            })
            .collect();
        for row in rows.iter().map(|row| table.row(row)) {
            columns.iter_mut().for_each(|column| column.statistics.add(&row[column.offset..], table));
        }

        let sample = RowSample::new(table, rows);
        let FittedColumn { offset, column: StoredColumn { name, kind, .. }, statistics, .. } =
            columns.remove(columns.partition_point(|column| column.index < target));
        let targets = sample.column(offset, kind).unwrap_or_default();
        let target = match statistics {
            ColumnStatistics::Number(moments, precision) => {
                let all_targets = rows.iter().map(|row| precision.read(&table.row(row)[offset..]));
                Target::Regression {
                    name: name.clone(),
                    scale: moments.target_scale(&ValueCounts::new(targets.clone()), all_targets),
                }
            }
            _ => Target::Classification { name: name.clone(), classes: schema.classes() },
        };
        let bin_selector = BinSelector::new(bins, targets, kind);
        let input = |FittedColumn { offset, column, statistics, .. }| {
            let is_scaled = matches!(statistics, ColumnStatistics::Number(..) | ColumnStatistics::Date(..))
                && schema.shape.is_none();
            let sampled = if is_scaled { sample.column(offset, &column.kind) } else { None };
            let values = sampled.clone().map(ValueCounts::new);
            let edges =
                sampled.zip(values.as_ref()).map(|(sampled, values)| bin_selector.edges(&sampled, values));
            Some(InputColumn {
                name: column.name.clone(),
                encoding: statistics.encoding(&column.kind, values, edges.unwrap_or_default())?,
            })
        };
        let mut inputs: Vec<InputColumn> = columns.into_iter().filter_map(input).collect();
        let shape = match &inputs[..] {
            [
                InputColumn {
                    encoding: Encoding::Pixels { shape } | Encoding::Pixels16 { shape, .. }, ..
                },
            ] => match shape[..] {
                [height, width] => Some([height, width, 1]),
                [height, width, channels] => Some([height, width, channels]),
                _ => None,
            },
            _ => {
                if schema.shape.is_some() {
                    share_one_scale(&mut inputs);
                }
                schema.shape
            }
        };
        Self { inputs, target, shape }
    }
}

/// Gives the numeric columns of an image one pooled scale, since a convolution applies the same weights to
/// all.
fn share_one_scale(inputs: &mut [InputColumn]) {
    let scales = inputs.iter().filter_map(|input| match input.encoding {
        Encoding::Number { scale, .. } => Some(scale),
        _ => None,
    });
    let count = inputs.len() as f64;
    let mean = scales.clone().map(|scale| scale.mean).sum::<f64>() / count;
    let variance =
        scales.map(|scale| scale.deviation.powi(2) + (scale.mean - mean).powi(2)).sum::<f64>() / count;
    let scale = StandardScale { mean, deviation: variance.sqrt() };
    inputs.iter_mut().for_each(|input| input.encoding = Encoding::Number { scale, flags_missing: false });
}
