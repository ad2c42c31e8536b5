//! A multipart form that brings a file, with its reading options. Files stream to disk.

use std::{path::Path, time::Duration};

use axum::{
    extract::{
        FromRequest, Multipart, Request,
        multipart::{Field, MultipartError},
    },
    http::StatusCode,
};
use shoal_control::{Control, Error};
use shoal_ingest::Source;
use shoal_protocol::{Invalid, ReadingOptions};
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncWriteExt};

use crate::Problem;

const LONGEST_NAME: usize = 1024;
const LONGEST_OPTION: usize = 1 << 20;
/// How long the rest of a refused upload is read, since many clients see no answer until they have sent it.
const DISCARD: Duration = Duration::from_secs(2);

pub struct Form {
    /// Holds the files, each under its field's name.
    pub folder: TempDir,
    pub file: Source,
    pub labels: Option<Source>,
    pub options: ReadingOptions,
    /// Columns to copy into predictions.
    pub keep: Vec<String>,
}

impl Form {
    /// It may have the field `extra`, which is `labels` or `keep`.
    pub async fn receive(control: &Control, request: Request, extra: &str) -> Result<Self, Problem> {
        let not_a_form = |_| {
            Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send a multipart form, as `curl -F file=@PATH` does",
            )
        };
        let mut form = Multipart::from_request(request, &()).await.map_err(not_a_form)?;
        let received = Self::read(control, &mut form, extra).await;
        if received.is_err() {
            tokio::time::timeout(DISCARD, async { while let Ok(Some(_)) = form.next_field().await {} })
                .await
                .ok();
        }
        received
    }

    async fn read(control: &Control, form: &mut Multipart, extra: &str) -> Result<Self, Problem> {
        let (folder, mut options) = (control.upload_folder()?, ReadingOptions::default());
        let (mut file, mut labels, mut keep, mut seen) = (None, None, Vec::new(), Vec::new());
        while let Some(field) = form.next_field().await.map_err(broken)? {
            let name = field.name().unwrap_or_default().to_owned();
            match name.as_str() {
                _ if seen.contains(&name) => return Err(Invalid::new(&name, "the form has it twice").into()),
                "file" => file = Some(save(control, field, folder.path(), &name).await?),
                "labels" if name == extra => labels = Some(save(control, field, folder.path(), &name).await?),
                "keep" if name == extra => {
                    keep = short_text(field, &name)
                        .await?
                        .split(',')
                        .map(|column| column.trim().to_owned())
                        .collect()
                }
                _ => options.set(&name, &short_text(field, &name).await?)?,
            }
            seen.push(name);
        }
        Ok(Self {
            file: file.ok_or_else(|| Invalid::new("file", "the form has no such field"))?,
            folder,
            labels,
            options,
            keep,
        })
    }
}

fn broken(error: MultipartError) -> Problem {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::new(error.status(), "the upload is larger than limits.upload")
        }
        _ => Problem::new(StatusCode::BAD_REQUEST, format!("the form cannot be read: {}", error.body_text())),
    }
}

async fn short_text(mut field: Field<'_>, name: &str) -> Result<String, Problem> {
    let mut text = Vec::new();
    while let Some(chunk) = field.chunk().await.map_err(broken)? {
        text.extend(chunk);
        if text.len() > LONGEST_OPTION {
            return Err(Invalid::new(
                name,
                format!("it is longer than {LONGEST_OPTION} bytes; the data goes in `file`"),
            )
            .into());
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

async fn save(control: &Control, mut field: Field<'_>, folder: &Path, role: &str) -> Result<Source, Problem> {
    let name = field
        .file_name()
        .ok_or_else(|| Invalid::new(role, format!("send a file, as `curl -F {role}=@PATH` does")))?;
    let source = Source { path: folder.join(role), name: name.chars().take(LONGEST_NAME).collect() };
    let mut file = File::create(&source.path).await?;
    while let Some(chunk) = field.chunk().await.map_err(broken)? {
        if control.disk_room()? < chunk.len() as u64 {
            return Err(Error::LowDisk { free: None, reserve: control.disk_reserve }.into());
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(source)
}
