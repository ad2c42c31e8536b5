//! Appends typed values to a cell as a CSV file would write them, so that a table reads the same in every format.

use std::io::Write;

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};

use crate::cell::{
    date::{EPOCH, format_offset},
    number,
};

const INTO_MEMORY: &str = "writing to memory does not fail";

pub fn integer(value: i128, text: &mut Vec<u8>) {
    serde_json::to_writer(text, &value).expect(INTO_MEMORY);
}

/// Appends the shortest digits that read back as the same number. NaN is an empty cell.
pub fn float64(value: f64, text: &mut Vec<u8>) {
    if value.is_finite() {
        serde_json::to_writer(text, &value).expect(INTO_MEMORY);
    } else if value.is_infinite() {
        display(value, text);
    }
}

/// Does for an f32 what `float64` does.
pub fn float32(value: f32, text: &mut Vec<u8>) {
    if value.is_finite() {
        serde_json::to_writer(text, &value).expect(INTO_MEMORY);
    } else {
        float64(value.into(), text);
    }
}

pub fn display(value: impl std::fmt::Display, text: &mut Vec<u8>) {
    write!(text, "{value}").expect(INTO_MEMORY);
}

/// Appends `digits` times ten to the power of minus `scale`.
pub fn decimal(digits: impl std::fmt::Display, scale: i32, text: &mut Vec<u8>) {
    float64(format!("{digits}e{}", -i64::from(scale)).parse().unwrap_or(f64::INFINITY), text);
}

/// Appends bytes as they are if they are UTF-8, and in hexadecimal otherwise.
pub fn bytes(bytes: &[u8], text: &mut Vec<u8>) {
    match str::from_utf8(bytes) {
        Ok(_) => text.extend_from_slice(bytes),
        Err(_) => bytes.iter().for_each(|byte| display(format_args!("{byte:02x}"), text)),
    }
}

/// A second, in nanoseconds.
pub const SECOND: i128 = 1_000_000_000;
/// A day, in nanoseconds.
pub const DAY: i128 = 86_400 * SECOND;

/// How to format a count of nanoseconds since 1970, or since midnight.
#[derive(Clone)]
pub enum TemporalKind {
    Date,
    TimeOfDay,
    /// A date and a time. With a zone it is an instant, and is written with its offset in that zone.
    DateTime(Option<TimeZone>),
}

impl TemporalKind {
    pub fn format(&self, nanoseconds: i128, text: &mut Vec<u8>) {
        let local = |nanoseconds: i128| -> Option<DateTime> {
            let seconds = i64::try_from(nanoseconds.div_euclid(SECOND)).ok()?;
            EPOCH.checked_add(SignedDuration::new(seconds, nanoseconds.rem_euclid(SECOND) as i32)).ok()
        };
        let written = match self {
            Self::Date => local(nanoseconds).map(|local| display(local.date(), text)),
            Self::TimeOfDay => local(nanoseconds).map(|local| display(local.time(), text)),
            Self::DateTime(None) => local(nanoseconds).map(|local| display(local, text)),
            Self::DateTime(Some(zone)) => {
                // The last day of 9999 is past the range of a `Timestamp`. An offset is shown in whole minutes.
                let offset = Timestamp::from_nanosecond(nanoseconds).map(|instant| zone.to_offset(instant));
                let offset =
                    offset.ok().filter(|offset| offset.seconds() % 60 == 0).unwrap_or(jiff::tz::Offset::UTC);
                let local = local(nanoseconds + i128::from(offset.seconds()) * SECOND);
                local.map(|local| display(format_args!("{local}{}", format_offset(offset)), text))
            }
        };
        written.unwrap_or_else(|| display("a time out of range", text));
    }
}

/// Returns whether text is a number whose value depends on the decimal separator.
pub fn has_decimal_separator(text: &str) -> bool {
    text.contains([',', '.']) && number::parse(text).is_some()
}

/// Adds a zero to a typed number such as 1.234, which among numbers in text could be taken for thousands.
pub fn disambiguate_point(number: &mut Vec<u8>) {
    if matches!(number[..], [.., b'.', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9']) {
        number.push(b'0');
    }
}
