//! Why a request was refused, or could not be carried out.

use std::{fmt::Display, io, path::Path, sync::Arc};

use bytesize::ByteSize;
use shoal_coordinator::MembershipError;
use shoal_protocol::{DatasetId, Invalid, RunId};
use shoal_store::{WriteFailure, WriteFailureCause};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no {kind} {id}")]
    NotFound { kind: &'static str, id: String },
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The request is well formed, but cannot be carried out in the present state. No code acts on the cause, so it is
    /// only a text for the user.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Membership(#[from] MembershipError),
    #[error("the run {0} has ended")]
    Ended(RunId),
    #[error("the server is shutting down")]
    Closing,
    #[error("its job has not been seen to start yet")]
    JobNotStarted,
    #[error("{0} runs have not ended, which is the limit (limits.live_runs); stop one first")]
    TooManyRuns(usize),
    #[error(
        "free disk space{} is below the reserve of {reserve} (limits.disk_reserve); delete runs or data sets, or free some space or quota",
        free.map_or(" after this write".to_owned(), |free| format!(" ({free})"))
    )]
    LowDisk { free: Option<ByteSize>, reserve: ByteSize },
    #[error("the run has {0} shares, which is the limit; revoke one first")]
    TooManyShares(u32),
    #[error("there are {0} tokens, which is the limit; revoke one first")]
    TooManyTokens(usize),
    #[error("{0} workers are lent, which is the limit")]
    TooManyLentWorkers(usize),
    #[error("priority: only an admin may raise it above 0")]
    PriorityForbidden,
    #[error(
        "this needs {needed} of memory, and the server can spare {available}; try again when it has less to do"
    )]
    LowMemory { needed: ByteSize, available: ByteSize },
    #[error(
        "the command has taken effect, but a crash would undo it, since it is not stored yet: {}",
        .0.as_ref().map_or("the disk is slow".to_owned(), WriteFailure::to_string)
    )]
    NotDurable(Option<WriteFailure>),
    #[error(
        "{0} versions of this run's weights are being downloaded, which is the limit for their size; try again shortly"
    )]
    TooManyExports(usize),
    #[error("the run has stored no model")]
    NoModel,
    #[error("at: the run has no best weights, since it has not been validated")]
    NoBestWeights,
    #[error(
        "the run has yet to repeat its steps since the checkpoint, and lacks the workers or parameter servers for that"
    )]
    ReplayStuck,
    #[error("the file that the data set {0} was made from is not kept; upload it again")]
    OriginalNotKept(DatasetId),
    /// One of Shoal's own files cannot be used. That is permanent if the file is damaged or gone.
    #[error("cannot use {file}: {cause}")]
    UnusableFile { file: String, cause: String, is_permanent: bool },
    #[error("no checkpoint yet: {0}")]
    Checkpoint(#[from] CheckpointFailure),
    /// A file that the user sent cannot be read.
    #[error("{}", .0.message)]
    Unreadable(UnreadableFile),
    #[error(transparent)]
    Dataset(#[from] shoal_dataset::OpenError),
    #[error(transparent)]
    Store(#[from] shoal_store::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a checkpoint that was asked for does not count yet. Several requests may get the same answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CheckpointFailure {
    #[error("the history before it cannot be written ({0})")]
    HistoryUnwritable(WriteFailure),
    #[error("the database is locked or slow; the checkpoint counts once that is over")]
    NotDurable,
    #[error(transparent)]
    Other(Arc<Error>),
}

impl CheckpointFailure {
    pub(crate) fn other(error: impl Into<Error>) -> Self {
        Self::Other(Arc::new(error.into()))
    }
}

#[derive(Clone, Debug)]
pub struct UnreadableFile {
    pub message: String,
    /// The table's columns, if choosing another `target` among them might help.
    pub columns: Vec<String>,
}

impl UnreadableFile {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), columns: Vec::new() }
    }
}

impl From<&Error> for UnreadableFile {
    fn from(error: &Error) -> Self {
        match error {
            Error::Unreadable(file) => file.clone(),
            other => Self::new(other),
        }
    }
}

impl Error {
    pub fn not_found(kind: &'static str, id: impl Display) -> Self {
        Self::NotFound { kind, id: id.to_string() }
    }

    pub(crate) fn unusable_file(path: &Path, cause: impl Display, is_permanent: bool) -> Self {
        Self::UnusableFile { file: path.display().to_string(), cause: cause.to_string(), is_permanent }
    }

    pub(crate) fn damaged_file(path: &Path, cause: impl Display) -> Self {
        Self::unusable_file(path, cause, true)
    }

    pub(crate) fn cannot_open(path: &Path, error: &io::Error) -> Self {
        Self::unusable_file(path, error, error.kind() == io::ErrorKind::NotFound)
    }

    /// Whether something that a stored run needs is damaged or gone, so that no later attempt can do better.
    pub(crate) fn is_permanent(&self) -> bool {
        match self {
            Self::Invalid(_) => true,
            Self::UnusableFile { is_permanent, .. } => *is_permanent,
            Self::Dataset(error) => error.is_permanent(),
            Self::Store(error) => error.is_permanent() && !error.is_corrupt(),
            _ => false,
        }
    }

    /// Returns the error's text without figures or temporary paths. A run's reason uses this, since it would otherwise
    /// change, and be logged again, at each attempt.
    pub(crate) fn stable_text(&self) -> String {
        match self {
            Self::Io(error) => error.kind().to_string(),
            Self::LowMemory { .. } => "too little memory is free".to_owned(),
            other => other.to_string(),
        }
    }

    /// Whether the disk is full, or the quota is used up.
    pub fn is_out_of_space(&self) -> bool {
        match self {
            Self::LowDisk { .. } => true,
            Self::NotDurable(Some(failure)) => failure.cause == WriteFailureCause::DiskFull,
            Self::Store(error) => error.is_disk_full(),
            Self::Io(error) => shoal_store::is_out_of_space(error),
            _ => false,
        }
    }
}

impl From<shoal_ingest::Error> for Error {
    fn from(error: shoal_ingest::Error) -> Self {
        match error {
            shoal_ingest::Error::Write(error) => Self::Io(error),
            shoal_ingest::Error::Aborted => Self::Conflict("the conversion was aborted".to_owned()),
            shoal_ingest::Error::Unreadable { ref columns, .. } => {
                Self::Unreadable(UnreadableFile { message: error.to_string(), columns: columns.clone() })
            }
        }
    }
}
