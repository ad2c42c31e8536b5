//! Taking in and deleting data sets.

use std::{fs, io, sync::Arc};

use shoal_dataset::{Encoder, Kind};
use shoal_ingest::Ingested;
use shoal_protocol::{Column, ColumnKind, Dataset, DatasetId, DatasetTask, Time};
use shoal_store::write_atomically;
use tempfile::TempDir;

use crate::{Control, Error, Upload, blocking, uninterrupted};

impl Control {
    /// A folder for an upload's files, which goes when it is dropped.
    pub fn upload_folder(&self) -> Result<TempDir, Error> {
        self.disk_room()?;
        self.store.folder.restock();
        Ok(TempDir::new_in(self.store.folder.scratch())?)
    }

    /// Converts files that lie in `folder`. If that fails, nothing of them stays.
    pub async fn add_dataset(self: &Arc<Self>, upload: Upload, folder: TempDir) -> Result<Dataset, Error> {
        let control = self.clone();
        uninterrupted(async move {
            let (id, name, room) = (DatasetId::random(), upload.file.name.clone(), control.disk_room()?);
            let (path, scratch) = (control.store.folder.dataset(&id), control.store.folder.scratch());
            let (destination, reserve) = (path.clone(), control.disk_reserve);
            let ingested = blocking(move || {
                let converted =
                    write_atomically(&scratch, &destination, |out| shoal_ingest::ingest(&upload, out, room));
                drop(folder);
                converted.map_err(|error| match error {
                    shoal_ingest::Error::Write(error) if error.kind() == io::ErrorKind::StorageFull => {
                        Error::LowDisk { free: None, reserve }
                    }
                    shoal_ingest::Error::Write(error) => error.into(),
                    unreadable => Error::Unreadable(unreadable.to_string()),
                })
            });
            let dataset = describe(id, name, ingested.await?);
            control.store.add_dataset(&dataset).await.inspect_err(|_| drop(fs::remove_file(path)))?;
            Ok(dataset)
        })
        .await
    }

    pub async fn dataset(&self, id: &DatasetId) -> Result<Dataset, Error> {
        self.store.dataset(id).await?.ok_or_else(|| Error::not_found("data set", id))
    }

    pub async fn delete_dataset(self: &Arc<Self>, id: DatasetId) -> Result<(), Error> {
        let control = self.clone();
        uninterrupted(async move {
            let _alone = control.changes.lock().await;
            control.dataset(&id).await?;
            let user = control.live.lock().values().map(|handle| handle.view()).find(|run| {
                let validates =
                    run.spec.validation.as_ref().is_some_and(|validation| validation.dataset == id);
                !run.state.has_ended() && (run.spec.dataset == id || validates)
            });
            match user {
                Some(run) => {
                    Err(Error::Conflict(format!("the run {} is using this data set; stop it first", run.id)))
                }
                None => Ok(control.store.delete_dataset(&id).await?),
            }
        })
        .await
    }

    /// Removes files whose row a crash kept from being written, or had already deleted.
    pub(crate) async fn sweep_datasets(&self) -> Result<(), Error> {
        for entry in fs::read_dir(self.store.folder.datasets())? {
            let path = entry?.path();
            if let Some(id) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok())
                && self.store.folder.dataset(&id) == path
                && self.store.dataset(&id).await?.is_none()
            {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn describe(id: DatasetId, name: String, Ingested { stored, warnings }: Ingested) -> Dataset {
    let (schema, encoder) = (&stored.schema, Encoder::fit(&stored.schema));
    let columns = schema.columns.iter().map(|column| {
        let kind =
            if let Kind::Category { .. } = column.kind { ColumnKind::Category } else { ColumnKind::Number };
        // A file with a gap is refused.
        Column { name: column.name.clone(), kind, missing: 0 }
    });
    Dataset {
        id,
        name,
        created_at: Time::now(),
        bytes: stored.bytes,
        sha256: stored.sha256,
        rows: schema.rows,
        features: encoder.features() as u64,
        task: DatasetTask::Classification,
        target: schema.columns[schema.target].name.clone(),
        classes: encoder.classes().to_vec(),
        columns: columns.collect(),
        warnings,
    }
}
