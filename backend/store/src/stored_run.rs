//! What the database holds about one run.

use serde::{Deserialize, Serialize};
use shoal_protocol::{BlockLayout, Device, Incarnation, Run, Step, Timeline};

/// The key of a run's row. Unlike the run's id, it is never used again after the run is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey(pub(crate) i64);

impl RunKey {
    /// No run has this key. The journal's records that are about no run have it.
    pub const NONE: Self = Self(0);
}

/// What a restart must restore that the run's public view does not hold. It is stored as JSON in `runs.intent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunIntent {
    /// The number of workers that is wanted from each provider.
    pub pools: Vec<PoolSize>,
    /// Whether the user has paused the run.
    pub paused: bool,
    /// Whether the user has asked the run to stop.
    pub stopping: bool,
    /// The fingerprint of the arithmetic that the run began with, which is that of the first worker to compute for
    /// it.
    pub fingerprint: Option<u32>,
    /// The model's layout. It is stored because it follows from the data set, which may be deleted once the run has
    /// ended.
    pub layout: BlockLayout,
    /// The keys of the spec that were left to the script of an external model.
    pub open_keys: Vec<String>,
    /// The timeline as it was at the run's end.
    pub timeline: Timeline,
    /// The work that all rewinds together have taken back.
    pub rewound: TrainingAmount,
    /// The checkpoint whose file may be in place before the history lists it.
    pub unlisted_checkpoint: Option<Step>,
    /// The validation file in the run's folder, if the validation rows were converted again from their upload.
    pub validation_file: Option<StoredFile>,
    /// It is `None` if the run began before its time was counted.
    pub time_spent: Option<TimeSpent>,
}

/// A run's seconds, apart from those in which it was running, which its view has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeSpent {
    pub queued: f64,
    pub stalled: f64,
    pub paused: f64,
    /// These three are sums over the group's members. The first is their time while the run was running.
    pub of_members: f64,
    pub computing: f64,
    pub transferring: f64,
}

/// The hash and the size of a file in the state folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub sha256: String,
    pub bytes: u64,
}

/// An amount of training.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrainingAmount {
    pub steps: u64,
    pub samples: u64,
}

/// The number of workers that a run wants from one provider, on one kind of device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolSize {
    pub provider: String,
    pub device: Device,
    pub count: u32,
}

/// A run's whole row.
pub struct StoredRun {
    pub key: RunKey,
    pub incarnation: Incarnation,
    pub run: Run,
    pub intent: RunIntent,
}
