//! What Shoal keeps on disk: the state folder, its SQLite database, and checkpoints.
//!
//! A live run never waits for the disk. It adds records to the [`Journal`], and one task writes them in batches.
//! Everything else goes through the parts of the [`Store`], such as `store.runs()` and `store.datasets()`.
//!
//! One rule covers every removal and replacement here. A file is removed only if this server holds the folder's lock,
//! and the database shows that Shoal made the file. Any other file stays, and the log names it.
//!
//! Start with `store.rs` (the entry point) and `state_dir.rs` (the layout on disk). Then read `journal.rs` and
//! `writer.rs` (how a run's history is written), `history.rs` (how it is read) and `checkpoint.rs`. The schema is in
//! the repository's `migrations/` folder.

mod backup;
mod buckets;
mod checkpoint;
mod checkpoint_file;
mod chunked_vector;
mod database;
mod database_files;
mod datasets;
mod disk;
mod error;
mod events;
mod files;
mod hashing;
mod history;
mod history_copy;
mod identity;
mod inventory;
mod journal;
mod migrations;
mod page;
mod retention;
mod run_folder;
mod run_search;
mod runs;
mod series;
#[cfg(test)]
mod series_tests;
mod shares;
mod state_dir;
mod store;
mod stored_run;
mod team;
mod worker_series;
mod writer;

pub use backup::{BackupError, BackupSummary, Snapshot, has_entries, restore_backup, verify_backup};
pub use buckets::COMPACTION_STEPS;
pub use checkpoint::{Checkpoint, CheckpointShape, VectorsHeader};
pub use checkpoint_file::{
    CheckpointError, CheckpointFile, CheckpointFormat, checkpoint_file_bytes, write_checkpoint_file,
};
pub use chunked_vector::{Chunk, ChunkedVector};
pub use datasets::{DatasetTable, UPLOAD_RECORD};
pub use disk::{Disk, is_out_of_space};
pub use error::Error;
pub use files::{map_file, write_atomically};
pub use hashing::Hashing;
pub use history::{History, LogQuery};
pub use journal::{Journal, JournalPosition, JournalRecord, WriteFailure, WriteFailureCause};
pub use page::{Page, Paging};
pub use retention::Retention;
pub use run_folder::RunFolder;
pub use run_search::{FoundRuns, RunFilter, RunSort};
pub use runs::RunTable;
pub use series::{Bucket, Gap, Metric, Series, SeriesName, SeriesReader, StepRange};
pub use shares::{ShareTable, SharedRun};
pub use state_dir::StateDir;
pub use store::Store;
pub use stored_run::{PoolSize, RunIntent, RunKey, StoredFile, StoredRun, TimeSpent, TrainingAmount};
pub use team::{AuditFilter, AuditTable, TokenTable};
pub use worker_series::WorkerMetric;
