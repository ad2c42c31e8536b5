//! The error for bad input, and the parsing and the checks that name the field at fault.

use std::{
    collections::HashMap,
    fmt::{Debug, Display},
    ops::RangeInclusive,
};

use serde::de::{DeserializeOwned, IgnoredAny};

/// The error for input that cannot be accepted, with the field at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", field.as_ref().map(|field| format!("{field}: ")).unwrap_or_default())]
pub struct Invalid {
    /// The path of the field, such as `optimizer.lr`. It is `None` if the input as a whole is at fault.
    pub field: Option<String>,
    /// What is wrong, worded to follow the field's name.
    pub problem: String,
}

impl Invalid {
    pub fn new(field: &str, problem: impl Display) -> Self {
        Self { field: Some(field.to_owned()), problem: problem.to_string() }
    }
}

/// Parses a JSON object. An error names the field at fault.
pub fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Invalid> {
    let without_field = |problem: String| Invalid { field: None, problem };
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // This is checked first, because serde would also accept an array for a struct.
    serde_json::from_slice::<HashMap<String, IgnoredAny>>(json)
        .map_err(|error| without_field(format!("the body is not a JSON object: {error}")))?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(|error| {
        match error.path().iter().next() {
            // The field's name says where the problem is, so the line and column are dropped.
            Some(_) => {
                let problem = error.inner().to_string();
                Invalid::new(
                    &error.path().to_string(),
                    problem.rsplit_once(" at line ").map_or(&*problem, |(what, _)| what),
                )
            }
            None => without_field(error.inner().to_string()),
        }
    })
}

/// Checks that the `value` of `field` lies in `range`.
pub fn check_range<T: PartialOrd + Debug>(
    field: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Invalid> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Invalid::new(field, format!("must be from {:?} to {:?}, not {value:?}", range.start(), range.end())))
}

/// Checks that `field` has no more than `limit` of its `things`.
pub(crate) fn check_count(field: &str, count: usize, limit: usize, things: &str) -> Result<(), Invalid> {
    if count <= limit {
        return Ok(());
    }
    Err(Invalid::new(field, format!("has {count} {things}, and the limit is {limit}")))
}
