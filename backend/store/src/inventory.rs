//! Compares the state folder with the database at startup. It finishes the removals that a crash cut short, and logs
//! the files that the database does not account for.

use std::{collections::HashSet, path::PathBuf};

use shoal_protocol::DatasetId;
use sqlx::query_scalar;

use crate::{DatasetTable, Error, RunKey, RunTable, StateDir, database::Database, files};

/// Removes the runs and the data sets that were being created or deleted when the server last stopped.
pub(crate) async fn finish_removals(database: &Database, folder: &StateDir) -> Result<(), Error> {
    for key in query_scalar("SELECT key FROM runs WHERE id IS NULL").fetch_all(&database.readers).await? {
        RunTable { database, folder }.remove(RunKey(key)).await?;
    }
    for id in dataset_ids(database, "SELECT id FROM unlisted_datasets").await? {
        DatasetTable { database, folder }.remove(&id).await?;
    }
    Ok(())
}

async fn dataset_ids(database: &Database, select: &'static str) -> Result<Vec<DatasetId>, Error> {
    let ids: Vec<String> = query_scalar(select).fetch_all(&database.readers).await?;
    Ok(ids.into_iter().filter_map(|id| id.parse().ok()).collect())
}

/// Logs the entries of `datasets/` and `runs/` that the database does not know.
pub(crate) async fn report_unknown_files(
    database: &Database,
    folder: &StateDir,
    is_new_database: bool,
) -> Result<(), Error> {
    let mut known: HashSet<PathBuf> = HashSet::new();
    for id in dataset_ids(database, "SELECT id FROM datasets").await? {
        known.extend([folder.dataset(&id), folder.originals(&id)]);
    }
    for key in query_scalar("SELECT key FROM runs").fetch_all(&database.readers).await? {
        known.insert(folder.run(RunKey(key)).path);
    }
    let mut found = [files::entries(&folder.datasets()), files::entries(&folder.runs())].concat();
    found.retain(|path| !known.contains(path));
    files::report_kept(&found);
    if is_new_database && !found.is_empty() {
        tracing::warn!(
            "{} was missing or empty, so the server starts with no runs or data sets; if those files are Shoal's, \
             stop it and put a backup of the database back",
            folder.database().display()
        );
    }
    Ok(())
}
