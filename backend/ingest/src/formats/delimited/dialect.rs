//! Detects the delimiter from the start of a text.

use std::collections::{BTreeMap, HashSet};

use csv::ByteRecord;

use crate::{
    cell::{date, number, text_prefix},
    formats::records::{Dialect, RecordReader},
    limits::{MAX_COLUMNS, MAX_TOTAL_NAME_BYTES},
};

const MAX_SAMPLE_ROWS: usize = 200;
/// A sampled cell is cut to this many characters, which happens only if it is too long to be a name.
const MAX_CELL_CHARS: usize = MAX_TOTAL_NAME_BYTES / char::MAX_LEN_UTF8 + 1;

/// A row of the sample.
pub struct SampleRow {
    /// The byte offset at which the parser began to look for this row.
    pub start: u64,
    /// Its cells, trimmed.
    pub cells: Vec<String>,
}

/// Returns whether a cell is a number or a date, as opposed to a name.
pub fn is_value(cell: &str) -> bool {
    number::parse(cell).is_some() || date::parse(cell).is_some()
}

/// Returns the first rows of the sample that are not empty.
pub fn rows(sample: &[u8], dialect: Dialect) -> Vec<SampleRow> {
    let mut records = RecordReader::new(Box::new(sample), dialect);
    let mut record = ByteRecord::new();
    let mut rows = Vec::new();
    let mut start = 0;
    while rows.len() < MAX_SAMPLE_ROWS && matches!(records.next(&mut record), Ok(true)) {
        let cells = record
            .iter()
            .take(MAX_COLUMNS + 2)
            .map(|cell| text_prefix(cell, MAX_CELL_CHARS).trim().to_owned());
        let row =
            SampleRow { start: std::mem::replace(&mut start, records.position()), cells: cells.collect() };
        if row.cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(row);
        }
    }
    // NumPy writes its header as a comment, and between spaces its `#` is a cell of its own.
    let width = usual_width(&rows);
    let comments = rows.iter().take_while(|row| row.cells[0] == "#").count();
    if let Some(SampleRow { cells, .. }) = rows[..comments].last_mut()
        && dialect.delimiter == b' '
        && cells.len() == width + 1
        && !cells.iter().any(|cell| is_value(cell) || cell.ends_with(':'))
    {
        cells.remove(0);
    }
    rows
}

/// Returns the most common number of cells. A tie goes to the width that comes later, since titles come first.
pub fn usual_width(rows: &[SampleRow]) -> usize {
    let mut seen: BTreeMap<usize, (usize, usize)> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate() {
        let (count, last) = seen.entry(row.cells.len()).or_default();
        *count += 1;
        *last = index;
    }
    seen.into_iter().max_by_key(|(_, seen)| *seen).map_or(0, |(width, _)| width)
}

/// Returns the dialect of a sample whose delimiter is known.
pub fn with_delimiter(sample: &[u8], delimiter: u8) -> Dialect {
    let count = |wanted: &[u8]| sample.windows(wanted.len()).filter(|window| *window == wanted).count();
    Dialect {
        delimiter,
        padded: count(&[delimiter, b' ', b'"']) > 0 || 2 * count(&[delimiter, b' ']) > count(&[delimiter]),
    }
}

/// Scores a delimiter. The right one gives rows of one width, with whole values in their cells and the expected
/// names on top.
fn score(rows: &[SampleRow], delimiter: u8, expected: &HashSet<&str>, may_be_single: bool) -> Option<f64> {
    let width = usual_width(rows);
    let known = |row: &SampleRow| {
        row.cells.iter().filter(|cell| expected.contains(cell.as_str())).count() as f64
            / row.cells.len() as f64
    };
    let regular: Vec<&SampleRow> = rows.iter().filter(|row| row.cells.len() == width).collect();
    let named = regular.iter().take(30).map(|row| known(row)).fold(0.0, f64::max);
    if width < 2 && !may_be_single {
        return None;
    }
    let cell_score = |cell: &String| match cell {
        _ if is_value(cell) => 1.0,
        _ if cell.contains([',', ';', '\t', '|', '"']) || cell.contains("  ") => 0.0,
        _ if cell.split_whitespace().filter(|word| is_value(word)).count() > 2 => 0.0,
        _ => 0.5,
    };
    let cells = regular.iter().rev().take(30).flat_map(|row| row.cells.iter().take(100));
    let mean_cell_score = cells.clone().map(cell_score).sum::<f64>() / cells.count().max(1) as f64;
    // Many kinds of cell hold spaces, so a space must score clearly better to be the delimiter.
    let penalty = if delimiter == b' ' { 0.3 } else { 0.0 };
    Some(regular.len() as f64 / rows.len().max(1) as f64 + mean_cell_score + 2.0 * named - penalty)
}

/// Returns the dialect with the best score. `expected` has the names that a header is likely to have, and
/// `may_be_single` allows a single column, which a file to predict may have.
pub fn detect(sample: &[u8], expected: &HashSet<&str>, may_be_single: bool) -> Dialect {
    // A tie goes to the later delimiter.
    let scored = b" |\t;,".iter().filter_map(|delimiter| {
        let dialect = with_delimiter(sample, *delimiter);
        Some((score(&rows(sample, dialect), *delimiter, expected, may_be_single)?, dialect))
    });
    let best = scored.max_by(|left, right| left.0.total_cmp(&right.0));
    best.map_or(Dialect { delimiter: b',', padded: false }, |(_, dialect)| dialect)
}
