//! What the coordinator tells its caller.

use std::{fmt, time::Duration};

use shoal_protocol::{EpochSnapshot, Plan, Position, ShardRange, Stamp, Task, WorkerId};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The parameter server should expect this round's pieces.
    Open(Plan),
    /// The round will never be committed, and whatever still comes for it is refused.
    Close(Stamp),
    Assign(WorkerId, Task),
    Commit(Commit),
    Snapshot(EpochSnapshot),
    /// It has left as asked, and is forgotten.
    Released(WorkerId),
    /// It has been given up, and is forgotten.
    Evicted(WorkerId, Eviction),
    /// These shards were not finite twice. The coordinator has halted.
    Diverged(Plan, ShardRange),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Commit {
    pub plan: Plan,
    /// Steps committed since the weights that the gradient came from.
    pub staleness: u64,
    /// How many other gradients will be applied before that of a batch that is handed out next.
    pub ahead: u64,
    /// What the gradient is multiplied by, to keep it within `clip_norm`.
    pub clip: f64,
    pub world_size: u32,
    /// Where the run is once this is applied.
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Eviction {
    #[error("it did not connect within {0:.0?} of being started")]
    NeverConnected(Duration),
    #[error("it did not fetch its data and warm up within {0:.0?}")]
    NeverReady(Duration),
    #[error("it sent no heartbeat for {0:?}")]
    Silent(Duration),
    #[error("it left a task unanswered for {0:.0?}")]
    Unanswered(Duration),
    #[error("it sent a non-finite result for shards {0}, which came out finite when computed again")]
    NonFinite(ShardRange),
}

/// A refused event changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the run already has workers.max ({0}) workers")]
    Full(u32),
    #[error("that would leave fewer than workers.min ({0}) workers")]
    BelowMinimum(u32),
    #[error("worker {0} is not part of the run")]
    Unknown(WorkerId),
    #[error("worker {0} has already joined")]
    Twice(WorkerId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// It has reached the step at which it is held.
    Held,
    Waiting(Wait),
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    FirstWorkers { have: u32, expected: u32, at_most: Duration },
    TooFew { have: u32, need: u32 },
    Replacement { have: u32, had: u32 },
    Servers { have: u32, need: u32 },
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FirstWorkers { have, expected, at_most } => write!(
                f,
                "{have} of {expected} workers have joined; the first step waits up to {at_most:?} for the others"
            ),
            Self::Replacement { have, had } => write!(
                f,
                "the group is down to {have} of its {had} workers, and on_worker_loss is `wait`; resume to go on without the rest"
            ),
            Self::Servers { have, need } => write!(f, "it has {have} of its {need} parameter servers"),
            Self::TooFew { need: 1, .. } => write!(f, "the group has no workers"),
            Self::TooFew { have, need } => {
                write!(f, "the group has {have} of the {need} workers that it needs (workers.min)")
            }
        }
    }
}
