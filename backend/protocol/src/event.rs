//! What a run's log holds.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    GroupVersion, ParamServer, RunId, RunState, Seq, Step, Time, Validation, Worker, WorkerId, WorkerStats,
};

/// An event with its place in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    pub seq: Seq,
    pub time: Time,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Step(StepReport),
    Validation(Validation),
    Snapshot(EpochSnapshot),
    Worker(Worker),
    WorkerStats(StatsSample),
    ParamServer(ParamServer),
    Checkpoint(CheckpointInfo),
    State(StateChange),
    Warning(Warning),
    Rewound(Rewound),
    Compacted(Compacted),
}

impl Event {
    /// Every value of an event's `type`.
    pub const TYPES: [&str; 11] = [
        "step",
        "validation",
        "snapshot",
        "worker",
        "worker_stats",
        "param_server",
        "checkpoint",
        "state",
        "warning",
        "rewound",
        "compacted",
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepReport {
    pub step: Step,
    /// The mean over the whole batch, before the update.
    pub loss: f64,
    pub lr: f64,
    pub rows: u64,
    pub world_size: u32,
    /// The steps between the weights that its gradient came from and those that it was applied to.
    pub staleness: u64,
    /// Its rows over the time since the step before.
    pub samples_per_second: f64,
}

/// The group after an accepted join, leave or failure, or a new balance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EpochSnapshot {
    pub version: GroupVersion,
    pub world_size: u32,
    /// Sorted by id.
    pub members: Vec<WorkerId>,
    pub shard_assignment: Vec<Assignment>,
    pub scaled_lr: f64,
    pub averaging_factor: f64,
    /// Steps done when it took effect.
    pub step: Step,
    pub cause: Cause,
    /// Who joined, left or failed.
    #[schema(required)]
    pub worker_id: Option<WorkerId>,
}

/// A member's shards, half-open. A spare's range is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub worker_id: WorkerId,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Join,
    Leave,
    Failure,
    /// The server restarted, and so lost every member at once.
    Restart,
    /// The members are the same, and their shards now follow their measured speeds.
    Rebalance,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatsSample {
    pub worker_id: WorkerId,
    #[schema(required)]
    pub parameter_version: Option<Step>,
    #[serde(flatten)]
    pub stats: WorkerStats,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CheckpointInfo {
    pub step: Step,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StateChange {
    pub run_id: RunId,
    pub state: RunState,
    #[schema(required)]
    pub reason: Option<String>,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub message: String,
}

/// The steps and validations after `step` no longer count. Later events replace them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rewound {
    pub step: Step,
    pub reason: String,
}

/// It stands for the log up to its own `seq`, whose steps and statistics are now only in `series`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Compacted {
    /// The last step that was folded.
    pub step: Step,
}
