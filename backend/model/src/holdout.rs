//! Divides a run's data into the rows that it trains on and the rows that it validates on.

use std::sync::Arc;

use shoal_dataset::{RowSubset, SplitMethod, StoredTable};
use shoal_protocol::{Spec, Split, ValidationSpec};

/// Some rows of a table.
pub type TableSubset = (Arc<StoredTable>, RowSubset);

/// Returns the training rows, and the validation rows if the run has any.
///
/// `validation_table` is the validation data, if that is not held out of `table`. A table that is split must
/// have at least two rows.
pub fn split_for_validation(
    spec: &Spec,
    table: StoredTable,
    validation_table: Option<StoredTable>,
) -> (TableSubset, Option<TableSubset>) {
    let whole = |table: StoredTable| {
        let rows = RowSubset::All(table.schema().rows);
        (Arc::new(table), rows)
    };
    let validation = if spec.validates() { spec.validation.clone() } else { None };
    let Some(ValidationSpec { fraction: Some(fraction), split, seed, .. }) = validation else {
        return (whole(table), validation_table.map(whole));
    };
    let method = match split.unwrap_or_default() {
        Split::Random | Split::Given => SplitMethod::Random,
        Split::Stratified => SplitMethod::Stratified,
        Split::Tail => SplitMethod::Tail,
    };
    let rows = table.schema().rows;
    let held_out = ((rows as f64 * fraction).round() as u64).clamp(1, rows - 1);
    let (training, validation) = RowSubset::split(&table, held_out, method, seed.unwrap_or_default());
    let table = Arc::new(table);
    ((table.clone(), training), Some((table, validation)))
}
