//! Taking in data sets, reading them again in another way, and deleting them.

use std::{fs, io, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use shoal_ingest::{Ingested, Progress, Purpose, Request, Source, ingest};
use shoal_protocol::{Conversion, Dataset, DatasetId, Description, Preview, ReadingOptions, Time};
use shoal_store::write_atomically;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::{Control, Error, blocking, uninterrupted};

const RECORD: &str = "upload.json";

pub struct Upload {
    pub request: Request,
    /// It becomes the data set's own. The files can be read again if they lie in it, as `file` and `labels`.
    pub folder: TempDir,
}

/// What is kept beside a data set's original files.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    labels_name: Option<String>,
    /// As they were given, without the guesses.
    options: ReadingOptions,
    preview: Preview,
}

/// A conversion under way. Dropping it aborts that, unless it was detached.
pub struct Converting {
    pub id: DatasetId,
    control: Option<Arc<Control>>,
    task: JoinHandle<Result<Dataset, Error>>,
}

impl Converting {
    pub async fn finish(&mut self) -> Result<Dataset, Error> {
        (&mut self.task).await.map_err(io::Error::from)?
    }

    pub fn detach(mut self) -> DatasetId {
        self.control = None;
        self.id.clone()
    }
}

impl Drop for Converting {
    fn drop(&mut self) {
        self.control.iter().for_each(|control| _ = control.conversions.abort(&self.id));
    }
}

impl Control {
    /// A folder for an upload's files, which goes when it is dropped.
    pub fn upload_folder(&self) -> Result<TempDir, Error> {
        self.disk_room()?;
        self.store.folder.restock();
        Ok(TempDir::new_in(self.store.folder.scratch())?)
    }

    /// Queues a conversion. If it fails or is aborted, nothing of it stays.
    pub fn add_dataset(self: &Arc<Self>, upload: Upload) -> Converting {
        let (control, id) = (self.clone(), DatasetId::random());
        self.conversions.queue(id.clone(), upload.request.file.name.clone());
        let own = id.clone();
        let task = self.tasks.spawn(async move {
            let outcome = control.convert(&own, upload).await;
            let wanted = control.conversions.close(&own, outcome.as_ref().err().map(Error::to_string));
            if outcome.is_ok() && !wanted {
                control.store.delete_dataset(&own).await?;
                return Err(shoal_ingest::Error::Aborted.into());
            }
            outcome.inspect_err(|_| control.remove_files(&own))
        });
        Converting { id, control: Some(self.clone()), task }
    }

    async fn convert(self: &Arc<Self>, id: &DatasetId, upload: Upload) -> Result<Dataset, Error> {
        let (_turn, progress) = self.conversions.turn(id).await.ok_or(shoal_ingest::Error::Aborted)?;
        let (control, own, name) = (self.clone(), id.clone(), upload.request.file.name.clone());
        let description = blocking(move || control.write_files(&own, upload, &progress)).await?;
        let dataset = Dataset { id: id.clone(), name, created_at: Time::now(), description };
        self.store.add_dataset(&dataset).await?;
        Ok(dataset)
    }

    fn write_files(
        &self,
        id: &DatasetId,
        Upload { request, folder }: Upload,
        progress: &Progress,
    ) -> Result<Description, Error> {
        let (home, converted) = (&self.store.folder, folder.path().join("converted"));
        let Ingested { description, preview } =
            self.workplace(progress, |place| Ok(ingest(&request, &converted, place)?))?;
        let labels_name = request.labels.map(|labels| labels.name);
        let record = Record { format: 1, labels_name, options: request.options, preview };
        write_atomically(&home.scratch(), &folder.path().join(RECORD), |out| {
            serde_json::to_writer(out, &record).map_err(io::Error::from)
        })?;
        for entry in fs::read_dir(folder.path())? {
            fs::File::open(entry?.path())?.sync_all()?;
        }
        fs::rename(converted, home.dataset(id))?;
        fs::rename(folder.path(), home.originals(id))?;
        fs::File::open(home.datasets())?.sync_all()?;
        Ok(description)
    }

    fn remove_files(&self, id: &DatasetId) {
        fs::remove_file(self.store.folder.dataset(id)).ok();
        fs::remove_dir_all(self.store.folder.originals(id)).ok();
    }

    /// None once it is a data set, or if there is no such upload.
    pub fn conversion(&self, id: &DatasetId) -> Result<Option<Conversion>, Error> {
        self.conversions.get(id).transpose().map_err(Error::Unreadable)
    }

    pub async fn dataset(&self, id: &DatasetId) -> Result<Dataset, Error> {
        self.store.dataset(id).await?.ok_or_else(|| Error::not_found("data set", id))
    }

    fn record(&self, id: &DatasetId) -> Result<Record, Error> {
        let json =
            fs::read(self.store.folder.originals(id).join(RECORD)).map_err(|error| not_kept(id, error))?;
        Ok(serde_json::from_slice(&json).map_err(io::Error::from)?)
    }

    pub async fn preview(&self, id: &DatasetId) -> Result<Preview, Error> {
        self.dataset(id).await.and_then(|_| Ok(self.record(id)?.preview))
    }

    /// The same files, with the options that were given for them.
    pub async fn original(&self, id: &DatasetId) -> Result<Upload, Error> {
        let (name, Record { labels_name, options, .. }, folder) =
            (self.dataset(id).await?.name, self.record(id)?, self.upload_folder()?);
        let link = |role: &str, name: String| {
            let path = folder.path().join(role);
            fs::hard_link(self.store.folder.originals(id).join(role), &path)
                .map_err(|error| not_kept(id, error))?;
            Ok::<_, Error>(Source { path, name })
        };
        let (file, labels) = (link("file", name)?, labels_name.map(|name| link("labels", name)).transpose()?);
        Ok(Upload { request: Request { file, labels, options, purpose: Purpose::Upload }, folder })
    }

    /// A conversion that is under way is aborted.
    pub async fn delete_dataset(self: &Arc<Self>, id: DatasetId) -> Result<(), Error> {
        let control = self.clone();
        uninterrupted(async move {
            if control.conversions.abort(&id) {
                return Ok(());
            }
            let _alone = control.changes.lock().await;
            control.dataset(&id).await?;
            let user = control
                .live
                .lock()
                .values()
                .map(|handle| handle.view())
                .find(|run| !run.state.has_ended() && run.spec.datasets().any(|used| *used == id));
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
            if let Some(id) =
                Path::new(&entry?.file_name()).file_stem().and_then(|stem| stem.to_str()?.parse().ok())
                && self.store.dataset(&id).await?.is_none()
            {
                self.remove_files(&id);
            }
        }
        Ok(())
    }
}

fn not_kept(id: &DatasetId, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::Conflict(format!(
            "the file that the data set {id} was made from is not kept; upload it again"
        )),
        _ => error.into(),
    }
}
