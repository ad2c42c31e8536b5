//! A parameter server as the API shows it, and the messages between it and the run's engine.

use std::{ops::Range, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Block, BlockLayout, Goodbye, Incarnation, LossSum, RoundId, RoundPlan, ServerId, Spec, Step, Task,
    TaskAnswer, Time, WorkerId, WorkerState,
};

/// The provider name of the parameter server inside `shoal serve`, whose id is 0.
pub const EMBEDDED_PROVIDER: &str = "embedded";

/// A parameter server, which sums the gradients for its slice of the model and updates that slice's weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ParamServer {
    pub id: ServerId,
    pub state: WorkerState,
    /// Why the parameter server is pending, leaving or gone.
    #[schema(required)]
    pub reason: Option<String>,
    /// The provider that started the parameter server.
    pub provider: String,
    #[schema(required)]
    pub host: Option<String>,
    #[schema(required)]
    pub pid: Option<u32>,
    /// The address that workers connect to. The host 0.0.0.0 stands for the host through which they joined the run.
    #[schema(required)]
    pub url: Option<String>,
    /// The server's part of the flat vector of parameters. It is empty if there are more servers than blocks.
    pub slices: Vec<SliceRange>,
    pub stats: ServerStats,
    pub created_at: Time,
    #[schema(required)]
    pub ended_at: Option<Time>,
}

/// The parameters from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Slice)]
pub struct SliceRange {
    pub start: usize,
    pub end: usize,
}

/// A parameter server's traffic and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ServerStats {
    /// The bytes of weights that were sent to workers.
    pub bytes_sent: u64,
    /// The bytes of gradients that were received, as compressed.
    pub bytes_received: u64,
    /// The bytes of idle buffers that the server keeps for reuse.
    pub pool_bytes: u64,
}

/// What a parameter server says about itself when it joins. It is the query string of the upgrade request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParamServerHello {
    pub protocol: u32,
    pub host: String,
    pub pid: u32,
    /// The address at which it listens for workers.
    pub url: String,
    /// The id that a provider started it under. A server that was started by hand has none.
    pub server: Option<ServerId>,
}

/// The run's first frame to a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParamServerWelcome {
    pub server: ServerId,
    pub incarnation: Incarnation,
    /// The token that the run's workers present.
    pub ticket: String,
    pub spec: Spec,
    pub layout: BlockLayout,
    /// The maximum size of the idle buffers that the server keeps for reuse.
    pub buffer_pool_bytes: u64,
    /// The interval between two heartbeats.
    pub heartbeat: Duration,
    /// The length of silence after which each end treats the other as lost.
    pub eviction: Duration,
}

/// One slice's part of a pass of a script's run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlicePass {
    pub plan: RoundPlan,
    /// The length of the pass's whole vector, which is cut into full blocks and a shorter last one.
    pub values: usize,
    /// The blocks that this slice sums.
    pub blocks: Range<usize>,
    /// The replicas that are sent each block's sum.
    pub members: Vec<WorkerId>,
}

/// The query string of a worker's request for a link to a parameter server.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SliceHello {
    pub server: ServerId,
    pub worker: WorkerId,
}

/// Pairs a request to the parameter servers with their replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);

/// A message from the engine to a parameter server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToParamServer {
    /// Tells the server to drop all that it holds, and to own these blocks. A `State` follows for each block, in
    /// order.
    Load { incarnation: Incarnation, blocks: Range<usize>, step: Step },
    /// Carries the next block's state. The frame's tensors are its weights, followed by the optimizer's vectors.
    State,
    /// Tells the server to accept gradients for this round.
    Open(RoundPlan),
    /// Takes the place of `Open` and `Commit` in a script's run.
    OpenPass(SlicePass),
    /// Abandons a round. Whatever still arrives for it is refused.
    Close(RoundId),
    /// Applies a ready round's gradient, once, to make the weights of `step`.
    Commit {
        round_id: RoundId,
        step: Step,
        lr: f64,
        /// The factor by which the gradient is scaled, to keep it within `clip_norm`.
        clip: f64,
        /// The number of steps beyond `step` for which the server also forecasts the weights.
        forecast_steps: u64,
    },
    /// Tells the server to send a worker the weights, or their forecast, under this round id.
    Send { worker: WorkerId, round_id: RoundId, forecast: bool },
    /// Tells the server that this worker has left the run, so that it drops what the worker sent for rounds that
    /// are not open yet.
    Forget(WorkerId),
    /// Asks for a `State` of each block.
    Save(RequestId),
    /// Asks for `Blocks`.
    Describe(RequestId),
    /// Tells the server that it is no longer needed, and should exit.
    Goodbye(Goodbye),
}

/// A message from a parameter server to the engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromParamServer {
    /// All that the worker pushed for this answer has arrived. `counted` is false if its round was closed or already
    /// ready, or if its loss was not finite.
    Received { worker: WorkerId, answer: TaskAnswer, counted: bool },
    /// The worker's result is not finite. The round can no longer become ready, since part of the same result may
    /// already have been added.
    NonFinite { worker: WorkerId, task: Task },
    /// The worker's pieces do not match its shards.
    Malformed(WorkerId),
    /// Every shard's gradients and loss have arrived. If the run clips gradients, this carries each block's squared norm.
    Ready { round_id: RoundId, loss: LossSum, squared_norms: Vec<f64>, stats: ServerStats },
    /// Every block of a script's pass is summed, and is on its way to the members.
    Summed { round_id: RoundId, stats: ServerStats },
    /// The update of this step is not finite.
    Diverged { incarnation: Incarnation, step: Step },
    /// Answers `Save` for one block, with the same tensors as `ToParamServer::State`.
    State { request: RequestId, block: usize },
    /// Answers `Describe`.
    Blocks { request: RequestId, blocks: Vec<Block> },
    /// This worker's link to the parameter server has closed.
    Unlinked(WorkerId),
    /// The parameter server asks to be replaced.
    Drain,
}
