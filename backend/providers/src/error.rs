//! Why a request to a cluster, or a launch on it, has failed. The message is shown in the worker's row of the
//! dashboard.

use std::{path::PathBuf, time::Duration};

/// The error of one poll is reported to every job, so causes are kept as text, which can be cloned.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("{backend} did not answer within {within:?}")]
    NoAnswer { backend: &'static str, within: Duration },
    #[error("it did not start within {within:?} (queue_timeout): {reason}")]
    QueueTimeout { within: Duration, reason: String },
    #[error("its {backend} job was cancelled, as it did not end by itself")]
    Cancelled { backend: &'static str },
    #[error("its command is unusable: {0}")]
    Command(#[from] shlex::QuoteError),
    #[error("cannot run {program}: {cause}")]
    CannotRun { program: String, cause: String },
    #[error("{program} failed: {}", message.replace('\n', "; "))]
    ProgramFailed { program: String, message: String },
    #[error("cannot read {path}: {cause}")]
    TokenFile { path: PathBuf, cause: String },
    #[error("cannot reach Ray at {address}: {cause}")]
    RayUnreachable { address: String, cause: String },
    #[error("Ray refused ({status}): {message}")]
    RayRefused { status: reqwest::StatusCode, message: String },
    #[error("{address} does not answer as Ray's dashboard")]
    NotRay { address: String },
    #[error("kubectl's list of pods is unreadable: {0}")]
    PodList(String),
    #[error("the Spark driver ({python}) failed: {cause}")]
    SparkDriver { python: PathBuf, cause: String },
    #[error("the Spark driver answered {0:?}")]
    SparkAnswer(String),
    #[error("the Spark driver has been shut down")]
    SparkShutDown,
    #[error("a GPU worker on Spark needs a provider with `gpus`")]
    SparkWithoutGpus,
}
