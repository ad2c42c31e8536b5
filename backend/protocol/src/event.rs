//! The events of a run's log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    GroupVersion, MachineLoad, ParamServer, RunId, RunState, Seq, Step, Time, Validation, Worker, WorkerId,
    WorkerStats,
};

/// An event, with its sequence number and its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    pub seq: Seq,
    pub time: Time,
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened in a run. Its `type` says which other keys it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Step(StepReport),
    Validation(Validation),
    Snapshot(GroupSnapshot),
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

/// The numbers that a script has logged in one step, by name. One that is not finite is `None`.
pub type Metrics = BTreeMap<String, Option<f64>>;

/// The record of one training step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepReport {
    pub step: Step,
    /// The mean loss over the whole batch, before the update.
    pub loss: f64,
    /// The learning rate of the update.
    pub lr: f64,
    /// The number of rows in the batch.
    pub rows: u64,
    /// The number of workers in the group.
    pub world_size: u32,
    /// The number of steps between the weights that the gradient was computed from and those that it was applied to.
    pub staleness: u64,
    /// The batch's rows, divided by the time since the previous step.
    pub samples_per_second: f64,
    /// What a script has logged in this step. A value that is not finite is null.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    pub metrics: Metrics,
}

/// The group of workers after a join, a departure, a failure or a rebalancing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = EpochSnapshot)]
pub struct GroupSnapshot {
    pub version: GroupVersion,
    /// The number of members.
    pub world_size: u32,
    /// The members' ids, in ascending order.
    pub members: Vec<WorkerId>,
    /// The shards of each batch that each member computes.
    pub shard_assignment: Vec<Assignment>,
    /// The spec's learning rate, scaled for this size of group. It is 0 for an empty group. In a script's run it is the
    /// rate of the latest step that this server has seen, or else 0.
    pub scaled_lr: f64,
    /// The reciprocal of `world_size`. It is 0 for an empty group.
    pub averaging_factor: f64,
    /// The number of steps that were done when the change took effect.
    pub step: Step,
    pub cause: Cause,
    /// The worker that joined, left or failed.
    #[schema(required)]
    pub worker_id: Option<WorkerId>,
}

/// A member's shards, from `start` up to, but not including, `end`. A spare member's range is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub worker_id: WorkerId,
    pub start: u32,
    pub end: u32,
}

/// Why the group of workers changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Join,
    Leave,
    Failure,
    /// The server restarted, and so lost every member at once.
    Restart,
    /// The members are the same, and their shards now follow their measured speeds, or their hosts and links.
    Rebalance,
}

/// What one change of the group has cost.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct MembershipCost {
    /// This and the next three are those of the change's snapshot.
    pub version: GroupVersion,
    pub step: Step,
    pub cause: Cause,
    #[schema(required)]
    pub worker_id: Option<WorkerId>,
    /// The median time of the steps before the change.
    #[schema(required)]
    pub typical_step_ms: Option<f64>,
    /// How much longer the next step took, with any wait for workers and without any pause. Changes between the same two
    /// steps share one cost. It is null without a step on each side.
    #[schema(required)]
    pub cost_ms: Option<f64>,
}

/// A worker's statistics at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatsSample {
    pub worker_id: WorkerId,
    /// The version of the weights that the worker had cached.
    #[schema(required)]
    pub parameter_version: Option<Step>,
    #[serde(flatten)]
    pub stats: WorkerStats,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineLoad>,
}

/// A checkpoint that was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CheckpointInfo {
    pub step: Step,
    /// The size of the checkpoint's file.
    pub bytes: u64,
}

/// A change of a run's state, or of the reason for that state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StateChange {
    pub run_id: RunId,
    pub state: RunState,
    #[schema(required)]
    pub reason: Option<String>,
    pub step: Step,
}

/// A problem that the user should know of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub message: String,
}

/// The run went back to `step`. The steps and validations after it no longer count, and later events replace them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rewound {
    pub step: Step,
    pub reason: String,
}

/// Stands for the log up to this event's `seq`. The steps and statistics of that part are now available only through
/// `series`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Compacted {
    /// The last step that was compacted.
    pub step: Step,
}
