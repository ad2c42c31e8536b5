//! The interface to a cluster's scheduler, which Kubernetes, Ray, Slurm and Spark implement.

use std::time::Duration;

use shoal_control::JobExit;
use tokio::time::timeout;

use crate::{error::ClusterError, job_spec::JobSpec};

/// How long any one request to a cluster may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Submits, lists and cancels jobs on one cluster. `ClusterProvider` builds a provider on these calls.
pub trait ClusterBackend: Send + Sync + 'static {
    /// The scheduler's name, for messages.
    const NAME: &str;
    /// The time between two calls of `list`, unless the configuration sets `poll`.
    const POLL_INTERVAL: Duration;
    /// How long after its end a job is deleted. It is `None` for a scheduler that forgets ended jobs by itself.
    const DELETE_AFTER: Option<Duration> = None;

    /// Returns whether a submission that has failed in this way waits as if in a queue, and is tried again.
    fn is_transient(_error: &ClusterError) -> bool {
        false
    }

    /// Returns what has become of a job that was submitted and is no longer listed.
    fn exit_of_missing_job() -> JobExit {
        format!("{} no longer knows its job", Self::NAME).into()
    }

    /// Submits a job, and returns the id that `cancel` and `delete` take.
    fn submit(&self, job: &JobSpec) -> impl Future<Output = Result<String, ClusterError>> + Send;
    /// Lists at least this server's jobs that have not ended, and those that have just ended.
    fn list(&self) -> impl Future<Output = Result<Vec<JobStatus>, ClusterError>> + Send;
    fn cancel(&self, id: &str) -> impl Future<Output = Result<(), ClusterError>> + Send;

    /// Removes the record of a job that has ended.
    fn delete(&self, _id: &str) -> impl Future<Output = Result<(), ClusterError>> + Send {
        async { Ok(()) }
    }
}

/// One job in a cluster's listing.
pub struct JobStatus {
    /// The name that the job was submitted under.
    pub name: String,
    /// The id that the cluster knows the job by.
    pub id: String,
    pub state: JobState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    /// The job waits to start, for this reason.
    Queued(String),
    Running {
        time_left: Option<Duration>,
    },
    /// The job still runs, and has been told to end, for this reason.
    Stopping(String),
    /// The scheduler has given up waiting for resources, for this reason.
    DroppedFromQueue(String),
    Ended(JobExit),
}

/// Fails a request that the cluster does not answer within `REQUEST_TIMEOUT`.
pub async fn with_timeout<Backend: ClusterBackend, T>(
    request: impl Future<Output = Result<T, ClusterError>>,
) -> Result<T, ClusterError> {
    timeout(REQUEST_TIMEOUT, request)
        .await
        .unwrap_or(Err(ClusterError::NoAnswer { backend: Backend::NAME, within: REQUEST_TIMEOUT }))
}
