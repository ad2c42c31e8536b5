//! One pass over a table's rows, under one set of plans. It drops the rows that are not data, and encodes the rest.

use std::{fs::File, io};

use shoal_dataset::TableWriter;
use shoal_protocol::Format;

use super::{
    Field, FieldType, InputTable, NESTED, RowPosition, SkippedRows,
    cell_stats::ParseRules,
    column::{ColumnEncoder, ColumnPlan, SharedBudget},
    error::{CellError, ConvertError, LocatedCellError},
    offsets::TimeAligner,
    pipeline::{self, BatchRow, RowBatch},
    roles::{FieldRole, FieldRoles, ValueKind},
    totals::TotalRows,
};
use crate::{Progress, Purpose, cell::text_prefix};

/// The most rows from which the first plans are inferred.
const SAMPLE_ROWS: usize = 2000;
const PREVIEW_ROWS: usize = 20;
const PREVIEW_CHARS: usize = 200;
/// A preview of a very wide table has fewer rows, or even shorter cells, so that it takes about this much memory.
const PREVIEW_BYTES: usize = 8 << 20;
/// Encoded cells are hashed and written once they fill about this many bytes.
const WRITE_BYTES: usize = 1 << 16;

/// The files that a pass writes.
pub struct PassOutput {
    pub writer: TableWriter<File>,
    pub kept: Option<KeptColumns>,
}

/// The columns whose text is copied to a CSV file, to be shown beside predictions.
pub struct KeptColumns {
    /// Their indices among the table's fields.
    pub fields: Vec<usize>,
    pub writer: csv::Writer<File>,
}

/// The rows to leave out, as an earlier pass or the training file showed.
#[derive(Clone, Default)]
pub struct RowsToDrop {
    /// A total row that an earlier pass stored as data.
    pub total: Option<RowPosition>,
    /// The values of the target that stand for "missing".
    pub sentinels: Vec<f64>,
}

/// Counts the rows that were dropped because they have no target.
#[derive(Default)]
pub struct UnlabelledRows {
    pub rows: u64,
    /// The first word, such as "NA", that was taken for a missing target.
    pub word: Option<String>,
    /// The number of those rows whose target was a sentinel.
    pub with_sentinel: u64,
}

/// The state of one pass. After `sample` or `store`, its public fields hold the results.
pub struct TablePass<'a> {
    fields: &'a [Field],
    roles: &'a FieldRoles,
    rules: &'a ParseRules,
    /// The index of the target in `columns`.
    target: Option<usize>,
    /// The encoded cells that have not been written yet.
    cells: Vec<u8>,
    /// An encoder for each field whose role is inferred or fixed.
    pub columns: Vec<ColumnEncoder>,
    /// The number of stored rows.
    pub rows: u64,
    pub unlabelled: UnlabelledRows,
    /// The values of the target that this pass treats as missing.
    pub sentinels: Vec<f64>,
    /// The detector of total rows. It is `None` for a file to predict, which gets an answer for every row.
    pub totals: Option<TotalRows>,
    /// The fields that may hold a label such as "Total".
    label_fields: Vec<usize>,
    pub skipped: SkippedRows,
    /// For each field that has no encoder, the number of rows in which it is missing.
    pub missing_counts: Vec<u64>,
    pub preview: Vec<Vec<String>>,
    preview_bytes: usize,
}

fn sparse_entries(cell: &[u8]) -> impl Iterator<Item = (u32, f32)> {
    let (words, _) = cell.as_chunks::<4>();
    words.chunks_exact(2).map(|pair| (u32::from_le_bytes(pair[0]), f32::from_le_bytes(pair[1])))
}

/// Appends a list of `length` floats. A missing list is stored as NaNs.
fn store_vector(cell: &[u8], length: usize, out: &mut Vec<u8>) -> Result<(), CellError> {
    if cell.is_empty() {
        out.extend(f32::NAN.to_le_bytes().repeat(length));
    } else if cell.len() != length * size_of::<f32>() {
        return Err(CellError::WrongListLength(length));
    } else if cell.as_chunks().0.iter().any(|value| f32::from_le_bytes(*value).is_infinite()) {
        return Err(CellError::InfiniteListItem);
    }
    out.extend_from_slice(cell);
    Ok(())
}

