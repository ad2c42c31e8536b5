//! Drives a conversion: infers the columns' plans from a sample, stores the table, and starts again if the
//! whole table overturns the plans.

use std::{fs::File, io, path::Path};

use shoal_dataset::{Schema, TableWriter};
use shoal_protocol::{DatasetTask, Description, Format, Preview, ReadingOptions, ReadingVersion};

use super::{
    FieldType, InputTable, NESTED,
    cell_stats::ParseRules,
    column::ColumnPlan,
    describe::{TableSummary, describe},
    error::{ConvertError, RoleError},
    has_text_cells,
    infer::{Inference, infer, matches_plan},
    names,
    pass::{KeptColumns, PassOutput, RowsToDrop, TablePass},
    roles::{self, FieldRole, FieldRoles, ValueKind},
};
use crate::{
    ConversionEnv, Error, Ingested, Purpose, Request,
    cell::{date, missing::MissingValues, number},
    text::MalformedText,
};

/// The limit on passes. Each discovery of the columns' kinds, a total row, a sentinel or the numbers'
/// precision needs another pass.
const MAX_PASSES: usize = 6;
/// The limit on the size of the column names in an error, which a server keeps for a while.
const MAX_LISTED_BYTES: usize = 64 << 10;

/// Combines this file's options with those of the training file, which fill in what this file's leave open.
fn parse_rules(options: &ReadingOptions, purpose: &Purpose) -> ParseRules {
    let trained = purpose.training_schema().map(|training| &training.reading);
    let na = options.na.as_ref().or(trained.and_then(|trained| trained.na.as_ref()));
    // A usual form is left to the usual parser, so that this file's own dates can show another order.
    let is_unusual =
        |format: &String| date::sample_date(format).is_some_and(|text| date::parse(&text).is_none());
    let date_format = options.date_format.clone().or_else(|| trained?.date_format.clone().filter(is_unusual));
    let sample_date = date_format.as_deref().and_then(date::sample_date);
    ParseRules {
        missing: MissingValues::new(na.map(Vec::as_slice)),
        numeric_dates: sample_date.is_some_and(|text| number::parse(&text).is_some()),
        date_format,
        utc_offset: options
            .utc_offset
            .as_ref()
            .or(trained.and_then(|trained| trained.utc_offset.as_ref()))
            .and_then(|text| date::parse_offset(text)),
        version: purpose.training_schema().map_or(ReadingVersion::CURRENT, |training| training.version),
        malformed: MalformedText::new(options),
    }
}

/// Returns the index of a column that `keep` names.
fn find_kept_field(table: &InputTable, wanted: &str) -> Result<usize, RoleError> {
    let index = names::find(&table.fields, "keep", wanted)?;
    match table.fields[index].field_type {
        FieldType::Pixels(_)
        | FieldType::Pixels16(_)
        | FieldType::ImageFiles
        | FieldType::Vector(_)
        | FieldType::Sparse
        | NESTED => Err(RoleError::KeptHasManyValues(wanted.to_owned())),
        _ => Ok(index),
    }
}

/// Creates the files that a pass writes, replacing those of an earlier pass.
fn create_output(
    table: &InputTable,
    purpose: &Purpose,
    destination: &Path,
    env: &ConversionEnv,
) -> Result<PassOutput, ConvertError> {
    let mut kept = None;
    if let Purpose::Prediction { keep, kept_path, .. } = purpose {
        let fields: Vec<usize> =
            keep.iter().map(|wanted| find_kept_field(table, wanted)).collect::<Result<_, _>>()?;
        let file = File::create(kept_path)?;
        if !fields.is_empty() {
            kept = Some(KeptColumns { fields, writer: csv::Writer::from_writer(file) });
        }
    }
    Ok(PassOutput {
        writer: TableWriter::new(File::create(destination)?, env.scratch, env.max_write_bytes)?,
        kept,
    })
}

/// Converts an open table to a data set at `destination`.
pub fn convert(
    mut table: InputTable,
    request: &Request,
    destination: &Path,
    env: &ConversionEnv,
) -> Result<Ingested, Error> {
    let training = request.purpose.training_schema();
    names::rename_ignored_duplicates(
        &mut table.fields,
        &training.map_or(&request.options, |trained| &trained.reading).ignore,
    );
    names::renumber(&mut table.fields, request).map_err(|problem| table.source.error(problem))?;
    store(&table, request, destination, env).map_err(|error| {
        let suggests_columns = error.concerns_target() && training.is_none();
        let mut error = error.into_error(&table);
        if suggests_columns && let Error::Unreadable { columns, .. } = &mut error {
            *columns = possible_targets(&table);
        }
        error
    })
}

/// Returns the names of the first columns that could be the target.
fn possible_targets(table: &InputTable) -> Vec<String> {
    let listed = table.fields.iter().filter(|field| field.field_type.is_text());
    let mut bytes = 0;
    let fits = |name: &String| {
        bytes += size_of::<String>() + name.len();
        bytes <= MAX_LISTED_BYTES
    };
    listed.map(|field| field.name.clone()).take_while(fits).collect()
}

