//! A parameter server: as the API shows it, and what it and the coordinator say to each other.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Answer, Block, Incarnation, Layout, OptimizerSpec, Plan, Score, ServerId, Spec, Stamp, Step, Task, Time,
    WorkerId, WorkerState,
};

/// The provider of the parameter server inside `shoal serve`, whose id is 0.
pub const EMBEDDED: &str = "embedded";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ParamServer {
    pub id: ServerId,
    pub state: WorkerState,
    /// Why it is pending, leaving or gone.
    #[schema(required)]
    pub reason: Option<String>,
    pub provider: String,
    #[schema(required)]
    pub host: Option<String>,
    #[schema(required)]
    pub pid: Option<u32>,
    /// Where workers dial it. The host 0.0.0.0 stands for the one that they joined through.
    #[schema(required)]
    pub url: Option<String>,
    /// Its part of the flat vector of parameters. Empty if there are more servers than blocks.
    pub slices: Vec<Slice>,
    pub stats: ServerStats,
    pub created_at: Time,
    #[schema(required)]
    pub ended_at: Option<Time>,
}

/// Half-open, in parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Slice {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServerStats {
    /// Bytes of weights, to workers.
    pub bytes_sent: u64,
    /// Bytes of gradients, as compressed.
    pub bytes_received: u64,
    /// Idle buffers that it keeps for reuse.
    pub pool_bytes: u64,
}

/// A parameter server's introduction: the query of its upgrade request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerHello {
    pub protocol: u32,
    pub host: String,
    pub pid: u32,
    pub url: String,
    /// The id that a provider started it under.
    pub server: Option<ServerId>,
}

/// The coordinator's first frame to a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerWelcome {
    pub server: ServerId,
    pub incarnation: Incarnation,
    /// What the run's workers present as their token.
    pub ticket: String,
    pub spec: Spec,
    pub layout: Layout,
    /// An external model's groups of parameters.
    pub groups: Vec<OptimizerSpec>,
    pub buffer_pool_bytes: u64,
    pub heartbeat: Duration,
    pub eviction: Duration,
}

/// The query of a worker's request for a link to a parameter server.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SliceHello {
    pub server: ServerId,
    pub worker: WorkerId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerAddress {
    pub id: ServerId,
    pub url: String,
}

/// Pairs a request to the servers with their replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToServer {
    /// It drops all that it holds. A `State` follows for each of these blocks, in order.
    Load {
        incarnation: Incarnation,
        blocks: Range<usize>,
        step: Step,
    },
    /// The frame's tensors are a block's weights, and then the optimizer's vectors.
    State,
    Open(Plan),
    Close(Stamp),
    /// Applies a ready round, once, to make the weights of `step`, and a forecast `ahead` steps beyond them.
    Commit {
        stamp: Stamp,
        step: Step,
        lr: f64,
        /// In place of `lr`, that of each of an external model's groups.
        rates: Vec<f64>,
        clip: f64,
        ahead: u64,
    },
    /// Sends a worker the weights, or their forecast, under this stamp.
    Send {
        worker: WorkerId,
        stamp: Stamp,
        forecast: bool,
    },
    Forget(WorkerId),
    /// Asks for a `State` of each block.
    Save(Ticket),
    Describe(Ticket),
    Goodbye {
        reason: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromServer {
    /// All that the worker pushed for this answer has arrived. It `counted` unless its round had closed.
    Received {
        worker: WorkerId,
        answer: Answer,
        counted: bool,
    },
    /// The round can no longer be ready, since part of the same result may have been merged.
    NonFinite {
        worker: WorkerId,
        task: Task,
    },
    /// The worker's pieces do not match its shards.
    Malformed(WorkerId),
    /// Every shard of every block is in. A run that clips gets each block's squared norm.
    Ready {
        stamp: Stamp,
        score: Score,
        squared_norms: Vec<f64>,
        stats: ServerStats,
    },
    /// The update of this step is not finite.
    Diverged {
        incarnation: Incarnation,
        step: Step,
    },
    /// With tensors as in `ToServer::State`.
    State {
        ticket: Ticket,
        block: usize,
    },
    Blocks {
        ticket: Ticket,
        blocks: Vec<Block>,
    },
    /// The worker's link to it has closed.
    Unlinked(WorkerId),
    /// It asks to be replaced.
    Drain,
}
