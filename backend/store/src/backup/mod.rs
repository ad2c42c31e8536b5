//! Backs up a state folder that is in use, and makes a new folder from a backup.
//!
//! `snapshot.rs` takes the database and its files as they are at one moment. `archive.rs` has the format in which those
//! are streamed, and `restore.rs` unpacks that.

mod archive;
mod restore;
mod snapshot;

use std::{io, path::PathBuf};

pub use archive::{BackupSummary, verify_backup};
pub use restore::{has_entries, restore_backup};
pub use snapshot::Snapshot;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(
        "it is not a backup as `shoal backup` writes one; decompress a compressed one, and do not unpack or repack it"
    )]
    NotBackup,
    #[error("it has format {0}, which a later Shoal wrote")]
    Version(u32),
    #[error("it is truncated or damaged, or was repacked: {0}")]
    Damaged(String),
    #[error("{0} is not empty; choose a new folder")]
    NotEmpty(PathBuf),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
}