/// Returns a cell as the preview shows it, cut to `chars` characters.
fn preview_text(cell: &[u8], field_type: &FieldType, chars: usize) -> String {
    let text = match field_type {
        FieldType::Pixels(shape) | FieldType::Pixels16(shape) => {
            format!("{} image", shape.iter().map(usize::to_string).collect::<Vec<_>>().join("×"))
        }
        FieldType::Vector(length) if !cell.is_empty() => format!("{length} numbers"),
        FieldType::ImageFiles if !cell.is_empty() => "image".to_owned(),
        &NESTED if !cell.is_empty() => "(nested)".to_owned(),
        FieldType::Sparse => {
            let pairs = sparse_entries(cell).take(chars).map(|(index, value)| format!("{index}:{value}"));
            pairs.collect::<Vec<_>>().join(" ")
        }
        _ => text_prefix(cell.trim_ascii(), chars + 1).into_owned(),
    };
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

impl<'a> TablePass<'a> {
    /// `plans` has a plan for each field whose role is inferred or fixed.
    pub fn new(
        table: &'a InputTable,
        roles: &'a FieldRoles,
        rules: &'a ParseRules,
        plans: &[ColumnPlan],
        rows_to_drop: &RowsToDrop,
        purpose: &Purpose,
    ) -> Self {
        let budget = SharedBudget::new(&table.fields, plans);
        let planned = roles
            .per_field
            .iter()
            .enumerate()
            .filter(|(_, role)| matches!(role, FieldRole::Inferred | FieldRole::Fixed(_)));
        let columns = planned.zip(plans).map(|((index, role), plan)| {
            ColumnEncoder::new(
                index,
                &table.fields[index],
                *role,
                *plan,
                roles.target == Some(index),
                &budget,
            )
        });
        let mut columns: Vec<ColumnEncoder> = columns.collect();
        for column in columns.iter_mut().filter(|column| column.plan.value_kind == ValueKind::Date) {
            column.time_aligner = TimeAligner::new(
                &table.fields[column.field].name,
                rules.utc_offset,
                purpose.training_schema(),
            );
        }
        let may_hold_label = |(index, field): (usize, &Field)| {
            // A workbook's column of numbers may still have a word in it.
            let may_have_words =
                field.field_type != FieldType::Numbers || table.reading.format == Some(Format::Xlsx);
            field.field_type.is_text() && may_have_words && roles.target != Some(index)
        };
        Self {
            fields: &table.fields,
            roles,
            rules,
            target: columns.iter().position(|column| column.is_target),
            cells: Vec::new(),
            columns,
            rows: 0,
            unlabelled: UnlabelledRows::default(),
            sentinels: rows_to_drop.sentinels.clone(),
            totals: purpose.needs_target().then(|| TotalRows::new(rows_to_drop.total)),
            label_fields: TotalRows::label_fields(table.fields.iter().enumerate().map(may_hold_label)),
            skipped: SkippedRows::default(),
            missing_counts: vec![0; roles.per_field.len()],
            preview: Vec::new(),
            preview_bytes: 0,
        }
    }

    /// Gathers statistics on the first rows, and writes nothing.
    pub fn sample(mut self, table: &InputTable, progress: &Progress) -> Result<Self, ConvertError> {
        let mut batch = RowBatch::default();
        let read = batch.fill(&mut *table.reader.rows()?, progress);
        batch.rows().take(SAMPLE_ROWS).try_for_each(|row| self.process_row(row, None))?;
        read?;
        self.columns.iter_mut().for_each(|column| column.flush_dictionary_counts(self.rules));
        Ok(self)
    }

    /// Reads every row, and writes it to `output`.
    pub fn store(
        mut self,
        table: &InputTable,
        output: &mut PassOutput,
        progress: &Progress,
    ) -> Result<Self, ConvertError> {
        let mut rows = table.reader.rows()?;
        pipeline::for_each_row(&mut *rows, progress, |row| self.process_row(row, Some(output)))?;
        output.writer.cells(&self.cells)?;
        if let Some(kept) = &mut output.kept {
            kept.writer.flush()?;
        }
        self.skipped = rows.skipped();
        self.columns.iter_mut().for_each(|column| column.flush_dictionary_counts(self.rules));
        Ok(self)
    }

    /// Returns whether the row has no target, and counts it if so.
    #[inline]
    fn lacks_target(&mut self, row: BatchRow) -> bool {
        let Some(target) = self.target.map(|target| &self.columns[target]) else { return false };
        let cell = row.cell(target.field).trim_ascii();
        if target.is_missing_cell(cell, self.rules) {
            if !cell.is_empty() {
                self.unlabelled.word.get_or_insert_with(|| String::from_utf8_lossy(cell).into_owned());
            }
        } else if !self.sentinels.is_empty()
            && target.number(cell, self.rules).is_some_and(|value| self.sentinels.contains(&value))
        {
            self.unlabelled.with_sentinel += 1;
        } else {
            return false;
        }
        self.unlabelled.rows += 1;
        true
    }

    /// Adds a row to the preview, and then drops or encodes it.
    fn process_row(
        &mut self,
        row: BatchRow,
        mut output: Option<&mut PassOutput>,
    ) -> Result<(), ConvertError> {
        let position = row.position;
        let rules = self.rules;
        if self.preview.len() < PREVIEW_ROWS && self.preview_bytes < PREVIEW_BYTES {
            let chars = (PREVIEW_BYTES / self.fields.len()).min(PREVIEW_CHARS);
            let texts: Vec<String> = row
                .cells()
                .zip(self.fields)
                .map(|(cell, field)| preview_text(cell, &field.field_type, chars))
                .collect();
            self.preview_bytes += texts.iter().map(|text| size_of::<String>() + text.len()).sum::<usize>();
            self.preview.push(texts);
        }
        if let Some(totals) = &mut self.totals
            && totals.is_total(row, &self.label_fields, &mut self.columns)
        {
            return Ok(());
        }
        if self.lacks_target(row) {
            for column in &mut self.columns {
                column.count_dropped(row.cell(column.field).trim_ascii(), rules);
            }
            return Ok(());
        }
        self.rows += 1;
        let cells = &mut self.cells;
        let mut columns = self.columns.iter_mut();
        for (field, (cell, role)) in row.cells().zip(&self.roles.per_field).enumerate() {
            match (role, &mut output) {
                (FieldRole::Inferred | FieldRole::Fixed(_), _) => {
                    let column = columns.next().expect("each such field has a column");
                    let stored = column.store(cell.trim_ascii(), position, rules, cells);
                    stored.map_err(|problem| LocatedCellError { position, field, problem })?;
                }
                (FieldRole::Skipped(_), _) => {
                    let text = str::from_utf8(cell.trim_ascii());
                    self.missing_counts[field] +=
                        u64::from(text.is_ok_and(|text| rules.missing.contains(text, false)));
                }
                (FieldRole::Raw, Some(output)) if self.fields[field].field_type == FieldType::Sparse => {
                    output.writer.cells(cells)?;
                    cells.clear();
                    output.writer.sparse(&sparse_entries(cell).collect::<Vec<_>>())?;
                }
                (FieldRole::Raw, _) => match self.fields[field].field_type {
                    FieldType::Vector(length) => {
                        self.missing_counts[field] += u64::from(cell.is_empty());
                        store_vector(cell, length, cells).map_err(|problem| LocatedCellError {
                            position,
                            field,
                            problem,
                        })?;
                    }
                    _ => cells.extend_from_slice(cell),
                },
            }
        }
        if let Some(totals) = &mut self.totals {
            totals.record_stored(position, &mut self.columns);
        }
        let Some(PassOutput { writer, kept }) = output else { return Ok(()) };
        if let Some(KeptColumns { fields, writer: kept }) = kept {
            if let Some(&field) = fields.iter().find(|field| str::from_utf8(row.cell(**field)).is_err()) {
                return Err(
                    LocatedCellError { position, field, problem: rules.malformed.clone().into() }.into()
                );
            }
            kept.write_record(fields.iter().map(|field| row.cell(*field).trim_ascii()))
                .map_err(io::Error::from)?;
        }
        if cells.len() >= WRITE_BYTES {
            writer.cells(cells)?;
            cells.clear();
        }
        Ok(())
    }
}
