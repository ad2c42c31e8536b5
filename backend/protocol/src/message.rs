//! The messages between a worker and its run or a parameter server. Tensors travel in the same frame as a message, but outside it.
//!
//! Messages are encoded with their variants' and fields' names, so a serialized name is part of the protocol.

use std::{
    fmt,
    ops::{AddAssign, Range},
    path::PathBuf,
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    BlockLayout, Device, FromReplica, FromTrainer, Incarnation, PeerOrder, PeerReport, ServerId, ShardRange,
    Spec, Step, Summation, ToReplica, ToTrainer, WorkerId, WorkerStats,
};

/// The version that both ends of a link must agree on. Raise it with any change to a message or to the framing.
pub const PROTOCOL_VERSION: u32 = 10;

/// What a worker says about itself when it joins. It is the query string of the upgrade request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerHello {
    /// The worker's `PROTOCOL_VERSION`.
    pub protocol: u32,
    pub host: String,
    pub pid: Option<u32>,
    pub device: Device,
    /// The id that a provider started the worker under. A worker that was started by hand has none.
    pub worker: Option<WorkerId>,
    /// Whether the worker may be on the server's machine, and asks to exchange tensors through shared memory.
    pub shares_memory: bool,
    /// Whether the worker is a script with a model of its own.
    pub external: bool,
}

/// Where a process on the server's machine finds the shared memory that holds a run's tensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedMemory {
    /// The server's process id.
    pub pid: u32,
    /// The memory's file descriptor in that process.
    pub descriptor: i32,
    pub name: String,
}

/// A process that a provider can start: a worker or a parameter server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Worker(WorkerId),
    Server(ServerId),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker(worker) => write!(f, "worker-{worker}"),
            Self::Server(server) => write!(f, "param-server-{server}"),
        }
    }
}

/// The prefix of a launch ticket: a token whose only use is to be exchanged, once, for an `Admission`.
pub const LAUNCH_TICKET_PREFIX: &str = "launch.";

/// What a launched process receives in exchange for its launch ticket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    /// The id of the worker or parameter server.
    pub id: u32,
    /// The run's ticket, which the process presents as its token from then on.
    pub ticket: String,
}

/// The query string of the request for a heartbeat link, on which the server echoes each byte that it receives.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeartbeatHello {
    /// The id of a worker or of a parameter server, depending on the route.
    pub id: u32,
    pub incarnation: Incarnation,
}

/// The run's first frame on a worker's link. It holds what the worker needs to prepare for its first task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerWelcome {
    pub worker: WorkerId,
    /// The incarnation in which `shoal serve` started or resumed the run, which the worker's heartbeats must name.
    pub incarnation: Incarnation,
    pub spec: Spec,
    /// The token that the run's parameter servers accept.
    pub ticket: String,
    /// The run's model card (`model.json`). It is empty in a script's run.
    pub card: String,
    pub layout: BlockLayout,
    /// The maximum size of the idle buffers that the worker keeps for reuse.
    pub buffer_pool_bytes: u64,
    /// The run's shared memory. If it is set, later frames on this link refer to its buffers instead of carrying
    /// tensors.
    pub memory: Option<SharedMemory>,
    /// The CPUs that the worker should pin itself to. If the list is empty, it may run on any.
    pub cpus: Vec<u32>,
    pub device: Device,
    /// The index that picks a GPU worker's adapter among the usable ones. It is `None` if the server does not know
    /// the worker's machine.
    pub gpu_index: Option<u32>,
    /// The training data, followed by the validation data if there is any. An external model has neither.
    pub data: Vec<DataFile>,
    /// The interval between two heartbeats.
    pub heartbeat: Duration,
    /// The length of silence after which each end treats the other as lost.
    pub eviction: Duration,
}

/// A data file that a worker opens in place or downloads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// The name by which logs refer to the file.
    pub name: String,
    /// The route at which the API serves the file, below `/api/v1`.
    pub route: String,
    /// The file's path in the server's state folder.
    pub path: PathBuf,
    pub sha256: String,
    pub bytes: u64,
}

/// Identifies one round: one attempt at a training step or a validation batch. An answer for a round that is not
/// open is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RoundId {
    pub incarnation: Incarnation,
    /// The round's number within the incarnation. Training steps, validation batches and abandoned attempts all
    /// count.
    pub round: u64,
}

