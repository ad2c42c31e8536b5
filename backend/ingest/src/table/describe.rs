//! Turns a finished pass into the stored schema, the columns as the user sees them, and warnings.

use shoal_dataset::{self as stored, CellKind, Schema};
use shoal_protocol::{self as shown, ColumnKind};

use super::{
    FieldType, InputTable, SkipReason, UNNAMED,
    column::ColumnEncoder,
    column_warnings::{reason_to_ignore, warning_for},
    error::ContentError,
    pass::{TablePass, UnlabelledRows},
    roles::{FieldRole, FieldRoles, ValueKind},
};
use crate::{Purpose, Request, cell::quoted};

/// What a finished pass found out about a table.
pub struct TableSummary {
    pub schema: Schema,
    /// The columns as the user sees them, including those that were not stored.
    pub columns: Vec<shown::Column>,
    pub warnings: Vec<String>,
}

fn stored_kind(column: &ColumnEncoder) -> CellKind {
    match (column.plan.value_kind, &column.dictionary) {
        (ValueKind::Number, _) if column.plan.is_double => CellKind::Double,
        (ValueKind::Number, _) => CellKind::Number,
        (ValueKind::Date, _) => CellKind::Date,
        (ValueKind::Category, Some(dictionary)) => CellKind::Category { dictionary: dictionary.values() },
        (ValueKind::Category, None) => CellKind::Unused,
    }
}

/// Checks that there is something to learn from the target, and returns a warning if that may pass.
fn check_target(
    column: &ColumnEncoder,
    name: &str,
    kind: &CellKind,
    purpose: &Purpose,
) -> Result<Option<String>, ContentError> {
    let target = name.to_owned();
    let problem = match kind {
        CellKind::Unused => return Err(ContentError::TooManyClasses { target }),
        CellKind::Category { dictionary } if dictionary.len() == 1 => {
            ContentError::SingleClass { target, class: dictionary[0].clone() }
        }
        CellKind::Number | CellKind::Double if column.number_stats.is_constant() => {
            ContentError::ConstantTarget { target }
        }
        _ => return Ok(None),
    };
    fail_or_warn(problem, purpose)
}

/// Makes a problem an error in a training file, and a warning in an upload, which may be for validation.
fn fail_or_warn(problem: ContentError, purpose: &Purpose) -> Result<Option<String>, ContentError> {
    match purpose {
        Purpose::Training => Err(problem),
        Purpose::Upload => Ok(Some(problem.to_string())),
        Purpose::Evaluation(_) | Purpose::Validation(_) | Purpose::Prediction { .. } => Ok(None),
    }
}

/// Returns one warning for each reason, however many columns share it. `ignored` has each column's name and reason.
fn ignored_warnings(ignored: &[(&str, &str)]) -> Vec<String> {
    let mut reasons: Vec<&str> = Vec::new();
    for (_, reason) in ignored {
        if !reasons.contains(reason) {
            reasons.push(reason);
        }
    }
    let warning = |reason: &str| {
        let names: Vec<String> =
            ignored.iter().filter(|(_, other)| *other == reason).map(|(name, _)| quoted(name)).collect();
        match names.len() {
            1 => format!("column {} is ignored: {reason}", names[0]),
            ..=10 => format!("each of the columns {} is ignored: {reason}", names.join(", ")),
            all => format!(
                "each of the columns {} and {} more is ignored: {reason}",
                names[..10].join(", "),
                all - 10
            ),
        }
    };
    reasons.into_iter().map(warning).collect()
}

