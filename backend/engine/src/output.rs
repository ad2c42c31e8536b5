//! What the engine asks of its caller, and what it reports.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use shoal_buffers::{Buffer, Frame, FusedOrder, ToParamServerFrame, ToWorkerFrame};
use shoal_coordinator::EvictionReason;
use shoal_protocol::{
    Block, Choice, GroupSnapshot, PeerLinks, RequestId, RunLength, ShardRange, StateTransfer, Step,
    StepReport, Task, ToReplica, Validation, WorkerId,
};
use shoal_store::Checkpoint;

/// A *slot* is the position of a parameter server's slice in the model. It outlasts the servers that fill it.
pub enum EngineOutput {
    ToWorker(WorkerId, ToWorkerFrame),
    ToParamServer {
        slot: usize,
        frame: ToParamServerFrame,
    },
    ToFusedTrainer(FusedOrder),
    /// A new step was committed. A step that is repeated after a checkpoint is not reported again.
    Step(StepReport),
    Validation(Validation),
    Snapshot(GroupSnapshot),
    /// The worker has left as it was asked to, and may exit.
    Released(WorkerId),
    Evicted(WorkerId, EvictionReason),
    /// A result of this worker has been accepted for the first time.
    FirstResult(WorkerId),
    Answered(WorkerId, AnsweredTask),
    /// The worker's part in a fused step. The shards are its assigned share, and the time is measured.
    FusedShare(WorkerId, AnsweredTask),
    /// Something that the run chooses while it trains, or the reason for it, has changed.
    Choice(Choice),
    /// The worker has sent pieces that do not match its shards. The caller should drop it.
    MalformedResult(WorkerId),
    /// The parameter server has sent a saved block of the wrong shape. The caller should drop it.
    MalformedSave {
        slot: usize,
    },
    /// `BuiltinEngine::saved` is new. It may still use the embedded server's buffers.
    Saved {
        previous: Arc<Checkpoint>,
    },
    /// The steps after `step` no longer count.
    Rewound {
        step: Step,
        reason: RewindReason,
    },
    /// This answers `Engine::describe_blocks`.
    Blocks(RequestId, Vec<Block>),
    /// The engine has halted. It can still save the last finite weights, unless remote servers have already applied a
    /// part of the update. The optimizer's state may not be finite.
    Diverged(Divergence),
    Replicas(ReplicaOutput),
}

/// The outputs that only a script's run has.
pub enum ReplicaOutput {
    /// `ReplicaEngine::handle_store_frame` takes the store's replies.
    ToStore(Frame<ToReplica, Buffer>),
    /// The state that the store has just received is now the saved state.
    Saved,
    /// No save is pending any more, although the saved state may be the same as before.
    SavesOver,
    Main {
        worker: WorkerId,
        is_main: bool,
    },
    Transfer(WorkerId, StateTransfer),
    /// The engine has forgotten this replica, which should not join again.
    Expelled(WorkerId, String),
    LengthChanged(RunLength),
    Warning {
        message: String,
        is_irreproducible: bool,
    },
    /// The run has failed. The saved state is as late as its members could make it.
    Failed(String),
}

/// The links between the members of a script's run.
#[derive(Debug, Default)]
pub struct PeerStatus {
    /// Whether the members sum their gradients among themselves.
    pub is_in_use: bool,
    pub links: Vec<PeerLinks>,
    /// The rate of the median host's link.
    pub typical_bits_per_second: Option<f64>,
    /// The members of the slowest host, if its link is much slower than that.
    pub slow_host: Vec<WorkerId>,
}

#[derive(Clone, Copy, Debug)]
pub struct AnsweredTask {
    pub task: Task,
    pub sent: Instant,
    /// The time that the worker spent computing.
    pub busy: Duration,
    /// When the last parameter server reported that it had the answer, or when every peer held the sum.
    pub received: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum RewindReason {
    #[error("the run is not reproducible, so its steps since the checkpoint cannot be repeated")]
    NotReproducible,
    #[error("step {step} gave the loss {replayed} when replayed, and {recorded} before")]
    DifferentLoss { step: Step, replayed: f64, recorded: f64 },
    #[error("it was stopped before it could repeat its steps since the checkpoint")]
    Stopped,
    #[error("its script left the loop before it had repeated its steps since the checkpoint")]
    EndedEarlier,
}

/// The value that was not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divergence {
    Gradient { step: Step, shards: ShardRange },
    ValidationLoss { after: Step },
    Update(Step),
}

impl std::fmt::Display for Divergence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("training diverged: ")?;
        match self {
            Self::Gradient { step, shards } => {
                write!(f, "the loss or gradient of step {step} (shards {shards})")
            }
            Self::ValidationLoss { after } => write!(f, "the validation loss after step {after}"),
            Self::Update(step) => write!(f, "the update of step {step}"),
        }?;
        f.write_str(" is not finite; lower optimizer.lr, or scale the inputs")
    }
}
