//! Reads Arrow's IPC file format, which is also Feather, and its stream format.

mod cells;
mod sizes;

use std::{io::BufReader, ops::Range};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use csv::ByteRecord;
use shoal_protocol::Format;

use self::{
    cells::CellFormatter,
    sizes::{IpcLayout, damaged_error},
};
use super::{context::ReadContext, dataframe::DataFrameMetadata};
use crate::{
    ConversionEnv, Error,
    file_set::ExtractedFile,
    limits::MAX_COLUMNS,
    source::CellByteCounter,
    table::{Field, FieldType, InputTable, RowCursor, RowPosition, TableReader, names},
};

struct ArrowReader<'a> {
    file: ExtractedFile,
    env: &'a ConversionEnv<'a>,
    layout: IpcLayout,
    field_types: Vec<FieldType>,
}

impl ArrowReader<'_> {
    fn batches(&self) -> Result<Box<dyn RecordBatchReader>, Error> {
        let source = &self.file.source;
        let file = BufReader::new(source.open(self.env)?.file);
        source.catch_panic(|| {
            let batches = match self.layout.is_stream {
                true => StreamReader::try_new(file, None).map(|reader| Box::new(reader) as _),
                false => FileReader::try_new(file, None).map(|reader| Box::new(reader) as _),
            };
            batches.map_err(|error| damaged_error(source, error))
        })
    }

    /// Returns the next batch that has rows.
    fn next_batch(&self, batches: &mut dyn RecordBatchReader) -> Result<Option<RecordBatch>, Error> {
        let source = &self.file.source;
        source.catch_panic(|| {
            for batch in batches {
                self.env.progress.check()?;
                let batch = batch.map_err(|error| damaged_error(source, error))?;
                if batch.num_rows() > 0 {
                    return Ok(Some(batch));
                }
            }
            Ok(None)
        })
    }
}

/// Opens the file, and infers its columns' types from the first batch.
pub fn open<'a>(
    file: ExtractedFile,
    context @ ReadContext { env, .. }: ReadContext<'a>,
) -> Result<InputTable<'a>, Error> {
    let source = file.source.clone();
    let reading = context.options_for(Format::Arrow)?;
    let (opened, length) = source.open_seekable("Arrow", env)?;
    let layout = source.catch_panic(|| sizes::check(&opened, length, &source, env))?;
    let mut arrow = ArrowReader { file, env, layout, field_types: Vec::new() };
    let mut batches = arrow.batches()?;
    let schema = batches.schema();
    if schema.fields().len() > MAX_COLUMNS {
        return Err(source.error(format!("it is past the limit of {MAX_COLUMNS} columns")));
    }
    names::check_length(schema.fields().iter().map(|field| field.name().as_str()))
        .map_err(|problem| source.error(problem))?;
    let first = arrow.next_batch(&mut *batches)?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone()));
    arrow.field_types = source.catch_panic(|| Ok(first.columns().iter().map(cells::field_type).collect()))?;
    let declared =
        DataFrameMetadata::new(Some(&schema), |key| schema.metadata().get(key).map(String::as_str));
    let fields: Vec<Field> = schema
        .fields()
        .iter()
        .zip(&arrow.field_types)
        .map(|(field, field_type)| declared.field(field.name(), field_type.clone()))
        .collect();
    Ok(declared.map_values(InputTable::new(source, fields, reading, arrow), context))
}

struct ArrowCursor<'a> {
    arrow: &'a ArrowReader<'a>,
    batches: Box<dyn RecordBatchReader>,
    /// A formatter for each column of the current batch.
    formatters: Vec<CellFormatter>,
    left_in_batch: Range<usize>,
    done: u64,
    cell: Vec<u8>,
    bytes: CellByteCounter,
}

impl TableReader for ArrowReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(ArrowCursor {
            arrow: self,
            batches: self.batches()?,
            formatters: Vec::new(),
            left_in_batch: 0..0,
            done: 0,
            cell: Vec::new(),
            bytes: CellByteCounter::default(),
        }))
    }
}

impl RowCursor for ArrowCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let ArrowReader { file: ExtractedFile { source, .. }, env, layout, field_types } = self.arrow;
        if self.left_in_batch.is_empty() {
            // The previous batch is freed first, so that only one is in memory.
            self.formatters.clear();
            let Some(batch) = self.arrow.next_batch(&mut *self.batches)? else { return Ok(None) };
            let formatters = batch
                .columns()
                .iter()
                .zip(field_types)
                .map(|(array, field_type)| cells::formatter(array, field_type));
            self.formatters = source.catch_panic(|| Ok(formatters.collect()))?;
            self.left_in_batch = 0..batch.num_rows();
            env.progress.report(self.done, layout.rows);
        }
        row.clear();
        for formatter in &self.formatters {
            self.cell.clear();
            formatter(self.left_in_batch.start, &mut self.cell);
            source.check_row_length(self.done, row.as_slice().len() + self.cell.len())?;
            row.push_field(&self.cell);
        }
        self.bytes.add(row, source, env)?;
        self.left_in_batch.start += 1;
        self.done += 1;
        Ok(Some(self.done - 1))
    }
}
