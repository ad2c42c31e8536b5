//! A worker, as the API shows it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ShardRange, Step, Time, WorkerId};

/// The provider name of workers that a person starts with `shoal worker`.
pub const MANUAL_PROVIDER: &str = "manual";
/// The provider name of workers that are threads of the server.
pub const THREAD_PROVIDER: &str = "thread";

/// A thread or a process that computes gradients for a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub id: WorkerId,
    pub state: WorkerState,
    /// Why the worker is pending, late, leaving or gone.
    #[schema(required)]
    pub reason: Option<String>,
    /// How the worker left its run. It is null until the worker has ended.
    #[schema(required)]
    pub departure: Option<DepartureKind>,
    /// The provider that started the worker, or `manual` if it was started by hand.
    pub provider: String,
    #[schema(required)]
    pub host: Option<String>,
    /// The worker's process id. It is null for a thread, which has no process of its own.
    #[schema(required)]
    pub pid: Option<u32>,
    pub device: Device,
    /// The GPU that the worker computes on, once it has warmed up.
    #[schema(required)]
    pub adapter: Option<String>,
    /// The number of threads that the worker computes on. It is null until the worker has warmed up.
    #[schema(required)]
    pub threads: Option<u32>,
    /// The worker's shards in the latest snapshot. The range is empty for a spare, and null for a worker outside the
    /// group.
    #[schema(required)]
    pub partition: Option<ShardRange>,
    /// The version of the weights that the worker has cached.
    #[schema(required)]
    pub parameter_version: Option<Step>,
    /// Whether this is the worker of a script's run that saves files and logs elsewhere.
    #[serde(default)]
    #[schema(required)]
    pub is_main: bool,
    /// The latest transfer of a script's state to this worker.
    #[schema(required)]
    pub transfer: Option<StateTransfer>,
    pub stats: WorkerStats,
    /// The latest load of its machine.
    #[schema(required)]
    pub machine: Option<MachineLoad>,
    pub created_at: Time,
    #[schema(required)]
    pub ended_at: Option<Time>,
}

/// How far a worker has come in receiving a script's state. Tensors that it had already do not count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StateTransfer {
    pub bytes: u64,
    pub total_bytes: u64,
    /// The time that the transfer has taken so far.
    pub seconds: f64,
    pub is_complete: bool,
}

/// How busy a worker's machine is, with all that runs on it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MachineLoad {
    /// The share of the time in which its CPUs were busy, from 0 to 1.
    pub cpu_load: f64,
    /// The memory that is in use. This and the total are within the worker's container, if it has a limit.
    pub memory_bytes: u64,
    pub memory_total_bytes: u64,
    /// The load of the worker's own GPU, from 0 to 1. This and its memory are null unless it is NVIDIA's.
    #[schema(required)]
    pub gpu_load: Option<f64>,
    #[schema(required)]
    pub gpu_memory_bytes: Option<u64>,
}

/// The state of a worker or of a parameter server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Pending,
    Active,
    Leaving,
    Removed,
    Failed,
}

impl WorkerState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Removed | Self::Failed)
    }
}

/// How a worker left its run. The state of an `evicted` or `failed` worker is `failed`, and that of any other is
/// `removed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DepartureKind {
    /// It left at a step boundary, because a user, a signal or its cluster asked it to.
    Drained,
    /// A user removed it by force.
    Killed,
    RunEnded,
    ServerShutdown,
    /// The run gave up on it.
    Evicted,
    /// It reported an error, exited, or lost its connection.
    Failed,
}

/// The kind of processor that a worker computes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    #[default]
    Cpu,
    Gpu,
}

/// A worker's totals since it joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerStats {
    /// The number of training rows that the worker computed, including those that another worker also computed.
    pub samples_processed: u64,
    /// The number of forward and backward passes.
    pub gradient_computations: u64,
    /// The time spent computing, in milliseconds.
    pub compute_time_ms: f64,
    /// The number of tasks that the worker answered, for training or validation.
    pub communication_rounds: u64,
    /// The bytes of gradients that were sent, as compressed. Between peers, this includes sums.
    pub bytes_sent: u64,
    /// The bytes of weights that were received, or in a script's run those of sums, peers' gradients and state.
    pub bytes_received: u64,
}

impl std::ops::Add for WorkerStats {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            samples_processed: self.samples_processed + other.samples_processed,
            gradient_computations: self.gradient_computations + other.gradient_computations,
            compute_time_ms: self.compute_time_ms + other.compute_time_ms,
            communication_rounds: self.communication_rounds + other.communication_rounds,
            bytes_sent: self.bytes_sent + other.bytes_sent,
            bytes_received: self.bytes_received + other.bytes_received,
        }
    }
}
