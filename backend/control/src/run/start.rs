//! What a run's driver is created from, apart from the run itself and its plan.

use std::sync::Arc;

use shoal_engine::ResumePoint;
use shoal_protocol::{Seq, ServerId, Step, WorkerId};

use super::provider::ProviderRegistry;
use crate::{context::Context, models::UnstoredModels};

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
    pub last_seq: Seq,
    pub last_worker: WorkerId,
    pub last_server: ServerId,
    /// The steps of the checkpoints that count, oldest first.
    pub checkpoints: Vec<Step>,
    /// The last step that is no longer stored one by one.
    pub compacted_through: Step,
    /// The warnings from a new run's creation.
    pub warnings: Vec<String>,
}
