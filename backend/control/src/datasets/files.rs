//! A data set's files: the converted table, the originals that it was made from, and a record of how they were read.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
};

use serde::{Deserialize, Serialize};
use shoal_ingest::{Ingested, Progress, Purpose, Request, Source, ingest};
use shoal_protocol::{DatasetId, Description, Preview, ReadingOptions};
use shoal_store::{StateDir, UPLOAD_RECORD, write_atomically};
use tempfile::TempDir;

use crate::{Error, context::Context};

/// The converted table's name while it is still in the upload's folder.
const CONVERTED_FILE: &str = "converted";
const RECORD_FORMAT: u32 = 1;

pub struct Upload {
    pub request: Request,
    /// This becomes the data set's folder of originals. The upload can be read again only if its files lie in it, under
    /// the names `file` and `labels`.
    pub folder: TempDir,
}

/// The record that is kept beside a data set's originals.
#[derive(Serialize, Deserialize)]
pub struct UploadRecord {
    format: u32,
    labels_name: Option<String>,
    /// The options as the user gave them, without those that were guessed.
    options: ReadingOptions,
    pub preview: Preview,
}

impl UploadRecord {
    pub fn read(state_dir: &StateDir, id: &DatasetId) -> Result<Self, Error> {
        let path = state_dir.originals(id).join(UPLOAD_RECORD);
        let json = fs::read(&path).map_err(|error| original_error(id, error))?;
        let record: Self =
            serde_json::from_slice(&json).map_err(|error| Error::damaged_file(&path, error))?;
        if record.format != RECORD_FORMAT {
            return Err(Error::damaged_file(&path, format!("it has the unknown format {}", record.format)));
        }
        Ok(record)
    }
}

fn original_error(id: &DatasetId, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::OriginalNotKept(id.clone()),
        _ => error.into(),
    }
}

/// Converts an upload. Returns its folder with the converted table and the record in it, and with every file synced.
pub fn convert_upload(
    context: &Context,
    upload: Upload,
    progress: &Progress,
) -> Result<(Description, TempDir), Error> {
    let Upload { request, folder } = upload;
    let converted = folder.path().join(CONVERTED_FILE);
    let Ingested { description, preview } =
        context.disk.with_conversion_env(progress, |env| Ok(ingest(&request, &converted, env)?))?;
    let labels_name = request.labels.map(|labels| labels.name);
    let record = UploadRecord { format: RECORD_FORMAT, labels_name, options: request.options, preview };
    write_atomically(&context.store.folder.scratch(), &folder.path().join(UPLOAD_RECORD), |out| {
        serde_json::to_writer(out, &record).map_err(io::Error::from)
    })?;
    fs::set_permissions(converted, Permissions::from_mode(0o600))?;
    for entry in fs::read_dir(folder.path())? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            fs::File::open(entry.path())?.sync_all()?;
        }
    }
    Ok((description, folder))
}

/// Moves what `convert_upload` returned into the folder of data sets.
pub async fn move_into_place(state_dir: &StateDir, upload: &TempDir, id: &DatasetId) -> io::Result<()> {
    tokio::fs::rename(upload.path().join(CONVERTED_FILE), state_dir.dataset(id)).await?;
    tokio::fs::rename(upload.path(), state_dir.originals(id)).await?;
    tokio::fs::File::open(state_dir.datasets()).await?.sync_all().await
}

/// Makes a new upload whose files are hard links to a data set's originals. `name` is the name of its main file.
pub fn link_originals(context: &Context, id: &DatasetId, name: String) -> Result<Upload, Error> {
    let state_dir = &context.store.folder;
    let UploadRecord { labels_name, options, .. } = UploadRecord::read(state_dir, id)?;
    let folder = context.disk.upload_folder()?;
    let link = |stored_name: &str, name: String| {
        let path = folder.path().join(stored_name);
        fs::hard_link(state_dir.originals(id).join(stored_name), &path)
            .map_err(|error| original_error(id, error))?;
        Ok::<_, Error>(Source { path, name })
    };
    let file = link("file", name)?;
    let labels = labels_name.map(|name| link("labels", name)).transpose()?;
    Ok(Upload { request: Request { file, labels, options, purpose: Purpose::Upload }, folder })
}
