//! Why a request to the control plane was refused.

use std::io;

use bytesize::ByteSize;
use shoal_coordinator::Refusal;
use shoal_protocol::{Invalid, RunId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {kind} {id}")]
    NotFound { kind: &'static str, id: String },
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The request is sound, but not in the present state.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the run {0} has ended")]
    Ended(RunId),
    #[error("the server is shutting down")]
    Closing,
    #[error("{0} runs have not ended, which is the limit (limits.live_runs); stop one first")]
    TooManyRuns(usize),
    #[error(
        "free disk space{} is below the reserve of {reserve} (limits.disk_reserve); delete runs or data sets, or free some space",
        free.map_or(" after this upload".to_owned(), |free| format!(" ({free})"))
    )]
    LowDisk { free: Option<ByteSize>, reserve: ByteSize },
    #[error("no checkpoint yet: {0}")]
    Checkpoint(String),
    /// The fault is in an uploaded file.
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Dataset(#[from] shoal_dataset::OpenError),
    #[error(transparent)]
    Store(#[from] shoal_store::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn not_found(kind: &'static str, id: impl ToString) -> Self {
        Self::NotFound { kind, id: id.to_string() }
    }
}

impl From<shoal_ingest::Error> for Error {
    fn from(error: shoal_ingest::Error) -> Self {
        match error {
            shoal_ingest::Error::Write(error) => Self::Io(error),
            shoal_ingest::Error::Aborted => Self::Conflict("the conversion was aborted".to_owned()),
            unreadable => Self::Unreadable(unreadable.to_string()),
        }
    }
}
