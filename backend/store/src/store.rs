//! The handle that ties the state folder, the database and the journal together.

use std::sync::Arc;

use tokio::runtime::Handle;

use crate::{
    AuditTable, DatasetTable, Error, History, Journal, Retention, RunTable, SeriesReader, ShareTable,
    Snapshot, StateDir, TokenTable, database::Database, database_files, inventory, retention,
    writer::JournalWriter,
};

/// Everything that a server keeps on disk. Clones share the same folder, database and journal.
#[derive(Clone)]
pub struct Store {
    pub folder: Arc<StateDir>,
    /// The queue through which live runs write.
    pub journal: Arc<Journal>,
    database: Database,
}

impl Store {
    /// Opens the folder's database, cleans up after a crash, and starts the task that writes the journal.
    pub async fn open(folder: StateDir) -> Result<Self, Error> {
        let is_new = !folder.has_database();
        let database = Database::open(&database_files::prepare(&folder)?).await?;
        let store = Self { folder: Arc::new(folder), journal: Arc::default(), database };
        // A server must start on a full disk too, so that something can be deleted.
        database_files::write_stamp(&store.database, &store.folder).await.ok();
        inventory::finish_removals(&store.database, &store.folder).await?;
        inventory::report_unknown_files(&store.database, &store.folder, is_new).await?;
        let Self { folder, journal, database } = store.clone();
        JournalWriter { folder, journal, database }.spawn();
        Ok(store)
    }

    /// Closes the database. Call it at a clean shutdown, once the journal is durable.
    pub async fn close(&self) {
        self.database.close().await;
        database_files::remove_stamp(&self.folder);
    }

    /// Returns the size of the database, with what its write-ahead log has added.
    pub async fn database_bytes(&self) -> Result<u64, Error> {
        let select =
            sqlx::query_scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
        Ok(select.fetch_one(&self.database.readers).await?)
    }

    /// Returns the database and its files as they are now, for a backup.
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let Self { folder, database, .. } = self.clone();
        let runtime = Handle::current();
        let taken = tokio::task::spawn_blocking(move || Snapshot::take(&database, &folder, &runtime)).await;
        taken.map_err(|error| Error::File(self.folder.scratch(), error.into()))?
    }

    /// Returns the stored runs and their workers.
    pub fn runs(&self) -> RunTable<'_> {
        RunTable { database: &self.database, folder: &self.folder }
    }

    /// Returns the stored data sets.
    pub fn datasets(&self) -> DatasetTable<'_> {
        DatasetTable { database: &self.database, folder: &self.folder }
    }

    /// Returns the stored share links.
    pub fn shares(&self) -> ShareTable<'_> {
        ShareTable { database: &self.database, folder: &self.folder }
    }

    pub fn tokens(&self) -> TokenTable<'_> {
        TokenTable { database: &self.database, folder: &self.folder }
    }

    pub fn audit(&self) -> AuditTable<'_> {
        AuditTable { database: &self.database }
    }

    /// Returns the runs' logs of events.
    pub fn history(&self) -> History<'_> {
        History { database: &self.database }
    }

    /// Returns the runs' metrics over their steps.
    pub fn series(&self) -> SeriesReader<'_> {
        SeriesReader { database: &self.database }
    }

    /// Keeps every run's worker statistics within `retention`, until the database is closed. Spawn it once.
    pub async fn enforce_retention(self, retention: Retention) {
        retention::enforce(&self.database, &self.journal, retention).await;
    }
}