/// Repeats passes over the table until one of them confirms the plans that it was stored with.
fn store(
    table: &InputTable,
    request: &Request,
    destination: &Path,
    env: &ConversionEnv,
) -> Result<Ingested, ConvertError> {
    let purpose = &request.purpose;
    let training = purpose.training_schema();
    let roles = roles::assign(table, request)?;
    let rules = parse_rules(&request.options, purpose);
    let kinds = roles.per_field.iter().filter_map(|role| match role {
        FieldRole::Inferred => Some(ValueKind::Number),
        FieldRole::Fixed(value_kind) => Some(*value_kind),
        FieldRole::Skipped(_) | FieldRole::Raw => None,
    });
    let mut plans: Vec<ColumnPlan> =
        kinds.map(|value_kind| ColumnPlan { value_kind, convention: Some(0), is_double: false }).collect();
    let inherited =
        training.iter().flat_map(|training| &training.columns).flat_map(|column| &column.sentinels);
    let mut rows_to_drop =
        RowsToDrop { total: None, sentinels: inherited.filter_map(|text| text.parse().ok()).collect() };
    // Decoding images for a sample would decide nothing.
    if table.reading.format != Some(Format::Images) {
        let sample = TablePass::new(table, &roles, &rules, &plans, &rows_to_drop, purpose)
            .sample(table, env.progress)?;
        plans = infer(table, &sample.columns, training).plans;
    }

    for _ in 0..MAX_PASSES {
        let mut output = create_output(table, purpose, destination, env)?;
        let pass = TablePass::new(table, &roles, &rules, &plans, &rows_to_drop, purpose).store(
            table,
            &mut output,
            env.progress,
        )?;
        let inference = infer(table, &pass.columns, training);
        if let Some(total) = pass.totals.as_ref().and_then(|totals| totals.find_missed(&pass.columns)) {
            rows_to_drop.total = Some(total);
        } else if let Some(error) = inference.first_error {
            return Err(ConvertError::Cell(error));
        } else if !pass.columns.iter().zip(&inference.plans).all(|(column, plan)| matches_plan(column, plan))
        {
            plans = inference.plans;
        } else if let found @ [_, ..] = &target_sentinels(table, &pass, request)[..] {
            rows_to_drop.sentinels = found.to_vec();
        } else {
            let (mut ingested, schema) = summarize(table, request, &roles, &rules, pass, inference)?;
            let stored = output.writer.finish(schema)?;
            ingested.description.bytes = stored.bytes;
            ingested.description.sha256 = stored.sha256;
            if training.is_none() {
                let stored = shoal_dataset::StoredTable::open(destination).map_err(io::Error::other)?;
                ingested.description.warnings.extend(shoal_dataset::leakage_warnings(&stored));
            }
            env.progress.start_part(0, 1);
            env.progress.report(1, 1);
            return Ok(ingested);
        }
    }
    Err(table.source.error("the file changed while it was being read").into())
}

/// Returns the values that seem to stand for a missing target. There are none if they are already known, or if
/// `numeric` names the target.
fn target_sentinels(table: &InputTable, pass: &TablePass, request: &Request) -> Vec<f64> {
    let Some(target) = pass.columns.iter().find(|column| column.is_target) else { return Vec::new() };
    let is_named = |wanted: &String| {
        names::find(&table.fields, "numeric", wanted).is_ok_and(|index| index == target.field)
    };
    let options = &request.options;
    if request.purpose.training_schema().is_some()
        || !pass.sentinels.is_empty()
        || options.numeric.iter().any(is_named)
    {
        return Vec::new();
    }
    target.number_stats.sentinels(target.cell_stats.present).iter().map(|sentinel| sentinel.value).collect()
}

/// Describes the data set, apart from its file's size and hash. It consumes the pass, so that the dictionaries
/// are freed before the schema, which has a copy of their values, is written out.
fn summarize(
    table: &InputTable,
    request: &Request,
    roles: &FieldRoles,
    rules: &ParseRules,
    pass: TablePass,
    inference: Inference,
) -> Result<(Ingested, Schema), ConvertError> {
    let trained = request.purpose.training_schema().map(|training| &training.reading);
    let TableSummary { schema, columns, warnings } = describe(table, roles, &pass, request)?;
    let classes = schema.classes();
    let own_task = if classes.is_empty() { DatasetTask::Regression } else { DatasetTask::Classification };
    let task = trained.and_then(|trained| trained.task).unwrap_or(own_task);
    let target =
        roles.target.map_or(names::label_column(request), |target| &table.fields[target].name).to_owned();
    let mut reading =
        ReadingOptions { target: Some(target.clone()), task: Some(task), ..table.reading.clone() };
    if reading.format.is_some_and(has_text_cells) {
        reading.decimal = reading.decimal.or(inference.decimal);
        reading.date_format = rules.date_format.clone().or(inference.date_format);
        reading.na = reading.na.or_else(|| trained?.na.clone());
        reading.utc_offset = reading.utc_offset.or_else(|| trained?.utc_offset.clone());
    }
    let description = Description {
        bytes: 0,
        sha256: String::new(),
        rows: pass.rows,
        features: schema.features(),
        task,
        target,
        classes,
        columns,
        reading,
        reading_version: rules.version,
        other_splits: table.other_splits.clone(),
        warnings,
    };
    let preview = Preview {
        columns: table.fields.iter().map(|field| field.name.clone()).collect(),
        rows: pass.preview,
    };
    Ok((Ingested { description, preview }, schema))
}
