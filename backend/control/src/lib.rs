//! Everything that the server does apart from HTTP: it keeps data sets, creates and drives runs, and brings them back
//! after a restart.
//!
//! Start with `control.rs`, whose `Control` has one field for each group of requests. `runs/` answers the requests about
//! runs. It plans a new run with `plan/`, and then gives it a thread, whose code is in `run/`. That thread drives the
//! run's `shoal_engine::Engine`.
//!
//! The modules import each other in this order, each only those after it: `runs`, `team`, `datasets`, `registry`, `run`, `plan`,
//! `models`, `context`, `resources`.

mod backups;
mod blob;
mod context;
mod control;
mod datasets;
mod disk;
mod error;
mod keys;
mod models;
mod plan;
mod registry;
mod resources;
mod run;
mod runs;
mod settings;
mod stored_events;
mod team;

pub use backups::{Backup, Backups};
pub use blob::Blob;
pub use control::Control;
pub use datasets::{Datasets, PendingConversion, Upload};
pub use disk::DiskSpace;
pub use error::{CheckpointFailure, Error, UnreadableFile};
pub use keys::{Keys, tokens_match};
pub use models::{Scorer, TrainedModel, WEIGHTS_FILE};
pub use run::{
    Connection, Counters, HeartbeatLink, JobExit, JobProgress, JobStop, Launch, Provider, Providers,
    RunHandle, Transport, Until,
};
pub use runs::{Created, History, Models, Runs, ShareGrant, Shares, is_share_token};
pub use settings::Settings;
pub use team::{Actor, Audit, LentWorkers, TokenGrant, Tokens};
// Callers name these types in their queries, and need no dependency on the store for that.
pub use shoal_store::{
    AuditFilter, Bucket, FoundRuns, Gap, JournalPosition, LogQuery, Metric, Page, Paging, RunFilter, RunKey,
    RunSort, Series, SeriesName, StepRange, WorkerMetric,
};
