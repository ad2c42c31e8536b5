//! Where a run's time has gone.

use serde::Serialize;
use utoipa::ToSchema;

/// What a run's time was spent on, and what the changes of its group have cost.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RunReport {
    /// It is null for a run that an earlier release began.
    #[schema(required)]
    pub time: Option<TimeReport>,
    /// The changes of the group after the first step and before the last.
    pub changes: u64,
    /// Those of them whose steps have been folded, and whose cost is therefore not known.
    pub unmeasured_changes: u64,
    /// The sum of the other changes' costs. It is part of the times above, and not an addition to them.
    pub churn_seconds: f64,
}

/// These add up to the time from the run's creation to its end, or to now. The first three divide the time in which it was
/// running, by what its workers did on average.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct TimeReport {
    pub computing_seconds: f64,
    pub transferring_seconds: f64,
    /// Workers waited for each other, for the update or for the pace.
    pub idle_seconds: f64,
    /// The run waited for its first workers, or for slots.
    pub queued_seconds: f64,
    /// The run waited for anything else, such as a lost worker's replacement.
    pub stalled_seconds: f64,
    pub paused_seconds: f64,
    /// The server was down, or was setting the run up or storing it.
    pub offline_seconds: f64,
}
