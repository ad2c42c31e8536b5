//! Detects where a table starts in its file, and whether its first row is a header.

use std::collections::HashSet;

use super::dialect::{SampleRow, is_value, usual_width};
use crate::cell::missing::MissingValues;

const MAX_TITLE_ROWS: usize = 30;

/// The first rows of a file, with what is needed to tell names from values.
pub struct LayoutSample<'a> {
    pub rows: &'a [SampleRow],
    pub missing: &'a MissingValues,
    /// The column names that the options and the training file mention.
    pub expected: &'a HashSet<&'a str>,
}

fn filled_cells(row: &SampleRow) -> usize {
    row.cells.iter().filter(|cell| !cell.is_empty()).count()
}

impl LayoutSample<'_> {
    fn is_word(&self, cell: &str) -> bool {
        !self.missing.contains(cell, false) && !is_value(cell)
    }

    /// Returns the cells of a column below a row, leaving out missing ones. It allows for R's row names, which
    /// make rows longer than their header.
    fn below(&self, row_index: usize, column: usize) -> impl Iterator<Item = &String> + Clone {
        let shift = usize::from(self.has_row_names(row_index));
        let cells = self.rows[row_index + 1..].iter().filter_map(move |row| row.cells.get(column + shift));
        cells.filter(|cell| !self.missing.contains(cell, false))
    }

    /// Returns whether most cells of a column below a row are numbers or dates.
    fn is_over_values(&self, row_index: usize, column: usize) -> bool {
        let below = self.below(row_index, column).take(40);
        2 * below.clone().filter(|cell| is_value(cell)).count() > below.count()
    }

    /// Returns whether a row is a header as R writes it, which leaves out the row names and so is one cell short.
    pub fn has_row_names(&self, row_index: usize) -> bool {
        let width = self.rows[row_index].cells.len();
        let body = &self.rows[row_index + 1..];
        let mut names = HashSet::new();
        body.first().is_some_and(|row| row.cells.len() == width + 1)
            && width > 1
            && usual_width(body) == width + 1
            && body.iter().all(|row| names.insert(&row.cells[0]))
            && body.iter().any(|row| row.cells.get(width).is_some_and(|cell| !cell.is_empty()))
    }

    /// Returns the number of rows above the table.
    pub fn title_rows(&self) -> usize {
        let width = usual_width(self.rows);
        let is_data = |row: &SampleRow| {
            row.cells.len() == width
                && filled_cells(row) > 1
                && !row.cells[0].starts_with('#')
                && row.cells.iter().any(|cell| is_value(cell))
        };
        let top = self.rows.iter().take(MAX_TITLE_ROWS).take_while(|row| !is_data(row)).count();
        let names_values = |row_index: usize| {
            let cells = &self.rows[row_index].cells;
            (0..cells.len().min(100))
                .any(|column| self.is_word(&cells[column]) && self.is_over_values(row_index, column))
        };
        let is_above = |row: &SampleRow, header: &SampleRow| {
            row.cells.len() != width
                || filled_cells(row) < filled_cells(header)
                || row.cells[0].starts_with('#')
        };
        // The last full row of names above the data is the header, if every row before it looks like a title.
        let header = (0..top).rev().find(|row_index| {
            let row = &self.rows[*row_index];
            row.cells.len() == width
                && filled_cells(row) > 1
                && self.rows[..*row_index].iter().all(|above| is_above(above, row))
                && names_values(*row_index)
        });
        let header = header.or_else(|| {
            (0..top).find(|row_index| self.has_row_names(*row_index) && names_values(*row_index))
        });
        let is_title = |(row, next): &(&SampleRow, &SampleRow)| {
            let alone = filled_cells(row) == 1 && self.is_word(&row.cells[0]);
            let padded = width > 2
                && (filled_cells(next) == 1
                    || next.cells.iter().all(|cell| cell.is_empty() || self.is_word(cell)));
            if row.cells.len() == width {
                alone && padded
            } else {
                alone && width > 1 || row.cells[0].starts_with('#')
            }
        };
        header.unwrap_or_else(|| self.rows.iter().zip(self.rows.iter().skip(1)).take_while(is_title).count())
    }

    /// Returns whether a row names its columns by numbers: 0, 1, 2 and so on as pandas does, or years.
    fn numbers_columns(&self, row_index: usize) -> bool {
        let values = self.rows[row_index].cells.iter().enumerate().filter(|(_, cell)| is_value(cell));
        let numbers: Option<Vec<(usize, u32)>> =
            values.map(|(column, cell)| Some((column, cell.parse::<u16>().ok()?.into()))).collect();
        let Some(numbers) =
            numbers.filter(|all| all.len() > 1 && all.windows(2).all(|pair| pair[0].1 + 1 == pair[1].1))
        else {
            return false;
        };
        let (column, first) = numbers[0];
        let is_year = |number: u32| (1800..2200).contains(&number);
        let none_like = |is_like: &dyn Fn(u32) -> bool| {
            !self.below(row_index, column).any(|cell| cell.parse().is_ok_and(is_like))
        };
        (first == 0 && numbers.len() > 3)
            || (row_index + 1 < self.rows.len()
                && ((first <= 1 && none_like(&|_| true)) || (is_year(first) && none_like(&is_year))))
    }

    /// Returns whether a row is a header. `by_default` decides where nothing else does.
    pub fn is_header(&self, row_index: usize, by_default: bool) -> bool {
        let cells = &self.rows[row_index].cells;
        if cells.iter().any(|cell| self.expected.contains(cell.as_str()) && !is_value(cell))
            || self.numbers_columns(row_index)
        {
            return true;
        }
        let columns = || cells.iter().enumerate().take(200);
        let values = columns().filter(|(_, cell)| is_value(cell)).count();
        let names = columns()
            .filter(|(column, cell)| self.is_word(cell) && self.is_over_values(row_index, *column))
            .count();
        if names + values > 0 {
            return names >= values;
        }
        // A name does not come again in its own column.
        let recurring = columns()
            .filter(|(column, cell)| self.below(row_index, *column).any(|below| below == *cell))
            .count();
        by_default && 2 * recurring < columns().count()
    }
}
