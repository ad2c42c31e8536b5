//! The coordinator's outputs: the actions that its caller carries out, its errors, and its status.

use std::{fmt, time::Duration};

use shoal_protocol::{GroupSnapshot, RoundId, RoundPlan, ShardRange, Task, TrainingPosition, WorkerId};

/// Something that the caller must do. Actions are carried out in the order in which they are polled.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Tell the parameter servers to accept this round's gradients.
    Open(RoundPlan),
    /// Tell the parameter servers that this round will never be committed. Whatever still arrives for it is refused.
    Close(RoundId),
    /// Send this task to this worker.
    Assign(WorkerId, Task),
    /// Apply a finished round: update the weights, or count a validation batch.
    Commit(Commit),
    /// Load the parameter server with the fused trainer's state, and then call `handle_weights_fetched`. This may be
    /// repeated until then.
    FetchWeights,
    /// Record that the group has changed.
    Snapshot(GroupSnapshot),
    /// Tell this worker that it may exit. It has left as asked, and the coordinator has forgotten it.
    Released(WorkerId),
    /// Disconnect this worker. It has failed, and the coordinator has forgotten it.
    Evicted(WorkerId, EvictionReason),
    /// End the run, because these shards were not finite twice. The coordinator has halted.
    Diverged(RoundPlan, ShardRange),
}

/// A round whose sum is complete, with what is needed to apply it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Commit {
    pub plan: RoundPlan,
    /// The number of steps that were committed since the weights that the gradient came from.
    pub staleness: u64,
    /// How many steps ahead the parameter servers forecast the weights. It is 0 except under `bounded` and `async`.
    pub forecast_steps: u64,
    /// What the gradient is multiplied by, to keep it within `clip_norm`.
    pub clip: f64,
    /// The number of members.
    pub world_size: u32,
    /// The run's position once this round is applied.
    pub position: TrainingPosition,
}

/// Why the coordinator gave up on a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvictionReason {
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

/// Why a change of membership was refused. A refused call changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MembershipError {
    #[error("the run already has workers.max ({0}) workers")]
    Full(u32),
    #[error("that would leave fewer than workers.min ({0}) workers")]
    BelowMinimum(u32),
    #[error("worker {0} is not part of the run")]
    Unknown(WorkerId),
    #[error("worker {0} has already joined")]
    AlreadyJoined(WorkerId),
}

/// Whether a run is taking steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// The run has reached the step that `set_hold` gave.
    Held,
    Waiting(WaitReason),
    /// The run has done all its steps and validations, or has been halted.
    Finished,
}

/// What a run is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    /// The first step is waiting for all the expected workers.
    FirstWorkers { have: u32, expected: u32, at_most: Duration },
    /// The group is smaller than `workers.min`.
    TooFew { have: u32, need: u32 },
    /// A member has failed, and the spec says to wait for its replacement.
    Replacement { have: u32, had: u32 },
    /// Some parameter servers are missing.
    Servers { have: u32, need: u32 },
}

impl fmt::Display for WaitReason {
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
