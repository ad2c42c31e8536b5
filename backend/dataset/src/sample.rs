//! A sample of evenly spaced rows of a table, and the robust statistics of one column's values in it.

use crate::{
    CellKind, MISSING_CODE, RowSubset, StoredTable,
    schema::{Precision, leading_bytes},
};

const MAX_ROWS: u64 = 20_000;
/// A very wide table has fewer rows in its sample, so that it takes about as long as a narrow one.
const MAX_CELLS: u64 = 8 << 20;
/// The median absolute deviation of a normal distribution whose deviation is 1.
const NORMAL_MAD: f64 = 0.6745;

/// The cells of the sampled rows, in the table's order.
pub struct RowSample<'a>(Vec<&'a [u8]>);

impl<'a> RowSample<'a> {
    pub fn new(table: &'a StoredTable, rows: &RowSubset) -> Self {
        let count = rows.count().min(MAX_ROWS).min(MAX_CELLS / table.schema().columns.len().max(1) as u64);
        let row = |index| (u128::from(index) * u128::from(rows.count()) / u128::from(count)) as u64;
        Self((0..count).map(|index| table.row(rows.get(row(index)))).collect())
    }

    /// Returns each row's number, date or category code in the cell at `offset`, with NaN for a missing one.
    /// Returns `None` for any other kind of column.
    pub fn column(&self, offset: usize, kind: &CellKind) -> Option<Vec<f64>> {
        let cells = self.0.iter().map(|row| &row[offset..]);
        let code = |cell| match u32::from_le_bytes(leading_bytes(cell)) {
            MISSING_CODE => f64::NAN,
            code => f64::from(code),
        };
        match kind {
            CellKind::Number | CellKind::Double | CellKind::Date => {
                Some(cells.map(|cell| Precision::of(kind).read(cell)).collect())
            }
            CellKind::Category { .. } => Some(cells.map(code).collect()),
            _ => None,
        }
    }
}

/// A column's distinct values in ascending order, each with its number of rows.
pub struct ValueCounts(Vec<(f64, usize)>);

impl ValueCounts {
    pub fn new(mut values: Vec<f64>) -> Self {
        values.retain(|value| !value.is_nan());
        values.sort_unstable_by(f64::total_cmp);
        Self(values.chunk_by(|left, right| left == right).map(|equal| (equal[0], equal.len())).collect())
    }

    pub fn distinct_values(&self) -> usize {
        self.0.len()
    }

    /// Returns the median and the scaled median absolute deviation, or `None` for fewer than two distinct
    /// values. Each distinct value counts once, so that neither a sentinel nor a mass of zeros moves them.
    pub fn centre_and_spread(&self) -> Option<(f64, f64)> {
        if self.0.len() < 2 {
            return None;
        }
        let (centre, _) = self.0[self.0.len() / 2];
        Some((centre, self.distance_quantile(centre, 0.5) / NORMAL_MAD))
    }

    /// Returns the distance from `centre` within which this share of the distinct values lie.
    pub fn distance_quantile(&self, centre: f64, share: f64) -> f64 {
        let mut distances: Vec<f64> = self.0.iter().map(|(value, _)| (value - centre).abs()).collect();
        let rank = (distances.len() as f64 * share) as usize;
        *distances.select_nth_unstable_by(rank, f64::total_cmp).1
    }

    /// Returns the edges of up to `bins` bins that hold about equally many rows. No single value counts for
    /// more than one bin's rows.
    pub fn edges(&self, bins: usize) -> Vec<f64> {
        if bins < 2 || self.0.len() < 3 {
            return Vec::new();
        }
        let rows: usize = self.0.iter().map(|(_, rows)| rows).sum();
        let weight = |rows_of_value: usize| rows_of_value.min(rows.div_ceil(bins));
        let total: usize = self.0.iter().map(|(_, rows)| weight(*rows)).sum();
        let mut edges = Vec::new();
        let mut seen = 0;
        for (index, (value, rows)) in self.0.iter().enumerate() {
            let bin_before = seen * bins / total;
            seen += weight(*rows);
            if index == 0 || seen * bins / total > bin_before {
                edges.push(*value);
            }
        }
        edges
    }
}
