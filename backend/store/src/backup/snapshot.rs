//! A copy of the database at one moment, beside hard links to the files that it accounts for.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use shoal_protocol::{DatasetId, Step};
use sqlx::{ConnectOptions, Connection, query, query_as, query_scalar, sqlite::SqliteConnectOptions};
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::archive;
use crate::{Error, RunKey, StateDir, database::Database, files};

/// The server may remove the files meanwhile. Their space is freed when this is dropped.
pub struct Snapshot {
    folder: TempDir,
    /// The files, relative to the folder, as they are to the state folder.
    files: Vec<PathBuf>,
}

impl Snapshot {
    /// This blocks while the database is copied. Runs go on writing meanwhile, and only removals of files wait.
    pub(crate) fn take(database: &Database, state: &StateDir, runtime: &Handle) -> Result<Self, Error> {
        let folder = TempDir::new_in(state.scratch()).map_err(|error| Error::File(state.scratch(), error))?;
        let mut files = vec![state.relative(&state.database())];
        let copy = folder.path().join(&files[0]);

        let _no_removals = state.removals.write();
        let listed = runtime.block_on(async {
            query("VACUUM INTO ?")
                .bind(copy.to_string_lossy().into_owned())
                .execute(&database.readers)
                .await?;
            list_files(&copy, state).await
        })?;
        // Shoal never changes a file that is in place, so a link is as good as a copy.
        for path in listed.into_iter().filter(|path| path.is_file()) {
            let relative = state.relative(&path);
            let link = folder.path().join(&relative);
            let linked =
                fs::create_dir_all(link.parent().unwrap_or(&link)).and_then(|()| fs::hard_link(&path, &link));
            linked.map_err(|error| Error::File(path, error))?;
            files.push(relative);
        }
        Ok(Self { folder, files })
    }

    pub fn write_archive(&self, out: impl Write) -> io::Result<()> {
        archive::write(self.folder.path(), &self.files, out)
    }
}

/// Returns every path at which a copy of the database may have a file.
async fn list_files(copy: &Path, state: &StateDir) -> sqlx::Result<Vec<PathBuf>> {
    let mut database = SqliteConnectOptions::new().filename(copy).immutable(true).connect().await?;
    let mut paths = Vec::new();
    let datasets: Vec<String> = query_scalar("SELECT id FROM datasets").fetch_all(&mut database).await?;
    for id in datasets.iter().filter_map(|id| id.parse::<DatasetId>().ok()) {
        paths.push(state.dataset(&id));
        paths.extend(files::entries(&state.originals(&id)));
    }
    let runs = query_as::<_, (i64, bool)>("SELECT key, ended FROM runs WHERE id IS NOT NULL");
    for (key, has_ended) in runs.fetch_all(&mut database).await? {
        let folder = state.run(RunKey(key));
        paths.extend([folder.model_card(), folder.first_model()]);
        if has_ended {
            paths.extend([folder.last_model(), folder.best_model()]);
        } else {
            paths.push(folder.validation_file());
        }
        let steps = query_scalar(
            "SELECT DISTINCT step FROM events WHERE run = ? AND type = 'checkpoint' AND NOT void",
        );
        let steps: Vec<u64> = steps.bind(key).fetch_all(&mut database).await?;
        paths.extend(steps.into_iter().map(|step| folder.checkpoint(Step(step))));
    }
    database.close().await?;
    Ok(paths)
}
