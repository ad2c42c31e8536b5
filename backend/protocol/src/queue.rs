//! Who has the server's slots and who waits for them, and the messages to a worker that is lent to the server.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Device, RunId, RunState, Time, TokenName, WorkerId};

/// The provider name of the workers that have joined the server with no run.
pub const SHARED_PROVIDER: &str = "shared";

/// The server's slots, and the runs that have not ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    pub pools: Vec<SlotPool>,
    /// The runs in the order in which they get their minimum: by priority and then by age, with paused runs last.
    pub runs: Vec<QueuedRun>,
    pub lent: Vec<LentWorker>,
}

/// One limit that the runs share.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlotPool {
    /// This is `threads` or `memory` for the server's own limits, and otherwise a provider's name.
    pub name: String,
    pub unit: SlotUnit,
    /// The device of these lent workers.
    #[schema(required)]
    pub device: Option<Device>,
    pub capacity: u64,
    pub holders: Vec<SlotHolder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotUnit {
    Threads,
    Bytes,
    Workers,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlotHolder {
    pub run: RunId,
    pub amount: u64,
}

/// A run's place in the queue. Its numbers leave out workers that were started by hand for it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuedRun {
    pub run: RunId,
    #[schema(required)]
    pub name: Option<String>,
    pub owner: TokenName,
    pub priority: i32,
    pub state: RunState,
    /// The fewest workers that it can train with.
    pub min: u32,
    pub wanted: u32,
    /// Its share of the workers that it wants. `held` differs from this while slots move between runs.
    pub granted: u32,
    pub held: u32,
    /// Why it has less than it wants.
    #[schema(required)]
    pub reason: Option<String>,
}

/// A worker that has joined the server with no run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LentWorker {
    pub id: u64,
    pub host: String,
    pub pid: u32,
    pub device: Device,
    /// The token that it joined with.
    pub owner: TokenName,
    pub created_at: Time,
    /// The run that it works for, and its id there. Both are null while it is idle.
    #[schema(required)]
    pub run: Option<RunId>,
    #[schema(required)]
    pub worker: Option<WorkerId>,
    /// Why its last work failed, if it did. It is then given no work for a while.
    #[schema(required)]
    pub failure: Option<String>,
}

/// The query string of a worker's request to be lent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LendHello {
    pub protocol: u32,
    pub host: String,
    pub pid: u32,
    pub device: Device,
}

/// The server's first message to a lent worker. Both ends send heartbeats, and give up after a silence of `eviction`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LendWelcome {
    pub heartbeat: Duration,
    pub eviction: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToLentWorker {
    /// Work for this run under this id, and then report `LentWorkEnded`.
    Join(RunId, WorkerId),
    /// Stop that work at once.
    Abort,
}

/// A lent worker is idle again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LentWorkEnded {
    pub reason: String,
    /// Whether the worker itself has failed, as opposed to its run dismissing it or its connection.
    pub has_failed: bool,
}
