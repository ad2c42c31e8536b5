//! Reads users' files into stored data sets, a row at a time.

mod classes;
mod delimited;
mod idx;
mod source;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use shoal_dataset::{Stored, Writer};
pub use source::Source;

const MOST_FEATURES: usize = 1 << 20;

pub struct Request {
    pub file: Source,
    /// The labels of an IDX file.
    pub labels: Option<Source>,
    /// A column's name, or its position from 1. The last column by default.
    pub target: Option<String>,
}

#[derive(Debug)]
pub struct Ingested {
    pub stored: Stored,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The fault is in the user's file.
    #[error("{file}: {problem}")]
    Unreadable { file: String, problem: String },
    #[error("cannot store the data set: {0}")]
    Write(#[from] io::Error),
}

/// Converts IDX or CSV, gzipped or not, writing at most `room` bytes to `out`.
pub fn ingest(request: &Request, out: impl Write, room: u64) -> Result<Ingested, Error> {
    let Request { file, labels, target } = request;
    let mut writer = Writer::new(out, room)?;
    let (schema, warnings) = match (idx::is_idx(file)?, labels, target) {
        (true, Some(labels), None) => (idx::convert(file, labels, &mut writer)?, Vec::new()),
        (true, None, _) => return Err(file.fault("IDX images need their labels: send that file as `labels`")),
        (true, _, Some(_)) => return Err(file.fault("`target` names a column, and an IDX file has none")),
        (false, None, _) => delimited::convert(file, target.as_deref(), &mut writer)?,
        (false, Some(_), _) => {
            return Err(file.fault("`labels` goes with IDX images, and this is not an IDX file"));
        }
    };
    Ok(Ingested { stored: writer.finish(schema)?, warnings })
}
