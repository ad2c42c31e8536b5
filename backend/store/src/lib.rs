//! What Shoal keeps: the state folder, its SQLite database, and checkpoints.

mod catalog;
mod checkpoint;
mod folder;
mod folding;
mod history;
mod journal;
mod page;
mod series;
mod writer;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

pub use catalog::{Intent, PoolSize, RunKey, StoredRun};
pub use checkpoint::{Checkpoint, CheckpointError};
pub use folder::{Folder, RunFolder, write_atomically};
pub use folding::FOLD;
pub use history::LogQuery;
pub use journal::{Journal, Mark, Record};
pub use page::{Page, Paging};
pub use series::{Bucket, Metric, Series};
use sqlx::{
    SqlitePool,
    sqlite::{
        SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous,
    },
};

/// How long one write waits for another program's lock.
const BUSY: Duration = Duration::from_secs(2);
const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "another Shoal server is using the state folder {0}; stop it, or choose another with --state-dir"
    )]
    InUse(PathBuf),
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("the database cannot be brought up to date; a later Shoal may have written it: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("{0}")]
    Database(#[from] sqlx::Error),
}

impl Error {
    /// The database was locked or overloaded, so the same request may work later.
    pub fn is_busy(&self) -> bool {
        self.sqlite_code() == Some(5) || matches!(self, Self::Database(sqlx::Error::PoolTimedOut))
    }

    pub fn is_disk_full(&self) -> bool {
        self.sqlite_code() == Some(13)
            || matches!(self, Self::File(_, error) if error.kind() == io::ErrorKind::StorageFull)
    }

    fn sqlite_code(&self) -> Option<u32> {
        let Self::Database(error) = self else { return None };
        Some(error.as_database_error()?.code()?.parse::<u32>().ok()? & 0xff)
    }
}

#[derive(Clone)]
pub struct Store {
    pub folder: Arc<Folder>,
    pub journal: Arc<Journal>,
    /// One connection, so writes take turns here and not in SQLite.
    writer: SqlitePool,
    readers: SqlitePool,
}

impl Store {
    pub async fn open(folder: Folder) -> Result<Self, Error> {
        let options = SqliteConnectOptions::new().filename(folder.database()).busy_timeout(BUSY);
        let writing = (options.clone().create_if_missing(true))
            .auto_vacuum(SqliteAutoVacuum::Incremental)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("journal_size_limit", (16 << 20).to_string());
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        // Opening a writer takes the write lock, so the one writer is never closed for its age.
        let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(writing).await?;
        sqlx::migrate!("../../migrations").run(&writer).await?;
        let readers = pool(READERS).connect_with(options.read_only(true)).await?;

        let store = Self { folder: Arc::new(folder), journal: Arc::default(), writer, readers };
        store.sweep().await?;
        tokio::spawn(writer::write_forever(store.journal.clone(), store.writer.clone()));
        Ok(store)
    }

    /// Folds the write-ahead log into the database's file.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}
