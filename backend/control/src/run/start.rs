//! What a run's driver is created from, apart from the run itself and its plan.

use std::sync::Arc;

use shoal_engine::ResumePoint;
use shoal_protocol::{Seq, ServerId, Step, WorkerId};

use super::provider::ProviderRegistry;
use crate::{
    context::Context,
    models::{ScriptState, UnstoredModels},
};

/// The parts of the server that every run uses.
#[derive(Clone)]
pub struct RunServices {
    pub context: Arc<Context>,
    pub providers: Arc<ProviderRegistry>,
    pub unstored: UnstoredModels,
}

/// What the run did before this start of the server. A new run has the default.
#[derive(Default)]
pub struct RunStart {
    pub engine: ResumePoint,
    pub script: ScriptStart,
    pub last_seq: Seq,
    pub last_worker: WorkerId,
    pub last_server: ServerId,
    /// The steps of the checkpoints that count, oldest first.
    pub checkpoints: Vec<Step>,
    /// The last step that is no longer stored one by one.
    pub compacted_through: Step,
    /// The warnings from a new run's creation.
    pub warnings: Vec<shoal_protocol::Notice>,
}

/// What only a script's run goes on from.
#[derive(Default)]
pub struct ScriptStart {
    /// The state in its newest checkpoint, if it has one.
    pub checkpoint: Option<Arc<ScriptState>>,
    /// The number of its replicas that may have outlived the previous server.
    pub survivors: u32,
}
