//! Keeps text in CSV output from being run as a formula.

use std::borrow::Cow;

/// Puts an apostrophe before text that a spreadsheet would run. A plain number is left alone.
pub fn spreadsheet_safe(text: &str) -> Cow<'_, str> {
    let starts_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = || text.replacen(',', ".", 1).parse::<f64>().is_ok_and(f64::is_finite);
    if starts_formula && !is_number() { format!("'{text}").into() } else { text.into() }
}
