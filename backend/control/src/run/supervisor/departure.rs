//! The ways in which a worker or a parameter server leaves a run, and what each means for its record and its job.

use std::{fmt, time::Duration};

use shoal_coordinator::EvictionReason;
use shoal_protocol::{DepartureKind, Goodbye, RunState, WorkerState};

use crate::run::job::JobStop;

/// A job that stays in the run for this long counts as having worked, even if it was given nothing to do.
pub const MIN_HEALTHY_LIFETIME: Duration = Duration::from_secs(10);
const MAX_TEXT_BYTES: usize = 1000;

/// Shortens a text from a worker or a provider, so that it cannot fill the history.
pub fn truncated(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

#[derive(Clone, Debug, PartialEq)]
pub enum DrainReason {
    WorkerRemoved,
    ServerRemoved,
    Signal,
    SlotMoved,
    /// The cluster is about to end the job, for this reason.
    JobExpiring(String),
}

impl fmt::Display for DrainReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WorkerRemoved => "it was removed on request",
            Self::ServerRemoved => "it was stopped on request",
            Self::Signal => "it was told to stop by a signal",
            Self::SlotMoved => "the run's share of the slots has shrunk",
            Self::JobExpiring(reason) => reason,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Departure {
    /// It has left at a step boundary, for the `DrainReason` that it shows already.
    Drained,
    /// A user has removed it by force.
    Killed,
    /// The run has ended, in this state.
    RunEnded(RunState),
    ServerShutdown,
    Evicted(EvictionReason),
    Disconnected,
    /// It has reported this error, has exited, or has sent something that cannot be used.
    Failed(String),
}

impl Departure {
    pub fn kind(&self) -> DepartureKind {
        match self {
            Self::Drained => DepartureKind::Drained,
            Self::Killed => DepartureKind::Killed,
            Self::RunEnded(_) => DepartureKind::RunEnded,
            Self::ServerShutdown => DepartureKind::ServerShutdown,
            Self::Evicted(_) => DepartureKind::Evicted,
            Self::Disconnected | Self::Failed(_) => DepartureKind::Failed,
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Evicted(_) | Self::Disconnected | Self::Failed(_))
    }

    pub fn final_state(&self) -> WorkerState {
        if self.is_failure() { WorkerState::Failed } else { WorkerState::Removed }
    }

    /// `shown` is the reason that the worker or server has shown until now.
    pub fn reason(&self, shown: Option<String>) -> String {
        match self {
            Self::Drained => shown.unwrap_or_default(),
            Self::Killed => "it was killed on request".to_owned(),
            Self::RunEnded(RunState::Completed) => "the run has completed".to_owned(),
            Self::RunEnded(RunState::Stopped) => "the run was stopped".to_owned(),
            Self::RunEnded(_) => "the run has failed".to_owned(),
            Self::ServerShutdown => "the server shut down".to_owned(),
            Self::Evicted(reason) => format!("evicted: {reason}"),
            Self::Disconnected => "its connection closed".to_owned(),
            Self::Failed(reason) => reason.clone(),
        }
    }

    /// Returns the message that makes the process exit. A process that was started by hand and gets none tries to join
    /// again, which is right after a failure and after a shutdown.
    pub fn goodbye(&self, reason: &str, is_launched: bool) -> Option<Goodbye> {
        let should_rejoin = self.is_failure() || (*self == Self::ServerShutdown && !is_launched);
        (!should_rejoin)
            .then(|| Goodbye { reason: reason.to_owned(), run_has_ended: matches!(self, Self::RunEnded(_)) })
    }

    /// A job that never connected cannot be told to exit, so it is killed.
    pub fn job_stop(&self, was_connected: bool) -> JobStop {
        if !was_connected || matches!(self, Self::Killed | Self::Evicted(_)) {
            JobStop::Kill
        } else {
            JobStop::ExpectExit
        }
    }
}
