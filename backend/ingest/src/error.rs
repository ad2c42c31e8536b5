//! The error that a conversion ends with.

use std::io;

/// Why a conversion failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something is wrong with the user's file, or with the options that it was read with.
    #[error("{file}: {problem}")]
    Unreadable {
        file: String,
        problem: String,
        /// The table's columns, if choosing another of them as the `target` might solve the problem.
        columns: Vec<String>,
    },
    /// The data set or a temporary file could not be written.
    #[error("cannot store the data set: {0}")]
    Write(#[from] io::Error),
    /// [`Progress::abort`](crate::Progress::abort) was called.
    #[error("the conversion was aborted")]
    Aborted,
}
