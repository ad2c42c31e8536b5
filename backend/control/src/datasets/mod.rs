//! The requests about data sets: converting an upload, reading it again with other options, and deleting it.
//!
//! `conversions.rs` is the queue of uploads that are not data sets yet, and `files.rs` writes and reads a data set's files.

mod conversions;
mod files;

use std::{io, sync::Arc};

use conversions::ConversionQueue;
pub use files::Upload;
use files::{UploadRecord, convert_upload, link_originals, move_into_place};
use shoal_dataset::StoredTable;
use shoal_ingest::TrainingSchema;
use shoal_protocol::{
    Conversion, Dataset, DatasetId, Description, Invalid, Preview, RunId, Thumbnail, Time, TokenName,
};
use shoal_store::{Page, Paging};
use tokio::task::JoinHandle;

use crate::{
    Blob, Error, UnreadableFile,
    context::{Context, blocking, uninterrupted},
    registry::RunRegistry,
};

const MAX_LABEL_CHARS: usize = 200;

#[derive(Clone)]
pub struct Datasets {
    context: Arc<Context>,
    registry: RunRegistry,
    conversions: Arc<ConversionQueue>,
}

/// A conversion that is queued or under way. Dropping this aborts it, unless it was detached.
pub struct PendingConversion {
    pub id: DatasetId,
    abort_on_drop: Option<Arc<ConversionQueue>>,
    task: JoinHandle<Result<Dataset, Error>>,
}

impl PendingConversion {
    pub async fn finish(&mut self) -> Result<Dataset, Error> {
        (&mut self.task).await.map_err(io::Error::from)?
    }

    /// Lets the conversion go on in the background.
    pub fn detach(mut self) -> DatasetId {
        self.abort_on_drop = None;
        self.id.clone()
    }
}

impl Drop for PendingConversion {
    fn drop(&mut self) {
        if let Some(conversions) = &self.abort_on_drop {
            conversions.abort(&self.id);
        }
    }
}

impl Datasets {
    pub(crate) fn new(context: Arc<Context>, registry: RunRegistry) -> Self {
        let conversions = Arc::new(ConversionQueue::new(context.settings.limits.conversions));
        Self { context, registry, conversions }
    }

    /// Queues a conversion. If it fails or is aborted, nothing of it stays.
    pub fn add(&self, upload: Upload, owner: TokenName, key: Option<String>) -> PendingConversion {
        let id = DatasetId::random();
        self.conversions.enqueue(id.clone(), upload.request.file.name.clone(), owner.clone());
        if self.context.closing.is_cancelled() {
            self.conversions.abort(&id);
        }
        let task =
            self.context.tasks.spawn(self.clone().convert_unless_aborted(id.clone(), upload, owner, key));
        PendingConversion { id, abort_on_drop: Some(self.conversions.clone()), task }
    }

    async fn convert_unless_aborted(
        self,
        id: DatasetId,
        upload: Upload,
        owner: TokenName,
        key: Option<String>,
    ) -> Result<Dataset, Error> {
        let outcome = self.convert(&id, upload, owner, key).await;
        let is_wanted = self.conversions.finish(&id, outcome.as_ref().err().map(UnreadableFile::from));
        if is_wanted {
            return outcome;
        }
        if outcome.is_ok() {
            self.context.store.datasets().unlist(&id).await?;
            self.context.store.datasets().remove(&id).await?;
        }
        self.context.check_not_closing()?;
        outcome.and(Err(shoal_ingest::Error::Aborted.into()))
    }

    async fn convert(
        &self,
        id: &DatasetId,
        upload: Upload,
        owner: TokenName,
        key: Option<String>,
    ) -> Result<Dataset, Error> {
        let (_permit, progress) =
            self.conversions.wait_for_turn(id).await.ok_or(shoal_ingest::Error::Aborted)?;
        let context = self.context.clone();
        let name = upload.request.file.name.clone();
        let (description, folder) = blocking(move || convert_upload(&context, upload, &progress)).await?;
        let dataset = Dataset {
            id: id.clone(),
            name,
            label: None,
            upload_bytes: 0,
            created_at: Time::now(),
            owner,
            key,
            description,
        };

        let store = &self.context.store;
        store.datasets().reserve(id).await?;
        let adding = async {
            move_into_place(&store.folder, &folder, id).await?;
            Ok(store.datasets().add(&dataset).await?)
        };
        if let Err(error) = adding.await {
            // The next start removes whatever this leaves.
            store.datasets().remove(id).await.ok();
            return Err(error);
        }
        Ok(Dataset { upload_bytes: store.datasets().upload_bytes(id), ..dataset })
    }

    /// Returns how far an upload's conversion is, or why it failed. Returns `None` once it is a data set, and for an
    /// unknown id.
    pub fn conversion(&self, id: &DatasetId) -> Result<Option<Conversion>, Error> {
        self.conversions.status(id).transpose().map_err(Error::Unreadable)
    }

