//! Replaces a column's stored integers with what the file's metadata says they mean, so that two files agree.

use csv::ByteRecord;

use super::format_cell;
use crate::{
    ConversionEnv, Error, Source,
    source::CellByteCounter,
    table::{InputTable, RowCursor, RowPosition, TableReader},
};

/// What a column's integers stand for.
#[derive(Clone)]
pub enum ValueMapping {
    /// Indices into these names. Any other integer, such as the -1 of an unlabelled row, is missing.
    ClassNames(Vec<String>),
    /// Durations, whose unit is a second divided by ten to this power.
    Seconds(i32),
}

impl ValueMapping {
    /// Appends the value that a cell stands for. A cell that is not an integer is copied.
    fn apply(&self, cell: &[u8], text: &mut Vec<u8>) {
        match (self, str::from_utf8(cell).ok().and_then(|digits| digits.parse::<i64>().ok())) {
            (_, None) => text.extend_from_slice(cell),
            (Self::Seconds(scale), Some(count)) => format_cell::decimal(count, *scale, text),
            (Self::ClassNames(names), Some(index)) => {
                if let Some(name) = usize::try_from(index).ok().and_then(|index| names.get(index)) {
                    text.extend_from_slice(name.as_bytes());
                }
            }
        }
    }
}

struct MappedReader<'a> {
    reader: Box<dyn TableReader + 'a>,
    /// The mapping of each field, if it has one.
    mappings: Vec<Option<ValueMapping>>,
    source: Source,
    env: &'a ConversionEnv<'a>,
}

/// Returns the table with each field's mapping applied to its cells.
pub fn wrap<'a>(
    table: InputTable<'a>,
    mappings: Vec<Option<ValueMapping>>,
    env: &'a ConversionEnv<'a>,
) -> InputTable<'a> {
    if mappings.iter().all(Option::is_none) {
        return table;
    }
    let reader = Box::new(MappedReader { reader: table.reader, mappings, source: table.source.clone(), env });
    InputTable { reader, ..table }
}

struct MappedCursor<'a> {
    table: &'a MappedReader<'a>,
    rows: Box<dyn RowCursor + 'a>,
    stored: ByteRecord,
    text: Vec<u8>,
    bytes: CellByteCounter,
}

impl TableReader for MappedReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        Ok(Box::new(MappedCursor {
            table: self,
            rows: self.reader.rows()?,
            stored: ByteRecord::new(),
            text: Vec::new(),
            bytes: CellByteCounter::default(),
        }))
    }
}

impl RowCursor for MappedCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let Some(position) = self.rows.next(&mut self.stored)? else { return Ok(None) };
        row.clear();
        for (cell, mapping) in self.stored.iter().zip(&self.table.mappings) {
            match mapping {
                Some(mapping) => {
                    self.text.clear();
                    mapping.apply(cell, &mut self.text);
                    row.push_field(&self.text);
                }
                None => row.push_field(cell),
            }
        }
        self.bytes.add(row, &self.table.source, self.table.env)?;
        Ok(Some(position))
    }
}
