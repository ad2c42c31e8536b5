//! Converts users' files (CSV, Parquet, images and others) to stored data sets, a row at a time and in bounded
//! memory.
//!
//! A conversion has two stages. `formats` detects the file's format and opens it as a table, whose rows are
//! records of cells. `table` then infers what each column holds, with the parsers in `cell`, and writes the
//! data set. Typed formats write their values as text, so the same table is stored alike in every format.
//!
//! Start reading at [`ingest`], and go on in this order:
//!
//! 1. `request.rs` says what a caller asks for.
//! 2. `table/reader.rs` is the interface between the two stages.
//! 3. `formats/mod.rs` picks a reader, of which `formats/libsvm.rs` is the shortest.
//! 4. `table/convert.rs` drives the passes over the rows, and `table/pass.rs` is one pass.
//! 5. `table/column.rs` encodes one column, and `table/infer.rs` decides how it should be encoded.

mod cell;
mod compression;
mod env;
mod error;
mod file_set;
mod formats;
mod limits;
mod request;
mod source;
mod spreadsheet;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod thumbnails;

use std::path::Path;

pub use env::{AbortOnDrop, ConversionEnv, Progress};
pub use error::Error;
pub use request::{Ingested, Purpose, Request, TrainingSchema};
pub use source::Source;
pub use spreadsheet::spreadsheet_safe;

/// Converts a file to a data set at `destination`, which the caller syncs, or deletes after an error.
pub fn ingest(request: &Request, destination: &Path, env: &ConversionEnv) -> Result<Ingested, Error> {
    let outcome =
        formats::open(request, env).and_then(|table| table::convert(table, request, destination, env));
    // An abort surfaces inside other crates' readers as a failure to read.
    outcome.map_err(|error| env.progress.check().err().unwrap_or(error))
}
pub use thumbnails::thumbnails;
