//! Splits one line of JSON Lines into its keys and the text of their values.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::limits::MAX_COLUMNS;

/// A JSON string, which is borrowed from the line unless it has an escape.
#[derive(Deserialize)]
pub struct JsonString<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The keys and the unparsed values of an object, in order.
pub struct Members<'a>(pub Vec<(JsonString<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(32)))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_COLUMNS {
                return Err(serde::de::Error::custom(format!("it is past the limit of {MAX_COLUMNS} keys")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Rewrites Python's `NaN` and `Infinity`, which JSON lacks, as `null` and as a number out of range.
fn make_strict(line: &str, strict: &mut String) {
    let mut rest = line;
    let mut in_string = false;
    strict.clear();
    while let Some(character) = rest.chars().next() {
        let (length, replacement) = match character {
            '\\' if rest[1..].starts_with(['"', '\\']) => (2, None),
            'N' if !in_string && rest.starts_with("NaN") => (3, Some("null")),
            'I' if !in_string && rest.starts_with("Infinity") => (8, Some("1e999")),
            _ => (character.len_utf8(), None),
        };
        in_string ^= character == '"';
        strict.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
}

/// A line is not a JSON object. The message leaves out the parser's line number, which is always 1.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string().replace(" at line 1 column ", " at column "))]
pub struct NotAnObject(serde_json::Error);

/// Parses a line as an object. `scratch` holds the line if it has to be rewritten.
pub fn members<'a>(line: &'a str, scratch: &'a mut String) -> Result<Members<'a>, NotAnObject> {
    serde_json::from_str(line).or_else(|error| {
        make_strict(line, scratch);
        serde_json::from_str(scratch).map_err(|_| NotAnObject(error))
    })
}

/// Parses a list of numbers, in which a null becomes NaN. Returns `None` for any other value.
pub fn numbers(list: &str) -> Option<Vec<f32>> {
    let items = list.strip_prefix('[')?.strip_suffix(']')?.trim_ascii();
    let number = |item: &str| match item.trim_ascii() {
        "null" => Some(f32::NAN),
        digits => fast_float2::parse::<f64, _>(digits).ok().map(|number| number as f32),
    };
    items.split_terminator(',').map(number).collect()
}
