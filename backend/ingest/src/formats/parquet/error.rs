//! The error for a Parquet file that cannot be decoded.

use std::fmt::Display;

use crate::{Error, Source};

pub fn damaged_error(source: &Source, error: impl Display) -> Error {
    source.error(format!("this is not a whole Parquet file; is it truncated or damaged? ({error})"))
}
