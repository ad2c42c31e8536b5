//! Data sets, runs and workers: adding, finding, listing and deleting them.

use std::{fs, io};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use shoal_protocol::{
    Dataset, DatasetId, Device, Incarnation, Layout, Run, RunId, Step, Timeline, Worker, WorkerId,
};
use sqlx::{QueryBuilder, Sqlite, query, query_as, query_scalar, types::Json};

use crate::{Error, Page, Paging, Store};

/// A run's row. Unlike its id, it is never used again after the run is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunKey(pub(crate) i64);

/// What a restart must restore that the run's public view does not hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    pub pools: Vec<PoolSize>,
    pub paused: bool,
    #[serde(default)]
    pub stopping: bool,
    pub pause_at: Option<Step>,
    /// The arithmetic that the run began with: that of its first worker.
    pub fingerprint: Option<u32>,
    /// Kept because the data set, which it follows from, may be deleted once the run has ended.
    #[serde(default)]
    pub layout: Layout,
    /// The keys of the spec that were left to the script of an external model.
    #[serde(default)]
    pub open_keys: Vec<String>,
    /// As it was at the run's end.
    #[serde(default)]
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolSize {
    pub provider: String,
    pub device: Device,
    pub count: u32,
}

pub struct StoredRun {
    pub key: RunKey,
    pub incarnation: Incarnation,
    pub run: Run,
    pub intent: Intent,
}

