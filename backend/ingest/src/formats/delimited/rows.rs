//! Reads the rows of a delimited file whose dialect and layout are known.

use std::{
    io::{self, BufRead, Read},
    ops::RangeInclusive,
};

use csv::ByteRecord;
use encoding_rs::Encoding;

use crate::{
    ConversionEnv, Error,
    file_set::ExtractedFile,
    formats::records::{Dialect, RecordReader},
    source::ProgressMode,
    table::{RowCursor, RowPosition, SkippedRows, TableReader},
};

/// The reader of a delimited file. A row's position is its byte offset in the decoded text.
pub struct DelimitedReader<'a> {
    pub file: ExtractedFile,
    pub env: &'a ConversionEnv<'a>,
    pub encoding: &'static Encoding,
    pub dialect: Dialect,
    /// The byte at which the header, or else the first row, starts.
    pub start: u64,
    pub header: bool,
    /// The number of fields in the table.
    pub fields: usize,
    /// The numbers of cells that a row may have. It may lack, or add, only empty cells past the last name.
    pub widths: RangeInclusive<usize>,
}

/// Returns the number of the line that holds the first text at or after a byte. The parser's own count is wrong
/// after a CR or a blank line.
pub fn line_at(text: impl BufRead, start: u64) -> u64 {
    let mut line = 1;
    let mut previous = 0;
    for (offset, byte) in (0..).zip(text.bytes().map_while(io::Result::ok)) {
        match byte {
            b'\n' if previous == b'\r' => {}
            b'\n' | b'\r' => line += 1,
            _ if offset >= start => break,
            _ => {}
        }
        previous = byte;
    }
    line
}

struct DelimitedCursor<'a> {
    table: &'a DelimitedReader<'a>,
    records: RecordReader<'a>,
    empty_rows: u64,
}

impl TableReader for DelimitedReader<'_> {
    fn rows(&self) -> Result<Box<dyn RowCursor + '_>, Error> {
        let mut text = self.file.source.text_reader(self.encoding, self.env, ProgressMode::Reported)?;
        let skipped = io::copy(&mut text.by_ref().take(self.start), &mut io::sink());
        skipped.map_err(|error| self.file.source.read_error(error, self.env))?;
        let mut lines =
            DelimitedCursor { table: self, records: RecordReader::new(text, self.dialect), empty_rows: 0 };
        if self.header {
            lines.next_filled(&mut ByteRecord::new())?;
        }
        Ok(Box::new(lines))
    }

    fn locate(&self, position: RowPosition) -> String {
        let text = self.file.source.text_reader(self.encoding, self.env, ProgressMode::Silent);
        text.map_or_else(|_| format!("byte {position}"), |text| format!("line {}", line_at(text, position)))
    }
}

impl DelimitedCursor<'_> {
    /// Reads the next row that is not empty.
    fn next_filled(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let DelimitedReader { file, env, start, .. } = self.table;
        loop {
            let position = start + self.records.position();
            let found = self
                .records
                .next(row)
                .map_err(|error| error.into_error(|| self.table.locate(position), &file.source, env))?;
            if !found || !row.as_slice().trim_ascii_start().is_empty() {
                return Ok(found.then_some(position));
            }
            self.empty_rows += 1;
        }
    }
}

impl RowCursor for DelimitedCursor<'_> {
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<RowPosition>, Error> {
        let Some(position) = self.next_filled(row)? else { return Ok(None) };
        let &DelimitedReader { fields, ref widths, header, .. } = self.table;
        if row.len() != fields {
            if !widths.contains(&row.len())
                || row.iter().skip(fields).any(|cell| !cell.trim_ascii().is_empty())
            {
                return Err(self.table.file.source.error(format!(
                    "{}: it has {} cells, and the {} has {fields}; {}",
                    self.table.locate(position),
                    row.len(),
                    if header { "header" } else { "first row" },
                    if row.len() < fields {
                        "complete or remove the row"
                    } else {
                        "put quotes around a cell that holds the delimiter"
                    }
                )));
            }
            (row.len()..fields).for_each(|_| row.push_field(b""));
        }
        Ok(Some(position))
    }

    fn skipped(&self) -> SkippedRows {
        SkippedRows { empty_rows: self.empty_rows, ..SkippedRows::default() }
    }
}
