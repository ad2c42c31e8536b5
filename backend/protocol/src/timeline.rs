//! Where a run's time goes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Step, WorkerId};

/// The workers' latest tasks on a common time axis, and what limits the run's speed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    /// The length of the period that the timeline covers, in milliseconds.
    pub span_ms: f64,
    /// The latest tasks, sorted by worker and then by time. A worker is idle between two of its tasks.
    pub tasks: Vec<TaskTiming>,
    /// What limits the run's speed. It is null until there are enough steps to tell.
    #[schema(required)]
    pub bottleneck: Option<Bottleneck>,
    /// Each member's links to its peers, by worker. It is empty unless the members of a script's run sum their gradients
    /// among themselves, or would if they could reach each other.
    pub peers: Vec<PeerLinks>,
}

/// One member's part in summing gradients with its peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PeerLinks {
    pub worker_id: WorkerId,
    /// The address at which the worker's peers dial it.
    pub address: String,
    /// The share of the gradient that the worker sums, from 0 to 1.
    pub slice: f64,
    /// The other members with which it shares a machine.
    pub neighbours: Vec<WorkerId>,
    /// The highest rate at which it sends to other machines within a pass, as the median of the latest passes. It is null
    /// if too few bytes cross the network to tell.
    #[schema(required)]
    pub send_bits_per_second: Option<f64>,
    /// The same, for what it receives.
    #[schema(required)]
    pub receive_bits_per_second: Option<f64>,
    /// The members to which it has no link.
    pub unreachable: Vec<MissingLink>,
}

/// A link between two workers that has broken, or could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MissingLink {
    /// The worker at the other end.
    pub worker_id: WorkerId,
    /// A sentence that names both ends and the cause.
    pub reason: String,
    /// Whether the two need each other, so that the server passes their blocks on.
    pub is_relayed: bool,
}

/// How one worker spent its time on one task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskTiming {
    pub worker_id: WorkerId,
    /// The step that the task is part of, or whose weights it validates.
    pub step: Step,
    /// Whether the task validates rather than trains.
    pub validation: bool,
    pub rows: usize,
    /// When the task began, in milliseconds from the start of the timeline. It is negative for a task that began
    /// earlier.
    pub start_ms: f64,
    /// The time that the worker spent computing, in milliseconds.
    pub compute_ms: f64,
    /// The rest of the task's time, in milliseconds: sending weights and gradients, and waiting for a core. Between peers it
    /// lasts until every member holds the sum.
    pub transfer_ms: f64,
}

/// What limits a run's speed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bottleneck {
    pub kind: BottleneckKind,
    /// The worker that is the bottleneck, if a single one is.
    #[schema(required)]
    pub worker_id: Option<WorkerId>,
    /// Every worker that is much slower than the fastest.
    #[serde(default)]
    #[schema(required)]
    pub slow_workers: Vec<WorkerId>,
    /// A sentence that says what the bottleneck is, and what to change.
    pub sentence: String,
}

impl Bottleneck {
    pub fn new(kind: BottleneckKind, worker_id: Option<WorkerId>, sentence: String) -> Self {
        Self { kind, worker_id, slow_workers: worker_id.into_iter().collect(), sentence }
    }
}

/// The kind of a bottleneck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BottleneckKind {
    SlowWorker,
    SlowLink,
    Transfer,
    Compute,
    Overhead,
    Pace,
}