impl Store {
    /// Finishes a query of `(cursor, body)` that ends in a condition.
    pub(crate) async fn bodies<T: DeserializeOwned + Send + Unpin + 'static>(
        &self,
        mut select: QueryBuilder<Sqlite>,
        cursor: &'static str,
        paging: Paging,
    ) -> Result<Page<T>, Error> {
        paging.filter(&mut select, cursor);
        paging.order(&mut select, cursor);
        let rows: Vec<(u64, Json<T>)> = select.build_query_as().fetch_all(&self.readers).await?;
        Ok(paging.page(rows.into_iter().map(|(cursor, Json(body))| (cursor, body))))
    }

    pub async fn add_dataset(&self, dataset: &Dataset) -> Result<(), Error> {
        let insert = query("INSERT INTO datasets (id, body) VALUES (?, ?)");
        insert.bind(dataset.id.as_str()).bind(Json(dataset)).execute(&self.writer).await?;
        Ok(())
    }

    pub async fn dataset(&self, id: &DatasetId) -> Result<Option<Dataset>, Error> {
        let select = query_scalar("SELECT body FROM datasets WHERE id = ?").bind(id.as_str());
        Ok(select.fetch_optional(&self.readers).await?.map(|Json(dataset)| dataset))
    }

    pub async fn datasets(&self, paging: Paging) -> Result<Page<Dataset>, Error> {
        self.bodies(QueryBuilder::new("SELECT key, body FROM datasets WHERE true"), "key", paging).await
    }

    pub async fn delete_dataset(&self, id: &DatasetId) -> Result<(), Error> {
        self.folder.make_room();
        query("DELETE FROM datasets WHERE id = ?").bind(id.as_str()).execute(&self.writer).await?;
        let (path, originals) = (self.folder.dataset(id), self.folder.originals(id));
        gone(fs::remove_dir_all(&originals)).map_err(|error| Error::File(originals, error))?;
        gone(fs::remove_file(&path)).map_err(|error| Error::File(path, error))
    }

    pub async fn add_run(&self, run: Run, intent: Intent) -> Result<StoredRun, Error> {
        let insert = query("INSERT INTO runs (id, body, intent) VALUES (?, ?, ?)");
        let done =
            insert.bind(run.id.as_str()).bind(Json(&run)).bind(Json(&intent)).execute(&self.writer).await?;
        Ok(StoredRun { key: RunKey(done.last_insert_rowid()), incarnation: Incarnation(0), run, intent })
    }

    pub async fn run(&self, id: &RunId) -> Result<Option<(RunKey, Run)>, Error> {
        let select = query_as("SELECT key, body FROM runs WHERE id = ?").bind(id.as_str());
        Ok(select.fetch_optional(&self.readers).await?.map(|(key, Json(run))| (RunKey(key), run)))
    }

    pub async fn intent(&self, run: RunKey) -> Result<Option<Intent>, Error> {
        let select = query_scalar("SELECT intent FROM runs WHERE key = ?").bind(run.0);
        Ok(select.fetch_optional(&self.readers).await?.map(|Json(intent)| intent))
    }

    /// Whether the run's last event is stored. None once its deletion has begun.
    pub async fn has_ended(&self, run: RunKey) -> Result<Option<bool>, Error> {
        let select = query_scalar("SELECT ended FROM runs WHERE key = ? AND id IS NOT NULL").bind(run.0);
        Ok(select.fetch_optional(&self.readers).await?)
    }

    pub async fn runs(&self, paging: Paging) -> Result<Page<Run>, Error> {
        self.bodies(QueryBuilder::new("SELECT key, body FROM runs WHERE id IS NOT NULL"), "key", paging).await
    }

    /// The runs that have not ended, each with its incarnation raised durably.
    pub async fn reincarnate(&self) -> Result<Vec<StoredRun>, Error> {
        let raise = "UPDATE runs SET incarnation = incarnation + 1 WHERE NOT ended RETURNING key, incarnation, body, intent";
        let rows = query_as(raise).fetch_all(&self.writer).await?.into_iter();
        let stored = |(key, incarnation, Json(run), Json(intent))| StoredRun {
            key: RunKey(key),
            incarnation: Incarnation(incarnation),
            run,
            intent,
        };
        Ok(rows.map(stored).collect())
    }

    /// The run must have ended. It vanishes at once, and its space comes back in small transactions.
    pub async fn delete_run(&self, run: RunKey) -> Result<(), Error> {
        self.folder.make_room();
        query("UPDATE runs SET id = NULL WHERE key = ?").bind(run.0).execute(&self.writer).await?;
        let path = self.folder.run(run).path;
        gone(fs::remove_dir_all(&path)).map_err(|error| Error::File(path, error))?;
        for delete in [
            "DELETE FROM steps WHERE run = ?1 AND step IN (SELECT step FROM steps WHERE run = ?1 LIMIT 10000)",
            "DELETE FROM events WHERE key IN (SELECT key FROM events WHERE run = ? LIMIT 10000)",
            "DELETE FROM buckets WHERE (run, worker, metric, width, step) IN (SELECT run, worker, metric, width, step FROM buckets WHERE run = ? LIMIT 10000)",
            "DELETE FROM workers WHERE run = ?",
            "DELETE FROM runs WHERE key = ?",
        ] {
            while query(delete).bind(run.0).execute(&self.writer).await?.rows_affected() > 0 {
                query("PRAGMA incremental_vacuum").execute(&self.writer).await?;
            }
        }
        query("PRAGMA wal_checkpoint(PASSIVE)").execute(&self.writer).await?;
        Ok(())
    }

    /// Finishes deletions that a crash cut short.
    pub(crate) async fn sweep(&self) -> Result<(), Error> {
        for key in query_scalar("SELECT key FROM runs WHERE id IS NULL").fetch_all(&self.readers).await? {
            self.delete_run(RunKey(key)).await?;
        }
        Ok(())
    }

    pub async fn workers(&self, run: RunKey, paging: Paging) -> Result<Page<Worker>, Error> {
        let mut select = QueryBuilder::new("SELECT id, body FROM workers WHERE run = ");
        select.push_bind(run.0);
        self.bodies(select, "id", paging).await
    }

    pub async fn worker_log(&self, run: RunKey, id: WorkerId) -> Result<Option<Vec<String>>, Error> {
        let select = query_scalar("SELECT log FROM workers WHERE run = ? AND id = ?").bind(run.0).bind(id.0);
        Ok(select.fetch_optional(&self.readers).await?.map(|Json(log)| log))
    }
}

fn gone(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
