//! Where a run's time goes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Step, WorkerId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub span_ms: f64,
    /// The latest, by worker and then by time. Between two of its tasks a worker waits.
    pub tasks: Vec<TaskTiming>,
    /// Null until there are enough steps to tell.
    #[schema(required)]
    pub bottleneck: Option<Bottleneck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TaskTiming {
    pub worker_id: WorkerId,
    /// The step that it is for, or whose weights it validates.
    pub step: Step,
    pub validation: bool,
    pub rows: usize,
    /// From the span's start. It is negative for a task that began before that.
    pub start_ms: f64,
    pub compute_ms: f64,
    /// The rest of its time: weights and gradients on their way, and waiting for a core.
    pub transfer_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bottleneck {
    pub kind: BottleneckKind,
    #[schema(required)]
    pub worker_id: Option<WorkerId>,
    /// What it is, and what to change.
    pub sentence: String,
}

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
