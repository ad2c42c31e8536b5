//! Decides which numeric columns are also encoded as bins.
//!
//! Bins let a model follow a target that changes abruptly with a column. Where the target is smooth in the
//! column, a model only uses them to fit noise.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{CellKind, sample::ValueCounts};

/// Only this many of the commonest classes are tested against a column.
const MAX_CLASSES_TESTED: usize = 8;
/// A bin with fewer rows is left out of the test.
const MIN_BIN_ROWS: f64 = 3.0;
/// Noise gives a normalised squared curvature of 1 for each bin, on average. A column needs this much for
/// each bin, and `CURVATURE_MARGIN` besides.
const MIN_CURVATURE_PER_BIN: f64 = 3.0;
const CURVATURE_MARGIN: f64 = 10.0;

/// Tests columns against the target, on a sample of rows.
pub struct BinSelector {
    max_bins: usize,
    /// The targets to test: (series, sampled rows). A regression has one series. A classification has a
    /// 0-or-1 indicator for each of its commonest classes.
    targets: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Default)]
struct TargetSums {
    rows: f64,
    sum: f64,
    squares: f64,
}

impl TargetSums {
    fn add(&mut self, value: f64) {
        *self = Self { rows: self.rows + 1.0, sum: self.sum + value, squares: self.squares + value * value };
    }

    fn mean(self) -> f64 {
        self.sum / self.rows
    }

    fn variance(self) -> f64 {
        self.squares / self.rows - self.mean() * self.mean()
    }
}

/// Returns whether each bin's mean target lies farther from the midpoint of its neighbours' than chance
/// explains.
fn is_rough(bins_of_rows: &[Option<usize>], bins: usize, targets: &[f64]) -> bool {
    let mut overall = TargetSums::default();
    let mut per_bin = vec![TargetSums::default(); bins];
    for (bin, target) in
        bins_of_rows.iter().zip(targets).filter_map(|(bin, target)| Some(((*bin)?, target - targets[0])))
    {
        overall.add(target);
        per_bin[bin].add(target);
    }
    per_bin.retain(|bin| bin.rows >= MIN_BIN_ROWS);
    let variance_of_mean = |bin: TargetSums| bin.variance().max(overall.variance()) / bin.rows;
    let squared_curvatures = per_bin.array_windows().map(|&[before, middle, after]| {
        let curvature = middle.mean() - (before.mean() + after.mean()) / 2.0;
        curvature * curvature
            / (variance_of_mean(middle) + (variance_of_mean(before) + variance_of_mean(after)) / 4.0)
    });
    let count = squared_curvatures.len() as f64;
    squared_curvatures.sum::<f64>() > MIN_CURVATURE_PER_BIN * count + CURVATURE_MARGIN
}

impl BinSelector {
    /// `targets` holds the target of each sampled row, and `kind` is the kind of the target's column.
    pub fn new(max_bins: usize, targets: Vec<f64>, kind: &CellKind) -> Self {
        if !matches!(kind, CellKind::Category { .. }) {
            return Self { max_bins, targets: vec![targets] };
        }
        let mut sizes: BTreeMap<u32, usize> = BTreeMap::new();
        targets.iter().for_each(|code| *sizes.entry(*code as u32).or_default() += 1);
        let mut classes: Vec<(u32, usize)> = sizes.into_iter().collect();
        classes.sort_by_key(|(_, size)| Reverse(*size));
        let indicator = |(class, _): &(u32, usize)| {
            targets.iter().map(|code| f64::from(*code as u32 == *class)).collect()
        };
        Self { max_bins, targets: classes.iter().take(MAX_CLASSES_TESTED).map(indicator).collect() }
    }

    /// Returns the edges of a column's bins, or none if it would not benefit. `values` holds the column's
    /// value in each sampled row.
    pub fn edges(&self, values: &[f64], distribution: &ValueCounts) -> Vec<f64> {
        let edges = distribution.edges(self.max_bins);
        if edges.is_empty() {
            return edges;
        }
        let bin = |value: &f64| (!value.is_nan()).then(|| edges.partition_point(|edge| edge < value));
        let bins_of_rows: Vec<Option<usize>> = values.iter().map(bin).collect();
        let benefits = self.targets.iter().any(|targets| is_rough(&bins_of_rows, edges.len() + 1, targets));
        if benefits { edges } else { Vec::new() }
    }
}
