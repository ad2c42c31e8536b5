//! The messages between the engine and a *replica*: a script that holds the whole training state.
//!
//! Every replica runs the same loop, so each comes to the same *points* in the same order: the start of each pass of a
//! step, and then the step's *edge*. A replica reports each point that it reaches. The engine takes main's report as
//! the truth, and announces it to all. A replica reads the announcements in order, so one that lags only reads them later.
//!
//! The Python package reads and writes these messages as JSON, with the variant's name in `type`.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Metrics, RoundId, StateHeader, StateIndex, Step, Task};

/// The most names that a run's steps may log, and the most that one validation may have.
pub const MAX_METRICS: usize = 256;
pub const MAX_METRIC_NAME_CHARS: usize = 200;
/// The most values in a pass's gradient.
pub const MAX_PASS_VALUES: usize = 1 << 36;

/// A place in the script's loop: within the step with this number, after `passes` of its passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub step: Step,
    pub passes: u32,
}

/// What a pass computes. Every replica must come to a point with the same shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassShape {
    pub kind: PassKind,
    /// The number of rows that the shards divide.
    pub rows: u32,
    /// The length of the vector that is summed, which is 0 in a gathering.
    pub values: usize,
    /// A checksum of what those values are. Only replicas compare it.
    pub layout: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PassKind {
    Train,
    Gather,
}

/// What a script has measured in one step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepOutcome {
    pub step: Step,
    /// It is `None` if no shard's loss was finite, which a `GradScaler` survives.
    pub loss: Option<f64>,
    pub lr: f64,
    /// The step's duration by the replica's clock, for a step that the engine did not see.
    pub seconds: f64,
    pub metrics: Metrics,
    pub validation: Option<ScriptValidation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptValidation {
    pub rows: u64,
    /// A value that is not finite is `None`.
    pub values: BTreeMap<String, Option<f64>>,
}

/// How long a script wants to train. It may change while no replica is training.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunLength {
    pub epochs: u32,
    pub max_steps: Option<Step>,
}

/// A replica's request to become a member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    /// The step whose state the replica holds from an earlier membership.
    pub held: Option<Step>,
    /// Whether the script's loop has ended at that step.
    pub is_over: bool,
    /// The header of the state that it was last sent, from which it has come to `held` by its own steps.
    pub received: Option<Box<StateHeader>>,
    /// Its latest steps and validations, in order, which the run's history may lack.
    pub outcomes: Vec<StepOutcome>,
    pub length: RunLength,
    /// Whether it has already shown that it computes what the members do.
    pub is_rehearsed: bool,
    /// A script that hosts the server, or was main before, is preferred as main.
    pub hosts_server: bool,
    pub was_main: bool,
}

/// A replica's report that it has come to the end of a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeReport {
    pub point: Point,
    /// It is `None` if the script left its loop before the step's first pass, so that the step does not count.
    pub outcome: Option<StepOutcome>,
    /// A checksum of a sample of the state. A lone replica sends none.
    pub digest: Option<String>,
    /// Whether the script has left its loop.
    pub is_last: bool,
}

/// A replica's last message, when an exception ends its loop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resignation {
    pub cause: ResignationCause,
    /// The exception's type and message.
    pub error: String,
    pub traceback: String,
    /// The step whose state the replica can still describe and send.
    pub held: Option<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResignationCause {
    /// The script's code raised at this point, and in this shard if it was inside a pass.
    /// It `is_repeat` if the replica has tried that code twice itself.
    Raised { point: Point, shard: Option<u32>, is_repeat: bool },
    /// The script is not the one that the run trains.
    Mismatch,
    /// The script was interrupted, or told that the run is failing.
    Interrupted,
}

/// One move of a state from a donor to a receiver. The engine relays its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferId(pub u64);

/// The messages of a transfer, in their order.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TransferMessage {
    /// The engine tells the receiver what the state consists of.
    Offer { header: Box<StateHeader>, index: StateIndex },
    /// The receiver asks for the tensors that it lacks, by their positions in the index.
    Want { tensors: Vec<usize> },
    /// The donor sends the next bytes of those tensors, in the frame's buffers. No frame spans two tensors.
    Chunk,
    /// The receiver has taken this many buffers, so the donor may send as many more.
    Ack { buffers: usize },
    /// The receiver has every tensor, and has checked their hashes.
    Received,
    /// The engine has given the transfer up, because the other end is gone.
    Cancel,
    /// The server's store cannot read or keep the state.
    Failed { reason: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromReplica {
    /// The script has entered its `with` block. `ToReplica::Main` answers.
    Enter {
        hosts_server: bool,
    },
    /// The script is ready to train. It sends this once after connecting, and once after each `Detached`.
    Join(JoinRequest),
    Pass {
        point: Point,
        shape: PassShape,
    },
    Edge(EdgeReport),
    /// The task's round was over before the replica had computed it.
    Skipped {
        task: Task,
    },
    NonFinite {
        task: Task,
    },
    /// The script changed a gradient after some of it had been pushed, so the task's round must not count.
    Retracted {
        task: Task,
    },
    /// The replica has repeated one of the group's shards with the same result, so it can be given shards.
    Rehearsed,
    /// The replica's digest is not the one in `StepEnded`.
    Drifted,
    /// This answers `Describe`.
    Described {
        audit: u64,
        index: StateIndex,
    },
    Transfer {
        id: TransferId,
        message: TransferMessage,
    },
    /// The script has come to the end of its `with` block.
    Finish,
    Resign(Resignation),
    Warn {
        message: String,
        is_irreproducible: bool,
    },
    /// This answers `Probe`. The replica's network thread sends it, whatever the script is doing.
    Alive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToReplica {
    Main {
        is_main: bool,
    },
    /// The members take the step with this number.
    Go {
        step: Step,
        members: u32,
    },
    Open {
        point: Point,
        shape: PassShape,
    },
    /// The replica computes these shards of the open pass. A lone replica keeps its gradient, and pushes nothing.
    Task {
        task: Task,
        is_alone: bool,
        /// Whether a finite answer is sure to commit the pass, so that the replica need not wait for the commit.
        answer_commits: bool,
        /// Whether the replica may push blocks while its last backward pass still runs. It then either vouches for them
        /// with its answer, or retracts them.
        pushes_early: bool,
    },
    /// The replica has no shards in the open pass, unless it is given some of another's later.
    Spare,
    /// Carries one block of a pass's sum. A block to which no shard has added anything has no tensor.
    Sum {
        round_id: RoundId,
        block: usize,
    },
    /// The open pass is over. `notes` has what each shard's replica wrote about it, such as its loss.
    Commit {
        round_id: RoundId,
        is_alone: bool,
        notes: Vec<Bytes>,
    },
    StepEnded {
        point: Point,
        digest: Option<String>,
    },
    /// Asks for the hash of every tensor of the state.
    Describe {
        audit: u64,
    },
    Transfer {
        id: TransferId,
        message: TransferMessage,
    },
    /// No step follows.
    End,
    /// The run is failing, and the replica should resign. A run that has diverged would only do so again if resumed.
    Abort {
        reason: String,
        has_diverged: bool,
    },
    /// The group has gone on without this replica, which finishes its step alone and then asks to join again.
    Detached,
    /// A warning for the terminal of main.
    Notice {
        message: String,
    },
    Probe,
}
