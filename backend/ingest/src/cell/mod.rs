//! What one cell's text can mean.

pub mod date;
pub mod missing;
pub mod number;

/// A cell's value in each of the two ways that a column may be written: with a decimal point or a decimal
/// comma, with the day first or the month first. The rest of the column decides.
pub type Readings = [Option<f64>; 2];

/// A cell's text for a message.
pub fn quoted(cell: &str) -> String {
    let start: String = cell.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < cell.len() { "…" } else { "" })
}

pub const NOT_UTF8: &str = "this is not UTF-8 text; save the file as CSV in UTF-8";
