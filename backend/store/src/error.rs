//! Why the state folder or the database failed, and which failures are worth retrying.

use std::{io, path::PathBuf};

use crate::is_out_of_space;

// These are SQLite's primary result codes, and then the extended ones of a failed write.
const GENERIC: u32 = 1;
const BUSY: u32 = 5;
const CORRUPT: u32 = 11;
const FULL: u32 = 13;
const TOO_BIG: u32 = 18;
const CONSTRAINT: u32 = 19;
const MISMATCH: u32 = 20;
const NOT_A_DATABASE: u32 = 26;
const WRITE_FAILED: u32 = 778;
const SYNC_FAILED: u32 = 1034;
const INDEX_GROWTH_FAILED: u32 = 4874;

/// A failure of the state folder or of the database.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "another Shoal server is using the state folder {0}; stop it, or choose another with --state-dir"
    )]
    InUse(PathBuf),
    #[error(
        "the file system of the state folder {0} cannot lock files ({1}), so two servers could damage it; \
         choose a folder on a local disk with --state-dir"
    )]
    NoLocks(PathBuf, io::Error),
    #[error("cannot write the state folder {0}: {1}; choose another with --state-dir")]
    Unwritable(PathBuf, io::Error),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("cannot open the database {}: {}", .0.display(), describe(.1))]
    Open(PathBuf, sqlx::Error),
    #[error("the database cannot be brought up to date; a later Shoal may have written it: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("{}", describe(.0))]
    Database(#[from] sqlx::Error),
}

fn code_of(error: &sqlx::Error) -> Option<u32> {
    error.as_database_error()?.code()?.parse().ok()
}

/// Returns SQLite's message, with a remedy if the database is damaged.
fn describe(error: &sqlx::Error) -> String {
    let message =
        error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned());
    match code_of(error).map(|code| code & 0xff) {
        Some(CORRUPT | NOT_A_DATABASE) => format!(
            "{message}; put a backup of shoal.db back, or move it and shoal.db-wal away to start with no runs"
        ),
        _ => message,
    }
}

impl Error {
    /// Returns whether the database's file is damaged, which is no single run's fault.
    pub fn is_corrupt(&self) -> bool {
        self.primary_code() == Some(CORRUPT)
    }

    /// Returns whether the database was locked or overloaded, so that the same request may work later.
    pub fn is_busy(&self) -> bool {
        self.primary_code() == Some(BUSY) || matches!(self, Self::Database(sqlx::Error::PoolTimedOut))
    }

    /// Returns whether the database has been closed because the server is shutting down.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::PoolClosed))
    }

    /// Returns whether the disk or the quota is full. SQLite has no code for an exhausted quota, and reports it as a
    /// failed write.
    pub fn is_disk_full(&self) -> bool {
        match self {
            Self::File(_, error) => is_out_of_space(error),
            _ => matches!(self.code(), Some(FULL | WRITE_FAILED | SYNC_FAILED | INDEX_GROWTH_FAILED)),
        }
    }

    /// Returns whether the fault is in the rows that the statement reads or writes, so that repeating it cannot
    /// help.
    pub fn is_permanent(&self) -> bool {
        matches!(self.primary_code(), Some(GENERIC | CORRUPT | TOO_BIG | CONSTRAINT | MISMATCH))
            || matches!(
                self,
                Self::Database(
                    sqlx::Error::Encode(_) | sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. }
                )
            )
    }

    fn code(&self) -> Option<u32> {
        let Self::Database(error) = self else { return None };
        code_of(error)
    }

    fn primary_code(&self) -> Option<u32> {
        self.code().map(|code| code & 0xff)
    }
}