/// What a round computes. It does not change while the round is open.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundPlan {
    pub round_id: RoundId,
    /// The version of the weights to compute with.
    pub version: Step,
    pub pass: Pass,
    /// The index of the batch's first row, in the epoch's order or in the validation set.
    pub offset: u64,
    /// The number of rows in the batch.
    pub rows: u32,
    pub summation: Summation,
    /// The learning rate of the spec's `optimizer`, which runs on the parameter servers or, under `local`, on the
    /// workers.
    pub lr: f64,
}

/// Whether a round trains or validates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pass {
    Train { epoch: u32 },
    Validate,
}

/// The shards of a round that one worker is asked to compute.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub plan: RoundPlan,
    pub shards: ShardRange,
}

impl Task {
    /// Returns the number of rows that the worker computes.
    pub fn rows(&self) -> usize {
        self.plan.summation.rows(self.plan.rows as usize, self.shards).len()
    }
}

/// The loss summed over some rows, with the weight that turns it into a mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LossSum {
    pub loss: f64,
    /// What the loss and the gradient are divided by: the number of rows or, in training, the sum of their class
    /// weights.
    pub weight: f64,
}

impl LossSum {
    /// Returns the weight, or 1 if it is zero. Rows that all weigh nothing have no loss and no gradient to divide.
    pub fn divisor(self) -> f64 {
        if self.weight > 0.0 { self.weight } else { 1.0 }
    }
}

impl AddAssign for LossSum {
    fn add_assign(&mut self, other: Self) {
        self.loss += other.loss;
        self.weight += other.weight;
    }
}

/// The result of validating one row: its target, the model's prediction, its loss, and the log-odds of the last
/// class against the first. The first two are class indices or encoded quantities.
pub type RowOutcome = [f32; 4];

/// A worker's report that it has finished a task. It follows the task's last block to every parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskAnswer {
    pub task: Task,
    /// The loss of each piece of the task's shards.
    pub losses: Vec<LossSum>,
    /// The outcome of each row. It is empty outside validation.
    pub outcomes: Vec<RowOutcome>,
    /// What a replica has written about each shard, which only replicas read.
    pub notes: Vec<Bytes>,
    /// The time that the worker spent on the task, not counting its waits for weights.
    pub busy: Duration,
    pub stats: WorkerStats,
}

/// Where workers reach a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParamServerAddress {
    pub id: ServerId,
    pub url: String,
}

/// The last message to a worker or a parameter server that is no longer needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Goodbye {
    pub reason: String,
    /// Whether the run has ended, as opposed to going on without this process.
    pub run_has_ended: bool,
}

/// A message to a worker, from its run or from a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// Asks the worker to compute a task with the weights that are, or were, sent under the round id `weights`.
    Task {
        task: Task,
        weights: RoundId,
    },
    /// Carries one block of the weights, as the frame's tensor.
    Weights {
        round_id: RoundId,
        block: usize,
    },
    /// Lists the remote parameter servers in the order of their slices, and cancels all earlier tasks. It is sent when a
    /// worker connects, and whenever a server is replaced.
    UseServers {
        incarnation: Incarnation,
        servers: Vec<ParamServerAddress>,
        slices: Vec<Range<usize>>,
    },
    /// Tells the worker that it is no longer needed, and should exit.
    Goodbye(Goodbye),
    /// Tells the worker that it is at fault, and should not reconnect.
    Expelled {
        reason: String,
    },
    Fused(ToTrainer),
    Replica(ToReplica),
    Peers(PeerOrder),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerGpu {
    pub name: String,
    /// It is in hexadecimal, with no dashes.
    pub uuid: Option<String>,
    /// Whether it is a driver that computes on the CPU.
    pub is_software: bool,
    /// Whether it can hold the model's whole state, while the worker is the run's only one.
    pub takes_fused_steps: bool,
}

/// A message from a worker, to its run or to a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromWorker {
    /// The worker has its data, and has warmed up on one whole batch.
    Ready {
        /// A checksum that identifies the worker's arithmetic.
        fingerprint: u32,
        /// A description, for people, of what the worker computes with.
        arithmetic: String,
        /// The time that the warm-up batch took.
        warm_up: Duration,
        threads: u32,
        /// The GPU that the worker computes on, if any.
        gpu: Option<WorkerGpu>,
    },
    /// Carries one block of the gradient. The frame has one tensor for each piece of `shards`.
    Push {
        round_id: RoundId,
        shards: ShardRange,
        block: usize,
    },
    /// The worker has pushed everything for a task.
    Answer(TaskAnswer),
    /// The worker asks to leave at the next step boundary.
    Drain,
    /// A line for the worker's log.
    Log(String),
    /// The worker cannot continue, for this reason.
    Failed(String),
    Fused(FromTrainer),
    Replica(FromReplica),
    Peers(PeerReport),
}
