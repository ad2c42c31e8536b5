//! What an engine is created from.

use std::sync::Arc;

use shoal_coordinator::CoordinatorConfig;
use shoal_model::{ExternalModel, ValidationAccumulator};
use shoal_param_server::SliceConfig;
use shoal_protocol::GroupVersion;
use shoal_store::Checkpoint;

use crate::RecordedHistory;

pub struct EngineConfig {
    pub coordinator: CoordinatorConfig,
    pub slices: SliceConfig,
    /// The number of parameter servers in processes of their own. With 0, the engine embeds one.
    pub remote_servers: u32,
    pub model: ModelKind,
    pub has_class_weights: bool,
    /// Whether steps that are repeated from a checkpoint are expected to come out the same.
    pub is_reproducible: bool,
}

pub enum ModelKind {
    /// The engine computes the validation figures of Shoal's own models from each row's outcome.
    Builtin(Box<ValidationAccumulator>),
    /// A script's model brings its own metrics and learning rates.
    External(Arc<ExternalModel>),
    /// No script has supplied a model yet, so the engine can only register workers.
    Awaited,
}

/// Where a run starts. The default is the start of a new run.
#[derive(Default)]
pub struct ResumePoint {
    /// The version of the run's latest snapshot of its group.
    pub group_version: GroupVersion,
    /// The checkpoint's vectors are ignored. `Engine::supply_weights` gives those, once the run has memory for them.
    pub checkpoint: Checkpoint,
    pub history: RecordedHistory,
}
