//! Infers a plan for each column from its statistics, or finds the cell that rules out every plan.

use std::collections::BTreeSet;

use shoal_protocol::ReadingOptions;

use super::{
    FieldType, InputTable,
    cell_stats::{CellStats, ExampleCell, MAX_TRACKED_WORDS, ParseCounts},
    column::{ColumnEncoder, ColumnPlan},
    error::{BadCell, CellError, ColumnOrigin, Expected, LocatedCellError},
    locale::LocaleResolver,
    names,
    roles::ValueKind,
};
use crate::{
    TrainingSchema,
    cell::{
        date,
        number::{COMMA, POINT},
    },
};

/// A target with up to this many distinct whole numbers holds classes.
pub const FEW_CLASSES: usize = 20;
/// So does a target with up to this many, if they count up and it has a name such as "label".
const MANY_CLASSES: usize = 1000;

/// What was inferred from the rows of one pass.
pub struct Inference {
    /// The plan for each encoded column.
    pub plans: Vec<ColumnPlan>,
    /// The earliest cell that fits no plan. It counts only if the pass read the whole file.
    pub first_error: Option<LocatedCellError>,
    /// The `decimal` option that would read the file in the same way.
    pub decimal: Option<String>,
    /// The `date_format` option that would read the file in the same way.
    pub date_format: Option<String>,
}

/// Returns whether the numbers are all whole and some have a leading zero, as postal codes do.
pub fn are_codes(cell_stats: &CellStats) -> bool {
    let numbers = &cell_stats.numbers;
    cell_stats.zero_padded.is_some()
        && numbers.only.iter().all(Option::is_none)
        && numbers.ambiguous_example().is_none()
}

/// Returns the kind of most cells. Many distinct words among numbers are codes, such as ticket ids, and not typos.
fn majority_kind(cell_stats: &CellStats) -> ValueKind {
    let is_majority = |count: u64| {
        let others = cell_stats.present - count;
        count > others && (cell_stats.words.len() < MAX_TRACKED_WORDS || others * 10 <= cell_stats.present)
    };
    let all_dates = cell_stats.present > 0 && cell_stats.dates.count == cell_stats.present;
    match (is_majority(cell_stats.numbers.count), is_majority(cell_stats.dates.count)) {
        (true, _) if !all_dates && are_codes(cell_stats) => ValueKind::Category,
        (true, _) if !all_dates => ValueKind::Number,
        (_, true) => ValueKind::Date,
        _ => ValueKind::Category,
    }
}

/// Returns whether a target's numbers are classes, and not a quantity.
fn are_classes(cell_stats: &CellStats, convention: usize, name: &str) -> bool {
    let whole = |bits: &[Option<u64>; 2]| {
        let value = f64::from_bits(bits[convention].or(bits[1 - convention])?);
        (value.fract() == 0.0 && value.abs() < 1e15).then_some(value as i64)
    };
    let values: Option<BTreeSet<i64>> =
        cell_stats.values.as_ref().and_then(|all| all.iter().map(whole).collect());
    let Some(distinct) = values else { return false };
    let Some((&min, &max)) = distinct.first().zip(distinct.last()) else { return false };
    let values = distinct.len();
    let counts_up = (0..=1).contains(&min) && max < 2 * values as i64;
    let repeat = values <= 2 || cell_stats.present >= 2 * values as u64;
    match values {
        _ if cell_stats.with_unit > 0 => false,
        ..=FEW_CLASSES => repeat || counts_up,
        _ => values <= MANY_CLASSES && counts_up && names::suggests_classes(name),
    }
}

/// Returns a cell that cannot be stored in a column of this kind.
fn find_misfit<'a>(
    column: &'a ColumnEncoder,
    value_kind: ValueKind,
    reading: &ReadingOptions,
) -> Option<BadCell<'a>> {
    let cell_stats = &column.cell_stats;
    let wrong_kind = |cell: &'a ExampleCell, expected: Expected| {
        let origin = match (column.is_target, column.is_inferred) {
            (true, true) => ColumnOrigin::InferredTarget,
            (true, false) => ColumnOrigin::FixedTarget,
            (false, true) => ColumnOrigin::InferredInput,
            (false, false) => ColumnOrigin::FixedInput,
        };
        let is_before_values = [&cell_stats.numbers.first, &cell_stats.dates.first]
            .into_iter()
            .flatten()
            .all(|first| cell.position < first.position);
        let may_be_header = is_before_values && reading.header == Some(false);
        (cell, CellError::WrongKind { text: cell.text.clone(), expected, origin, may_be_header })
    };
    match value_kind {
        ValueKind::Category => None,
        ValueKind::Date if column.is_target => {
            Some((cell_stats.dates.first.as_ref()?, CellError::DateTarget))
        }
        ValueKind::Date => match &cell_stats.not_date {
            Some(cell) => Some(wrong_kind(cell, Expected::Date)),
            None => column.time_aligner.ambiguity(cell_stats),
        },
        ValueKind::Number => match (&cell_stats.not_number, &cell_stats.infinite, &cell_stats.units[..]) {
            (Some(word), ..) => Some(wrong_kind(word, Expected::Number)),
            (_, Some(infinite), _) => Some(wrong_kind(infinite, Expected::FiniteNumber)),
            (.., [(_, one), (_, other)]) => {
                Some((other, CellError::MixedUnits(one.text.clone(), other.text.clone())))
            }
            (.., [('%', cell)]) if cell_stats.with_unit < cell_stats.present => {
                Some((cell, CellError::MixedPercentages(cell.text.clone())))
            }
            _ => None,
        },
    }
}

