//! Writes typed values as a CSV file would, so that a table reads the same in every format.

use std::io::Write;

const INTO_MEMORY: &str = "writing to memory does not fail";

pub fn whole(value: i128, text: &mut Vec<u8>) {
    serde_json::to_writer(text, &value).expect(INTO_MEMORY);
}

/// The shortest digits that read back as the same number. NaN is an empty cell.
pub fn double(value: f64, text: &mut Vec<u8>) {
    if value.is_finite() {
        serde_json::to_writer(text, &value).expect(INTO_MEMORY);
    } else if value.is_infinite() {
        shown(value, text);
    }
}

pub fn single(value: f32, text: &mut Vec<u8>) {
    if value.is_finite() {
        serde_json::to_writer(text, &value).expect(INTO_MEMORY);
    } else {
        double(value.into(), text);
    }
}

pub fn shown(value: impl std::fmt::Display, text: &mut Vec<u8>) {
    write!(text, "{value}").expect(INTO_MEMORY);
}
