//! Runs and their workers: adding, finding, listing and deleting them.
//!
//! A run whose row has no id is being created or deleted. The next startup removes it, with its files.

use shoal_protocol::{BlockLayout, Incarnation, Run, RunId, RunState, Step, Worker, WorkerId};
use sqlx::{QueryBuilder, query, query_as, query_scalar, types::Json};

use crate::{
    Error, Page, Paging, RunIntent, RunKey, StateDir, StoredRun,
    database::Database,
    files, history_copy,
    run_folder::WrittenFiles,
    run_search::{self, FoundRuns, RunFilter},
};

/// The stored runs, with their workers and their folders.
#[derive(Clone, Copy)]
pub struct RunTable<'a> {
    pub(crate) database: &'a Database,
    pub(crate) folder: &'a StateDir,
}

impl RunTable<'_> {
    /// Inserts a run under a key that no folder has. It stays hidden until `publish`.
    pub async fn reserve(self, run: Run, intent: RunIntent) -> Result<StoredRun, Error> {
        let mut transaction = self.database.writer.begin_with("BEGIN IMMEDIATE").await?;
        let last = query_scalar("SELECT seq FROM sqlite_sequence WHERE name = 'runs'");
        let last: i64 = last.fetch_optional(&mut *transaction).await?.unwrap_or_default();
        let mut key = RunKey(last + 1);
        while self.folder.run(key).path.symlink_metadata().is_ok() {
            key.0 += 1;
        }
        let insert = query("INSERT INTO runs (key, body, intent) VALUES (?, ?, ?)");
        insert.bind(key.0).bind(Json(&run)).bind(Json(&intent)).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(StoredRun { key, incarnation: Incarnation(0), run, intent })
    }

    /// Gives a reserved run its id, which makes it visible.
    pub async fn publish(self, run: RunKey, id: &RunId) -> Result<(), Error> {
        query("UPDATE runs SET id = ? WHERE key = ?")
            .bind(id.as_str())
            .bind(run.0)
            .execute(&self.database.writer)
            .await?;
        Ok(())
    }

    /// Gives a reserved run a copy of `parent`'s steps up to `step`, of that step's checkpoint event, and of its validations.
    pub async fn copy_history(
        self,
        parent: RunKey,
        fork: RunKey,
        step: Step,
        validated_through: Step,
    ) -> Result<(), Error> {
        history_copy::copy(&self.database.writer, parent, fork, step, validated_through).await
    }

    /// Returns the key and the public view of the run with this id.
    pub async fn find(self, id: &RunId) -> Result<Option<(RunKey, Run)>, Error> {
        let select = query_as("SELECT key, body FROM runs WHERE id = ?").bind(id.as_str());
        Ok(select.fetch_optional(&self.database.readers).await?.map(|(key, Json(run))| (RunKey(key), run)))
    }

    /// Returns a run's key, even if the rest of its row is damaged.
    pub async fn find_key(self, id: &RunId) -> Result<Option<RunKey>, Error> {
        let select = query_scalar("SELECT key FROM runs WHERE id = ?").bind(id.as_str());
        Ok(select.fetch_optional(&self.database.readers).await?.map(RunKey))
    }

    /// Returns a run's whole row, or `None` once its deletion has begun.
    pub async fn load(self, key: RunKey) -> Result<Option<StoredRun>, Error> {
        let select = query_as("SELECT incarnation, body, intent FROM runs WHERE key = ? AND id IS NOT NULL");
        let row = select.bind(key.0).fetch_optional(&self.database.readers).await?;
        Ok(row.map(|(incarnation, Json(run), Json(intent))| StoredRun {
            key,
            incarnation: Incarnation(incarnation),
            run,
            intent,
        }))
    }

    /// Returns whether the run's last event is stored, or `None` once its deletion has begun.
    pub async fn has_ended(self, run: RunKey) -> Result<Option<bool>, Error> {
        let select = query_scalar("SELECT ended FROM runs WHERE key = ? AND id IS NOT NULL").bind(run.0);
        Ok(select.fetch_optional(&self.database.readers).await?)
    }

    /// Returns a page of the runs that match.
    pub async fn list(self, filter: &RunFilter, paging: Paging) -> Result<FoundRuns, Error> {
        run_search::find(self.database, filter, paging).await
    }

    /// Returns how many runs have ever ended in this state, including deleted ones.
    pub async fn count_ended(self, state: RunState) -> Result<u64, Error> {
        let select = query_scalar("SELECT count FROM ended_runs WHERE state = ? ->> '$'").bind(Json(state));
        Ok(select.fetch_optional(&self.database.readers).await?.unwrap_or_default())
    }

    /// Returns the runs that have not ended, oldest first.
    pub async fn unended(self) -> Result<Vec<StoredRun>, Error> {
        self.load_all("SELECT key, id FROM runs WHERE NOT ended ORDER BY key").await
    }

    /// Returns the runs from before there were model cards, for which `record_model_card` has not been called.
    pub async fn without_model_cards(self) -> Result<Vec<StoredRun>, Error> {
        self.load_all("SELECT key, id FROM runs WHERE needs_card ORDER BY key").await
    }

    /// Records that an old run now has a model card, and stores its layout.
    pub async fn record_model_card(self, run: RunKey, layout: &BlockLayout) -> Result<(), Error> {
        let update =
            "UPDATE runs SET needs_card = 0, intent = json_set(intent, '$.layout', json(?)) WHERE key = ?";
        query(update).bind(Json(layout)).bind(run.0).execute(&self.database.writer).await?;
        Ok(())
    }

    /// Returns the runs that ended without storing a model.
    pub async fn without_models(self) -> Result<Vec<StoredRun>, Error> {
        let select = "SELECT key, id FROM runs WHERE ended AND iif(json_valid(body), body ->> 'weights_sha256' IS NULL, 0)";
        self.load_all(select).await
    }

    /// Loads the runs that a query of `(key, id)` selects. One whose row is damaged is logged and skipped.
    async fn load_all(self, select: &'static str) -> Result<Vec<StoredRun>, Error> {
        let mut runs = Vec::new();
        for (key, id) in query_as::<_, (i64, String)>(select).fetch_all(&self.database.readers).await? {
            match self.load(RunKey(key)).await {
                Ok(run) => runs.extend(run),
                Err(error) if error.is_permanent() && !error.is_corrupt() => {
                    tracing::error!(
                        "the run {id} is left as it is, since its row in the database is damaged: {error}"
                    );
                }
                Err(error) => return Err(error),
            }
        }
        Ok(runs)
    }

    /// Raises a run's incarnation durably, and returns it. Call it before the run is resumed.
    pub async fn raise_incarnation(self, run: RunKey) -> Result<Incarnation, Error> {
        let raise =
            query_scalar("UPDATE runs SET incarnation = incarnation + 1 WHERE key = ? RETURNING incarnation");
        // Reading every row is what completes the statement, and so commits it.
        let raised = raise.bind(run.0).fetch_all(&self.database.writer).await?;
        Ok(Incarnation(raised.into_iter().next().ok_or(sqlx::Error::RowNotFound)?))
    }

    /// Removes the checkpoints that a run had dropped or had not finished. Call it before the run is resumed. Any
    /// other file that its history lacks, as after an older database is put back, stays and is logged.
    pub async fn clean_folder(self, run: &StoredRun) -> Result<(), Error> {
        let folder = self.folder.run(run.key);
        let select = "SELECT step, min(void) FROM events WHERE run = ? AND type = 'checkpoint' GROUP BY step";
        let logged: Vec<(u64, bool)> =
            query_as(select).bind(run.key.0).fetch_all(&self.database.readers).await?;
        let mut unknown = vec![folder.best_model(), folder.last_model()];
        unknown.retain(|path| path.exists());
        for step in folder.checkpoints() {
            match logged.iter().find(|(logged, _)| Step(*logged) == step) {
                Some((_, false)) => {}
                None if run.intent.unlisted_checkpoint != Some(step) => unknown.push(folder.checkpoint(step)),
                Some((_, true)) | None => folder.remove_checkpoints(&[step]),
            }
        }
        files::report_kept(&unknown);
        Ok(())
    }

    /// Hides a run that has ended, with its share links. Follow it with `remove`.
    pub async fn unlist(self, run: RunKey) -> Result<(), Error> {
        self.folder.disk.release_ballast_if_full();
        query("UPDATE runs SET id = NULL WHERE key = ?").bind(run.0).execute(&self.database.writer).await?;
        Ok(())
    }

    /// Removes the files and the rows of a run that is reserved or unlisted, in small transactions.
    pub async fn remove(self, run: RunKey) -> Result<(), Error> {
        let folder = self.folder.run(run);
        let written = self.files_written(run).await?;
        tokio::task::spawn_blocking(move || folder.remove(&written)).await.ok();
        for delete in [
            "DELETE FROM steps WHERE run = ?1 AND step IN (SELECT step FROM steps WHERE run = ?1 LIMIT 10000)",
            "DELETE FROM events WHERE key IN (SELECT key FROM events WHERE run = ? LIMIT 10000)",
            "DELETE FROM buckets WHERE (run, worker, metric, width, step) IN (SELECT run, worker, metric, width, step FROM buckets WHERE run = ? LIMIT 10000)",
            "DELETE FROM metric_names WHERE run = ?",
            "DELETE FROM workers WHERE run = ?",
            "DELETE FROM shares WHERE run = ?",
            "DELETE FROM runs WHERE key = ?",
        ] {
            while query(delete).bind(run.0).execute(&self.database.writer).await?.rows_affected() > 0 {
                query("PRAGMA incremental_vacuum").execute(&self.database.writer).await?;
            }
        }
        query("PRAGMA wal_checkpoint(PASSIVE)").execute(&self.database.writer).await?;
        Ok(())
    }

    async fn files_written(self, run: RunKey) -> Result<WrittenFiles, Error> {
        let steps = query_scalar("SELECT DISTINCT step FROM events WHERE run = ? AND type = 'checkpoint'");
        let mut checkpoints: Vec<Step> =
            steps.bind(run.0).fetch_all(&self.database.readers).await?.into_iter().map(Step).collect();
        let select = query_as(
            "SELECT body ->> 'weights_sha256' NOT NULL, body ->> 'best_validation' NOT NULL, intent ->> 'unlisted_checkpoint', body ->> 'id'
             FROM runs WHERE key = ? AND json_valid(body) AND json_valid(intent)",
        );
        let (has_model, has_best, unlisted, run_id): (bool, bool, Option<u64>, Option<String>) =
            select.bind(run.0).fetch_optional(&self.database.readers).await?.unwrap_or_default();
        checkpoints.extend(unlisted.map(Step));
        Ok(WrittenFiles { run_id, checkpoints, last_model: has_model, best_model: has_model && has_best })
    }

    /// Returns a page of a run's workers, past and present.
    pub async fn workers(self, run: RunKey, paging: Paging) -> Result<Page<Worker>, Error> {
        let mut select = QueryBuilder::new("SELECT id, body FROM workers WHERE run = ");
        select.push_bind(run.0);
        self.database.read_bodies(select, "id", paging).await
    }

    /// Returns the stored lines of a worker's log, or `None` if the run has no such worker.
    pub async fn worker_log(self, run: RunKey, id: WorkerId) -> Result<Option<Vec<String>>, Error> {
        let select = query_scalar("SELECT log FROM workers WHERE run = ? AND id = ?").bind(run.0).bind(id.0);
        Ok(select.fetch_optional(&self.database.readers).await?.map(|Json(log)| log))
    }
}
