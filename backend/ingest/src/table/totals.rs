//! Finds the rows that add up other rows, as a spreadsheet's totals and subtotals do.
//!
//! A total with a label is found as it is read. One without is looked for in the first and the last row once
//! the whole table has been read, and the table is then read again without it.

use super::{RowPosition, column::ColumnEncoder, pipeline::BatchRow, sums::RunningSums};
use crate::cell::number;

const LABELS: [&[u8]; 7] = [b"total", b"totals", b"subtotal", b"sub-total", b"sum", b"summe", b"gesamt"];
/// A label is looked for in this many of a row's first cells.
const LABEL_FIELDS: usize = 4;
/// The relative error that a sum may have, since a total may have been taken before its terms were rounded.
const TOLERANCE: f64 = 1e-4;
/// With this many terms of one sign, even a small whole number is not their sum by chance.
const MANY_TERMS: u64 = 8;

fn is_close(value: f64, sum: f64) -> bool {
    value != 0.0 && (value - sum).abs() <= TOLERANCE * sum.abs()
}

/// Returns whether a cell starts or ends with a label, as "Total:", "Total 2024" and "East total" do.
#[inline]
fn has_label(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    let starts_or_ends = matches!(
        cell,
        [b't' | b'T' | b's' | b'S' | b'g' | b'G', _, _, ..] | [.., b'l' | b'L' | b's' | b'S' | b':']
    );
    starts_or_ends && {
        let mut words = cell.strip_suffix(b":").unwrap_or(cell).split(|byte| *byte == b' ');
        [words.next(), words.next_back()]
            .into_iter()
            .flatten()
            .any(|word| LABELS.iter().any(|label| label.eq_ignore_ascii_case(word)))
    }
}

fn is_only_label(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii().to_ascii_lowercase();
    let cell = cell.strip_suffix(b":").unwrap_or(&cell);
    LABELS.contains(&cell.strip_prefix(b"grand ").unwrap_or(cell))
}

/// Detects total rows during one pass.
#[derive(Default)]
pub struct TotalRows {
    /// The total that an earlier pass found.
    known: Option<RowPosition>,
    /// The first row that was left out, and the number of such rows.
    pub left_out: Option<(RowPosition, u64)>,
    /// The first and the latest row that was stored.
    ends: Option<[RowPosition; 2]>,
    /// The latest of the rows that are labelled as totals but hold no sums, and the number of such rows.
    labelled: Option<(RowPosition, u64)>,
}

impl TotalRows {
    pub fn new(known: Option<RowPosition>) -> Self {
        Self { known, ..Self::default() }
    }

    /// Returns whether the row is a total, which is to be left out. `label_fields` are those that may hold a label.
    #[inline]
    pub fn is_total(&mut self, row: BatchRow, label_fields: &[usize], columns: &mut [ColumnEncoder]) -> bool {
        let label = label_fields.iter().map(|field| row.cell(*field)).find(|cell| has_label(cell));
        if self.known == Some(row.position) || (label.is_some() && holds_sums(row, columns)) {
            self.left_out.get_or_insert((row.position, 0)).1 += 1;
            columns.iter_mut().for_each(|column| column.sums.mark_subtotal());
            return true;
        }
        if label.is_some_and(is_only_label) {
            self.labelled = Some((row.position, self.labelled.map_or(1, |(_, count)| count + 1)));
        }
        false
    }

    /// Returns the fields in which `is_total` looks for a label, given which fields hold text.
    pub fn label_fields(is_text: impl Iterator<Item = bool>) -> Vec<usize> {
        is_text
            .take(LABEL_FIELDS)
            .enumerate()
            .filter(|(_, is_text)| *is_text)
            .map(|(field, _)| field)
            .collect()
    }

    /// Records a row that has just been stored, in case it is the first or the last.
    #[inline]
    pub fn record_stored(&mut self, position: RowPosition, columns: &mut [ColumnEncoder]) {
        if self.ends.is_none() {
            columns.iter_mut().for_each(|column| column.sums.first = column.sums.latest);
        }
        self.ends.get_or_insert([position; 2])[1] = position;
    }

    /// Returns a total row that was stored as data. It is called after a whole pass.
    pub fn find_missed(&self, columns: &[ColumnEncoder]) -> Option<RowPosition> {
        let [first, last] = self.ends.filter(|[first, last]| first != last && self.known.is_none())?;
        match self.labelled {
            Some((position, 1)) if [first, last].contains(&position) => Some(position),
            _ if adds_up_the_rest(columns, |sums| sums.latest) => Some(last),
            _ if adds_up_the_rest(columns, |sums| sums.first) => Some(first),
            _ => None,
        }
    }
}

/// Returns whether at least half of a row's numbers are the sums of all rows so far, or of those since the
/// latest subtotal.
#[cold]
fn holds_sums(row: BatchRow, columns: &[ColumnEncoder]) -> bool {
    let matches = columns.iter().filter(|column| column.sums.terms > 0).filter_map(|column| {
        let RunningSums { all, terms, at_subtotal: (earlier, earlier_terms), .. } = column.sums;
        let candidates = number::parse(str::from_utf8(row.cell(column.field)).ok()?.trim())?.candidates;
        let is_sum = |value: f64| {
            (terms > 1 && is_close(value, all))
                || (terms > earlier_terms && earlier_terms > 0 && is_close(value, all - earlier))
        };
        Some(candidates.into_iter().flatten().any(is_sum))
    });
    let sums = matches.clone().filter(|is_sum| *is_sum).count();
    sums > 0 && 2 * sums >= matches.count()
}

/// Returns whether at least a quarter of a row's numbers are the sums of all other rows. The rest may be means.
fn adds_up_the_rest(columns: &[ColumnEncoder], value_of: impl Fn(&RunningSums) -> f64) -> bool {
    let filled = columns.iter().filter(|column| column.sums.terms > 0 && !value_of(&column.sums).is_nan());
    let is_sum = |column: &&ColumnEncoder| {
        let value = value_of(&column.sums);
        let terms = column.sums.terms - 1;
        let is_beyond_chance = (terms >= MANY_TERMS && column.number_stats.has_one_sign())
            || (terms >= 3 && value.abs() >= 100.0);
        is_beyond_chance && is_close(value, column.sums.all - value)
    };
    let sums = filled.clone().filter(is_sum).count();
    sums > 0 && 4 * sums >= filled.count()
}
