//! Warns of two things that make a validation score too optimistic: an input that leaks the target, and a
//! random split of rows that are in time order.

use std::collections::{HashMap, HashSet};

use crate::{CellKind, RowSubset, StoredColumn, StoredTable, sample::RowSample};

/// In fewer rows a column may match the target by chance.
const MIN_ROWS: usize = 30;
const MAX_WARNINGS: usize = 5;
/// A leaking column may miss this share of the rows outside the commonest class.
const MAX_MISSED_SHARE: f64 = 0.02;
/// A numeric column leaks a regression's target if their correlation is above this.
const MIN_CORRELATION: f64 = 0.9999;
/// Rows are in time order if this share of the changes of date go one way, and there are enough of them.
const MIN_ORDERED_SHARE: f64 = 0.99;
const MIN_DATE_CHANGES: usize = 10;

/// Returns whether each class has a key of its own, which nearly all its rows have. `keys` and `classes` hold
/// one entry for each row, and `class_sizes` is indexed by a class's bits.
fn identifies_classes(
    keys: impl Iterator<Item = u64>,
    classes: &[f64],
    class_sizes: &HashMap<u64, usize>,
) -> bool {
    let commonest = class_sizes.values().max().copied().unwrap_or_default();
    let allowed_misses = (MAX_MISSED_SHARE * (classes.len() - commonest) as f64) as usize;
    let mut pairs: HashMap<(u64, u64), usize> = HashMap::new();
    for (key, class) in keys.zip(classes) {
        *pairs.entry((class.to_bits(), key)).or_default() += 1;
        if pairs.len() > class_sizes.len() + allowed_misses {
            return false;
        }
    }
    let majority_pairs = pairs.iter().filter(|((class, _), rows)| 2 * **rows > class_sizes[class]);
    let keys: HashSet<u64> = majority_pairs.clone().map(|((_, key), _)| *key).collect();
    keys.len() == class_sizes.len()
        && majority_pairs.map(|(_, rows)| rows).sum::<usize>() + allowed_misses >= classes.len()
}

/// Returns Pearson's correlation over the rows that have a value, or 0 unless most rows have one.
fn correlation(values: &[f64], targets: &[f64]) -> f64 {
    let pairs = || values.iter().zip(targets).filter(|(value, _)| !value.is_nan());
    let count = pairs().count();
    let value_sum = pairs().fold(0.0, |sum, (value, _)| sum + value);
    let target_sum = pairs().fold(0.0, |sum, (_, target)| sum + target);
    let mut product = 0.0;
    let mut value_squares = 0.0;
    let mut target_squares = 0.0;
    for (value, target) in pairs() {
        let value = value - value_sum / count as f64;
        let target = target - target_sum / count as f64;
        product += value * target;
        value_squares += value * value;
        target_squares += target * target;
    }
    if 2 * count > values.len() { product / (value_squares * target_squares).sqrt() } else { 0.0 }
}

/// Returns a warning for each input that almost determines the target, up to `MAX_WARNINGS`.
pub fn leakage_warnings(table: &StoredTable) -> Vec<String> {
    let schema = table.schema();
    let sample = RowSample::new(table, &RowSubset::All(schema.rows));
    let Some((offset, target)) = schema.target_cell() else { return Vec::new() };
    let Some(targets) = sample.column(offset, &target.kind) else { return Vec::new() };
    if targets.len() < MIN_ROWS {
        return Vec::new();
    }
    let mut class_sizes = HashMap::new();
    targets.iter().for_each(|class| *class_sizes.entry(class.to_bits()).or_default() += 1);
    let is_leak = |&(offset, column): &(usize, &StoredColumn)| {
        let Some(values) = sample.column(offset, &column.kind) else { return false };
        let is_category = matches!(column.kind, CellKind::Category { .. });
        if !matches!(target.kind, CellKind::Category { .. }) {
            return !is_category && correlation(&values, &targets).abs() > MIN_CORRELATION;
        }
        // A column such as a date of cancellation or an amount refunded separates two classes just by being
        // present.
        let is_blank = |value: &f64| u64::from(value.is_nan() || (*value == 0.0 && !is_category));
        (2..=targets.len() / 3).contains(&class_sizes.len())
            && (identifies_classes(values.iter().map(|value| value.to_bits()), &targets, &class_sizes)
                || identifies_classes(values.iter().map(is_blank), &targets, &class_sizes))
    };
    let warning = |(_, StoredColumn { name, .. }): (usize, &StoredColumn)| {
        format!(
            "column {name:?} gives the target {:?} away, so the score may flatter; if it is not known when you predict, `ignore` it",
            target.name
        )
    };
    schema.inputs().filter(is_leak).take(MAX_WARNINGS).map(warning).collect()
}

/// Returns a warning if the rows are sorted by a date. Call it when the validation rows are drawn at random.
pub fn time_order_warning(table: &StoredTable) -> Option<String> {
    let sample = RowSample::new(table, &RowSubset::All(table.schema().rows));
    let mut dates = table.schema().cells().filter(|(_, column)| column.kind == CellKind::Date);
    dates.find_map(|(offset, StoredColumn { name, kind, .. })| {
        let mut times = sample.column(offset, kind)?;
        times.retain(|time| !time.is_nan());
        times.dedup();
        let changes = times.len().saturating_sub(1);
        if changes < MIN_DATE_CHANGES {
            return None;
        }
        let ascending_share = times.windows(2).filter(|pair| pair[0] < pair[1]).count() as f64 / changes as f64;
        let sorting_advice = match ascending_share {
            MIN_ORDERED_SHARE.. => "",
            _ if 1.0 - ascending_share >= MIN_ORDERED_SHARE => "sort the oldest first, and ",
            _ => return None,
        };
        Some(format!(
            "the rows are in time order by {name:?}, so a random split flatters a model that will be used on later rows; \
             {sorting_advice}validate on the tail with `--validation-split tail`, or `validation.split` in a spec"
        ))
    })
}
