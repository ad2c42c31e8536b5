//! Parses the text of one cell as a number, a date or a missing value.

pub mod date;
pub mod missing;
pub mod number;

use std::borrow::Cow;

/// A cell's value under each of two conventions: a decimal point or a decimal comma for a number, and the day
/// first or the month first for a date. The rest of the column decides which applies.
pub type Candidates = [Option<f64>; 2];

/// Returns the start of a cell as text, with at least `chars` characters unless it is the whole cell.
pub fn text_prefix(cell: &[u8], chars: usize) -> Cow<'_, str> {
    String::from_utf8_lossy(&cell[..cell.len().min(char::MAX_LEN_UTF8 * chars)])
}

/// The number of a cell's characters that a message shows.
pub const QUOTED_CHARS: usize = 60;

/// Quotes and shortens a cell's text for a message.
pub fn quoted(cell: &str) -> String {
    let start: String = cell.chars().take(QUOTED_CHARS).collect();
    format!("{start:?}{}", if start.len() < cell.len() { "…" } else { "" })
}