/// Summarizes a pass whose plans were confirmed. It fails if the table cannot serve the request's purpose.
pub fn describe(
    table: &InputTable,
    roles: &FieldRoles,
    pass: &TablePass,
    request: &Request,
) -> Result<TableSummary, ContentError> {
    let target_name = roles.target.map_or("", |target| &table.fields[target].name);
    match (pass.rows, pass.unlabelled.rows) {
        (0, 0) => return Err(ContentError::NoRows),
        (0, _) => return Err(ContentError::NoLabelledRows { target: target_name.to_owned() }),
        _ => {}
    }
    let mut schema = Schema { rows: pass.rows, shape: roles.shape, ..Schema::default() };
    let mut described = Vec::new();
    let mut warnings = table.warnings.clone();
    let mut ignored = Vec::new();
    let mut columns = pass.columns.iter();
    let is_inferring = request.purpose.training_schema().is_none();
    for (index, (field, role)) in table.fields.iter().zip(&roles.per_field).enumerate() {
        let name = field.name.as_str();
        let mut shown = shown::Column {
            name: name.to_owned(),
            kind: ColumnKind::Ignored,
            missing: pass.missing_counts[index],
            note: None,
            utc_offsets: Vec::new(),
            sentinels: Vec::new(),
        };
        let kind = match (role, &field.field_type) {
            (_, FieldType::Provenance) => continue,
            (_, &UNNAMED) if shown.missing == pass.rows => continue,
            (_, &UNNAMED)
                if is_inferring
                    && Some(index) > roles.target
                    && request.options.target.is_none()
                    && request.labels.is_none() =>
            {
                return Err(ContentError::UnnamedColumn { number: index + 1 });
            }
            (FieldRole::Skipped(reason), field_type) => {
                let is_by_format = *field_type == FieldType::Unusable(*reason)
                    || *field_type == FieldType::ImageFiles
                    || *reason == SkipReason::DataFrameIndex;
                if is_inferring && is_by_format {
                    ignored.push((name, reason.text()));
                }
                shown.note = Some(reason.text().to_owned());
                described.push(shown);
                continue;
            }
            (FieldRole::Raw, field_type) => {
                shown.kind = ColumnKind::Number;
                match field_type {
                    FieldType::Pixels(shape) => CellKind::Pixels { shape: shape.clone() },
                    FieldType::Pixels16(shape) => CellKind::Pixels16 { shape: shape.clone() },
                    FieldType::Vector(length) => CellKind::Vector { length: *length },
                    _ => CellKind::Sparse,
                }
            }
            (FieldRole::Inferred | FieldRole::Fixed(_), _) => {
                let column = columns.next().expect("each such field has a column");
                let kind = stored_kind(column);
                shown.missing = column.missing;
                if kind == CellKind::Date {
                    shown.utc_offsets = column.time_aligner.offsets(&column.cell_stats);
                }
                if column.is_target {
                    warnings.extend(check_target(column, name, &kind, &request.purpose)?);
                    schema.target = Some(schema.columns.len());
                    shown.missing = pass.unlabelled.rows;
                    shown.sentinels = pass.sentinels.iter().map(f64::to_string).collect();
                }
                if column.is_inferred
                    && !column.is_target
                    && let Some(reason) = reason_to_ignore(column, name, &kind)
                {
                    ignored.push((name, reason));
                    shown.note = Some(reason.to_owned());
                } else {
                    shown.note = warning_for(column, name, &kind);
                    warnings.extend(shown.note.iter().map(|note| format!("column {}: {note}", quoted(name))));
                    shown.kind = match column.plan.value_kind {
                        ValueKind::Number => ColumnKind::Number,
                        ValueKind::Category => ColumnKind::Category,
                        ValueKind::Date => ColumnKind::Date,
                    };
                }
                kind
            }
        };
        schema.columns.push(stored::StoredColumn {
            name: name.to_owned(),
            kind,
            ignored: shown.kind == ColumnKind::Ignored,
        });
        described.push(shown);
    }

    let ignored = ignored_warnings(&ignored);
    if schema.columns.iter().filter(|column| !column.ignored).count() < 2 {
        let problem = ContentError::NoUsefulColumn { warnings: ignored.clone() };
        warnings.extend(fail_or_warn(problem, &request.purpose)?);
    }
    warnings.extend(ignored);
    warnings.extend(row_warnings(table, pass, &quoted(target_name)));
    Ok(TableSummary { schema, columns: described, warnings })
}

/// Returns one warning for each kind of row that was left out.
fn row_warnings(table: &InputTable, pass: &TablePass, target: &str) -> Vec<String> {
    let mut warnings = pass.skipped.warnings.clone();
    let UnlabelledRows { rows, word, with_sentinel } = &pass.unlabelled;
    if rows > with_sentinel {
        let hint = word.as_ref().map(|word| {
            format!(
                "; {} counts as no value, unless `--na` lists other words, or none as in `--na ''`",
                quoted(word)
            )
        });
        let rows = rows - with_sentinel;
        let hint = hint.unwrap_or_default();
        warnings.push(format!("rows with no value for the target {target} were dropped: {rows}{hint}"));
    }
    if *with_sentinel > 0 {
        let values: Vec<String> = pass.sentinels.iter().map(f64::to_string).collect();
        warnings.push(format!(
            "rows in which the target {target} is {} were dropped, as that seems to mean \"missing\" (`numeric` keeps them): {with_sentinel}",
            values.join(" or ")
        ));
    }
    if let Some((first, count)) = pass.totals.as_ref().and_then(|totals| totals.left_out) {
        warnings.push(format!(
            "total rows, such as that at {}, were left out: {count}",
            table.reader.locate(first)
        ));
    }
    if pass.skipped.empty_rows > 0 {
        warnings.push(format!("empty rows were skipped: {}", pass.skipped.empty_rows));
    }
    warnings
}
