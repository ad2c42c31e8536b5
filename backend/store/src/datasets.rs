//! Data sets: adding, finding, listing and deleting them.
//!
//! While a data set's files are being put in place or removed, its id is in `unlisted_datasets`. That is how the
//! next startup tells the remains of a crash from files that it must not touch.

use shoal_protocol::{Dataset, DatasetId, TokenName};
use sqlx::{QueryBuilder, query, query_scalar, types::Json};

use crate::{Error, Page, Paging, StateDir, database::Database, files};

/// The name of the file, beside an upload's `file` and `labels`, that says how they were read.
pub const UPLOAD_RECORD: &str = "upload.json";

const INSERT_UNLISTED: &str = "INSERT OR IGNORE INTO unlisted_datasets VALUES (?)";
const DELETE_UNLISTED: &str = "DELETE FROM unlisted_datasets WHERE id = ?";

/// The stored data sets, with their files.
#[derive(Clone, Copy)]
pub struct DatasetTable<'a> {
    pub(crate) database: &'a Database,
    pub(crate) folder: &'a StateDir,
}

impl DatasetTable<'_> {
    /// Records that a data set's files are about to be put in place. Follow it with `add` or `remove`.
    pub async fn reserve(self, id: &DatasetId) -> Result<(), Error> {
        query(INSERT_UNLISTED).bind(id.as_str()).execute(&self.database.writer).await?;
        Ok(())
    }

    /// Makes a reserved data set visible.
    pub async fn add(self, dataset: &Dataset) -> Result<(), Error> {
        let mut transaction = self.database.writer.begin().await?;
        let insert = query("INSERT INTO datasets (id, body) VALUES (?, ?)");
        insert.bind(dataset.id.as_str()).bind(Json(dataset)).execute(&mut *transaction).await?;
        query(DELETE_UNLISTED).bind(dataset.id.as_str()).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the data set with this id.
    pub async fn find(self, id: &DatasetId) -> Result<Option<Dataset>, Error> {
        let select = query_scalar("SELECT body FROM datasets WHERE id = ?").bind(id.as_str());
        Ok(select
            .fetch_optional(&self.database.readers)
            .await?
            .map(|Json(dataset)| Dataset { upload_bytes: self.upload_bytes(id), ..dataset }))
    }

    /// Returns a page of the data sets, or of those that have this owner and this key.
    pub async fn list(
        self,
        keyed: Option<(&TokenName, &str)>,
        paging: Paging,
    ) -> Result<Page<Dataset>, Error> {
        let mut select = QueryBuilder::new("SELECT key, body FROM datasets WHERE true");
        if let Some((owner, key)) = keyed {
            select.push(" AND iif(json_valid(body), body ->> 'owner' = ").push_bind(owner.to_string());
            select.push(" AND body ->> 'key' = ").push_bind(key.to_owned()).push(", 0)");
        }
        let mut page: Page<Dataset> = self.database.read_undamaged_bodies(select, paging).await?;
        page.items.iter_mut().for_each(|dataset| dataset.upload_bytes = self.upload_bytes(&dataset.id));
        Ok(page)
    }

    pub async fn set_label(self, id: &DatasetId, label: Option<&str>) -> Result<(), Error> {
        let update = query("UPDATE datasets SET body = json_set(body, '$.label', ?) WHERE id = ?");
        update.bind(label).bind(id.as_str()).execute(&self.database.writer).await?;
        Ok(())
    }

    /// Returns the size of the files that a data set was made from.
    pub fn upload_bytes(self, id: &DatasetId) -> u64 {
        let size =
            |name| self.folder.originals(id).join(name).symlink_metadata().map_or(0, |file| file.len());
        size("file") + size("labels")
    }

    /// Hides a data set. Follow it with `remove`.
    pub async fn unlist(self, id: &DatasetId) -> Result<(), Error> {
        self.folder.disk.release_ballast_if_full();
        let mut transaction = self.database.writer.begin().await?;
        for statement in ["DELETE FROM datasets WHERE id = ?", INSERT_UNLISTED] {
            query(statement).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Removes the files of a data set that is reserved or unlisted.
    pub async fn remove(self, id: &DatasetId) -> Result<(), Error> {
        let rows = self.folder.dataset(id);
        let originals = self.folder.originals(id);
        let removals = self.folder.removals.clone();
        let remove = move || {
            let _removing = removals.read();
            files::remove_own(&originals, |name| ["file", "labels", UPLOAD_RECORD].contains(&name));
            if files::remove(&rows).is_err() {
                files::report_kept(&[rows]);
            }
        };
        tokio::task::spawn_blocking(remove).await.ok();
        query(DELETE_UNLISTED).bind(id.as_str()).execute(&self.database.writer).await?;
        Ok(())
    }
}