/// Returns one format that, given back as an option, reads every column of dates as it was read. Each column
/// comes with its convention.
fn date_format(columns: &[(&ParseCounts, Option<usize>)]) -> Option<String> {
    let ordered = columns.iter().filter_map(|(counts, convention)| {
        let example =
            counts.only.iter().flatten().next().map(|cell| &**cell).or(counts.ambiguous_example())?;
        Some((example, (*convention)?))
    });
    let ordered: Vec<(&ExampleCell, usize)> = ordered.collect();
    match ordered.first() {
        Some((example, convention)) => ordered
            .iter()
            .all(|(_, other)| other == convention)
            .then(|| date::format_of(&example.text, *convention)),
        None => (!columns.is_empty()).then(|| "%Y-%m-%d".to_owned()),
    }
}

/// Infers every column's plan from the statistics that a pass gathered.
pub fn infer(table: &InputTable, columns: &[ColumnEncoder], training: Option<&TrainingSchema>) -> Inference {
    let kind_of = |column: &ColumnEncoder| {
        if column.is_inferred { majority_kind(&column.cell_stats) } else { column.plan.value_kind }
    };
    let is_text = |column: &ColumnEncoder| {
        matches!(
            table.fields[column.field].field_type,
            FieldType::Text | FieldType::Categories | FieldType::Index
        )
    };
    let text_columns =
        |value_kind| columns.iter().filter(move |column| is_text(column) && kind_of(column) == value_kind);
    let numbers = LocaleResolver::for_numbers(
        text_columns(ValueKind::Number).map(|column| &column.cell_stats.numbers),
        &table.reading,
        training,
    );
    let dates = LocaleResolver::for_dates(
        text_columns(ValueKind::Date).map(|column| &column.cell_stats.dates),
        &table.reading,
        training,
    );

    let mut plans = Vec::new();
    let mut errors = Vec::new();
    let mut date_columns = Vec::new();
    let mut has_decimal_comma = false;
    for column in columns {
        let cell_stats = &column.cell_stats;
        let mut value_kind = kind_of(column);
        let resolved = match value_kind {
            ValueKind::Date => dates.resolve(&cell_stats.dates),
            _ if !is_text(column) => Ok(Some(POINT)),
            ValueKind::Number => numbers.resolve(&cell_stats.numbers),
            ValueKind::Category => {
                Ok(numbers.resolve(&cell_stats.numbers).unwrap_or(numbers.file_convention()))
            }
        };
        let convention = resolved.as_ref().ok().copied().flatten();
        let error = find_misfit(column, value_kind, &table.reading).or(resolved.err());
        errors.extend(error.map(|(cell, problem)| LocatedCellError {
            position: cell.position,
            field: column.field,
            problem,
        }));
        has_decimal_comma |= value_kind == ValueKind::Number && convention == Some(COMMA);
        if value_kind == ValueKind::Number
            && are_classes(cell_stats, convention.unwrap_or(POINT), &table.fields[column.field].name)
        {
            value_kind = ValueKind::Category;
        } else if value_kind == ValueKind::Date {
            date_columns.push((&cell_stats.dates, convention));
        }
        // What a model is given for one row must not depend on the other rows of the file.
        let is_double =
            value_kind == ValueKind::Number && (training.is_some() || column.number_stats.needs_double());
        plans.push(ColumnPlan { value_kind, convention, is_double });
    }
    let convention = if has_decimal_comma { COMMA } else { POINT };
    // When `decimal` is given back as an option, it must not change how a category such as "1,234" is stored.
    let is_unaffected = |(column, plan): (&ColumnEncoder, &ColumnPlan)| {
        !is_text(column)
            || plan.convention == Some(convention)
            || column.cell_stats.numbers.ambiguous_example().is_none()
    };
    let has_one_separator = !numbers.is_mixed() && columns.iter().zip(&plans).all(is_unaffected);
    Inference {
        plans,
        first_error: errors.into_iter().min_by_key(|error| error.position),
        decimal: has_one_separator.then(|| if has_decimal_comma { "," } else { "." }.to_owned()),
        date_format: date_format(&date_columns),
    }
}

/// Returns whether the column was stored exactly as `plan` would have stored it.
pub fn matches_plan(column: &ColumnEncoder, plan: &ColumnPlan) -> bool {
    let counts = if plan.value_kind == ValueKind::Date {
        &column.cell_stats.dates
    } else {
        &column.cell_stats.numbers
    };
    column.plan.value_kind == plan.value_kind
        && column.plan.is_double == plan.is_double
        && (column.plan.convention == plan.convention || counts.ambiguous_example().is_none())
}
