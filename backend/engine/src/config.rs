//! What an engine is created from.

use shoal_coordinator::CoordinatorConfig;
use shoal_param_server::SliceConfig;
use shoal_protocol::{GroupVersion, Monitor, StateHeader, Topology};
use shoal_store::Checkpoint;

use crate::RecordedHistory;

/// The settings that both kinds of engine have.
pub struct EngineConfig {
    pub coordinator: CoordinatorConfig,
    pub slices: SliceConfig,
    /// The number of parameter servers in processes of their own. With 0, the engine embeds one.
    pub remote_servers: u32,
    /// Whether steps that are repeated from a checkpoint are expected to come out the same.
    pub is_reproducible: bool,
    /// The topology in force, which only a script's run can choose.
    pub topology: Topology,
    /// The server's machine, as `PeerHello::machine` names one.
    pub machine: String,
}

/// What a script's run needs besides.
#[derive(Default)]
pub struct ReplicaConfig {
    /// The header of the state that the caller's store has. It is `None` until a script has supplied the run's first.
    pub saved: Option<StateHeader>,
    pub monitor: Option<Monitor>,
    /// The number of replicas that may have outlived the previous server, and may hold a later state than the store.
    pub survivors: u32,
}

/// Where a run starts. The default is the start of a new run.
#[derive(Default)]
pub struct ResumePoint {
    /// The version of the run's latest snapshot of its group.
    pub group_version: GroupVersion,
    /// The checkpoint of one of Shoal's own models. Its vectors are ignored, since `BuiltinEngine::supply_weights` gives
    /// those once the run has memory for them.
    pub checkpoint: Checkpoint,
    pub history: RecordedHistory,
}
