//! What a run and a provider tell each other about a *job*: one worker or parameter server that the provider runs.

/// How the run wants a job to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStop {
    /// The job has been told to leave, or has closed its link, and should soon exit by itself.
    ExpectExit,
    Kill,
}

/// What a cluster says of a job that has not ended. Each text is shown as the reason for the worker's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobProgress {
    /// The job's time to connect has not begun.
    Queued(String),
    Started(String),
    /// The cluster will soon end the job, so it should leave before that.
    Expiring(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobExit {
    pub reason: String,
    /// Whether the cluster or a person took the job away, which is no reason against starting another.
    pub was_preempted: bool,
}

impl From<String> for JobExit {
    fn from(reason: String) -> Self {
        Self { reason, was_preempted: false }
    }
}