    pub(crate) fn abort_conversions(&self) {
        self.conversions.abort_all();
    }

    pub async fn get(&self, id: &DatasetId) -> Result<Dataset, Error> {
        self.context.store.datasets().find(id).await?.ok_or_else(|| Error::not_found("data set", id))
    }

    /// Returns the owner of a data set, or of an upload that is being converted.
    pub async fn owner(&self, id: &DatasetId) -> Result<TokenName, Error> {
        match self.conversions.owner(id) {
            Some(owner) => Ok(owner),
            None => Ok(self.get(id).await?.owner),
        }
    }

    /// Returns a page of the data sets, or of those that have this owner and this key.
    pub async fn list(
        &self,
        keyed: Option<(&TokenName, &str)>,
        paging: Paging,
    ) -> Result<Page<Dataset>, Error> {
        Ok(self.context.store.datasets().list(keyed, paging).await?)
    }

    /// Returns the description of a data set that a spec names in `field`.
    pub(crate) async fn describe_for_spec(&self, field: &str, id: &DatasetId) -> Result<Description, Error> {
        let missing = || match self.conversions.status(id) {
            Some(Ok(_)) => Invalid::new(field, format!("the data set {id} is still being converted")),
            _ => Invalid::new(field, Error::not_found("data set", id)),
        };
        Ok(self.context.store.datasets().find(id).await?.ok_or_else(missing)?.description)
    }

    /// Returns the converted file, which workers download.
    pub async fn file(&self, id: &DatasetId) -> Result<Blob, Error> {
        let expected_bytes = self.get(id).await?.description.bytes;
        let path = self.context.store.folder.dataset(id);
        let file = Blob::open(&path)?;
        if file.bytes() != expected_bytes {
            return Err(Error::damaged_file(
                &path,
                format!("it has {} bytes of {expected_bytes}", file.bytes()),
            ));
        }
        Ok(file)
    }

    pub async fn set_label(&self, id: &DatasetId, label: Option<String>) -> Result<Dataset, Error> {
        if label.as_ref().is_some_and(|label| !(1..=MAX_LABEL_CHARS).contains(&label.chars().count())) {
            return Err(Invalid::new("label", format!("must have 1 to {MAX_LABEL_CHARS} characters")).into());
        }
        self.get(id).await?;
        self.context.store.datasets().set_label(id, label.as_deref()).await?;
        self.get(id).await
    }

    pub async fn thumbnails(&self, id: &DatasetId) -> Result<Vec<Thumbnail>, Error> {
        self.get(id).await?;
        let path = self.context.store.folder.dataset(id);
        blocking(move || Ok(shoal_ingest::thumbnails(&StoredTable::open(&path)?)?)).await
    }

    pub async fn preview(&self, id: &DatasetId) -> Result<Preview, Error> {
        self.get(id).await?;
        Ok(UploadRecord::read(&self.context.store.folder, id)?.preview)
    }

    /// Returns a new upload of the data set's original files, with the options that were given for them.
    pub async fn original_upload(&self, id: &DatasetId) -> Result<Upload, Error> {
        link_originals(&self.context, id, self.get(id).await?.name)
    }

    /// Returns what is needed to read another file as this data set's was read.
    pub async fn schema(&self, id: &DatasetId) -> Result<TrainingSchema, Error> {
        Ok(TrainingSchema::of(&self.get(id).await?.description))
    }

    /// Deletes a data set, or aborts its conversion.
    pub async fn delete(&self, id: DatasetId) -> Result<(), Error> {
        let this = self.clone();
        uninterrupted(async move {
            if this.conversions.abort(&id) {
                return Ok(());
            }
            this.unlist(&id).await?;
            if let Err(error) = this.context.store.datasets().remove(&id).await {
                tracing::warn!("the rest of the deleted data set {id} is removed at the next start: {error}");
            }
            Ok(())
        })
        .await
    }

    async fn unlist(&self, id: &DatasetId) -> Result<(), Error> {
        let _listing = self.registry.lock_listing().await;
        // During a shutdown, runs that will go on at the next start are no longer in the registry.
        self.context.check_not_closing()?;
        // A data set whose row is damaged can be deleted too.
        if let Err(error) = self.get(id).await
            && !error.is_permanent()
        {
            return Err(error);
        }
        if let Some(user) = self.user_of(id) {
            return Err(Error::Conflict(format!("the run {user} is using this data set; stop it first")));
        }
        Ok(self.context.store.datasets().unlist(id).await?)
    }

    /// Returns a run that uses the data set and has not ended.
    pub fn user_of(&self, id: &DatasetId) -> Option<RunId> {
        let mut runs = self.registry.unended().into_iter().map(|run| run.view());
        runs.find(|run| run.spec.datasets().any(|used| used == id)).map(|run| run.id)
    }
}
