//! The connections to the SQLite database, and the paged reads that the tables share.

use std::{path::Path, time::Duration};

use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use sqlx::{
    QueryBuilder, Row, Sqlite, SqlitePool,
    migrate::MigrateError,
    sqlite::{
        SqliteAutoVacuum, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow,
        SqliteSynchronous,
    },
};

use crate::{Error, Page, Paging, migrations::migrator};

/// How long one write waits for another program's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
const READERS: u32 = 4;

/// The database's connection pools.
#[derive(Clone)]
pub(crate) struct Database {
    /// This pool has one connection, so that writes take turns here and not in SQLite.
    pub writer: SqlitePool,
    pub readers: SqlitePool,
}

pub(crate) fn parse_body<T: DeserializeOwned>(body: &str) -> Result<T, Error> {
    serde_json::from_str(body).map_err(|error| sqlx::Error::Decode(error.into()).into())
}

impl Database {
    /// Opens the database at `path`, and applies the migrations that it lacks.
    pub async fn open(path: &Path) -> Result<Self, Error> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(BUSY_TIMEOUT);
        let writer_options = options
            .clone()
            .auto_vacuum(SqliteAutoVacuum::Incremental)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore this.
            .pragma("fullfsync", "ON")
            .pragma("journal_size_limit", (16 << 20).to_string());
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        let cannot_open = |error| Error::Open(path.to_owned(), error);
        // Opening a writer takes the write lock, so the one writer is never closed for its age.
        let writer = pool(1).idle_timeout(None).max_lifetime(None).connect_with(writer_options);
        let writer = writer.await.map_err(cannot_open)?;
        migrator().run(&writer).await.map_err(|error| match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => cannot_open(error),
            other => other.into(),
        })?;
        let readers = pool(READERS).connect_with(options.read_only(true)).await.map_err(cannot_open)?;
        Ok(Self { writer, readers })
    }

    /// Closes every connection, which moves the write-ahead log into the database's file.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }

    /// Reads a page of a query whose first column is the cursor. `item` returns a row's item and its size in bytes.
    pub async fn read_page<T>(
        &self,
        mut select: QueryBuilder<Sqlite>,
        paging: Paging,
        item: impl Fn(&SqliteRow) -> Result<(T, usize), Error>,
    ) -> Result<Page<T>, Error> {
        let mut rows = select.build().fetch(&self.readers);
        let mut items = Vec::new();
        let mut bytes = 0;
        let mut cursor = None;
        while let Some(row) = rows.try_next().await? {
            if items.len() >= paging.limit as usize || bytes >= paging.bytes {
                return Ok(Page { items, next: cursor });
            }
            let (item, size) = item(&row)?;
            items.push(item);
            bytes += size;
            cursor = Some(row.try_get(0)?);
        }
        Ok(Page { items, next: None })
    }

    /// Reads a page of JSON bodies. `select` must select `(cursor, body)`, and end in a condition.
    pub async fn read_bodies<T: DeserializeOwned>(
        &self,
        mut select: QueryBuilder<Sqlite>,
        cursor: &'static str,
        paging: Paging,
    ) -> Result<Page<T>, Error> {
        paging.filter(&mut select, cursor);
        paging.order(&mut select, cursor);
        let item = |row: &SqliteRow| {
            let body: &str = row.try_get(1)?;
            Ok((parse_body(body)?, body.len()))
        };
        self.read_page(select, paging, item).await
    }

    /// Reads a page like `read_bodies` with the cursor `key`, but skips a damaged row, so that one run or data set
    /// cannot hide the others.
    pub async fn read_undamaged_bodies<T: DeserializeOwned>(
        &self,
        mut select: QueryBuilder<Sqlite>,
        paging: Paging,
    ) -> Result<Page<T>, Error> {
        paging.filter(&mut select, "key");
        paging.order(&mut select, "key");
        let item = |row: &SqliteRow| {
            let body: &str = row.try_get(1)?;
            let item =
                parse_body(body).inspect_err(|error| tracing::error!("a damaged row is not listed: {error}"));
            Ok((item.ok(), body.len()))
        };
        let Page { items, next } = self.read_page(select, paging, item).await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next })
    }
}
