//! Reads a multipart form that holds a file and its reading options. Files are streamed to disk.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    body::Body,
    extract::{
        FromRequest, Multipart, Request,
        multipart::{Field, MultipartError},
    },
    http::StatusCode,
};
use futures_util::{StreamExt, stream};
use shoal_control::Control;
use shoal_ingest::Source;
use shoal_protocol::{DatasetId, Invalid, ReadingOptions};
use shoal_wire::dial::root_cause;
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncWriteExt, task::yield_now};

use crate::{problem::Problem, request_body};

const MAX_FILE_NAME_CHARS: usize = 1024;
const MAX_KEY_BYTES: usize = 256;
const MAX_OPTION_BYTES: usize = 1 << 20;
/// The most bytes that the multipart parser may consume without yielding any. It buffers all of them while it looks for
/// a boundary.
const MAX_UNPARSED_BYTES: usize = 4 << 20;
/// How long the rest of a refused upload is read, since many clients see no response until they have sent everything.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A form whose files have been written to disk.
pub struct FileForm {
    /// The folder of the files, each of which is named after its field. Dropping it deletes them.
    pub folder: TempDir,
    pub file: Source,
    pub labels: Option<Source>,
    pub options: ReadingOptions,
    /// The columns to copy into predictions.
    pub keep: Vec<String>,
    /// A data set, if the file is to be read in the same way as that one was.
    pub like: Option<DatasetId>,
    pub key: Option<String>,
}

impl FileForm {
    /// Reads the form of a request. `extra_fields` says which of `labels`, `like`, `key` and `keep` it may have.
    pub async fn receive(
        control: &Control,
        request: Request,
        extra_fields: &[&str],
    ) -> Result<Self, Problem> {
        let not_a_form = |_| {
            Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send a multipart form, as `curl -F file=@PATH` does",
            )
        };
        let unparsed = UnparsedBytes::default();
        let request = request.map(|body| unparsed.limit(body));
        let mut form = Multipart::from_request(request, &()).await.map_err(not_a_form)?;
        let received = Self::read(control, &mut form, extra_fields, &unparsed).await;
        if received.is_err() {
            let discard = async {
                while let Ok(Some(mut field)) = form.next_field().await {
                    while let Ok(Some(_)) = field.chunk().await {
                        unparsed.reset();
                    }
                }
            };
            tokio::time::timeout(DISCARD_TIMEOUT, discard).await.ok();
        }
        received
    }

    async fn read(
        control: &Control,
        form: &mut Multipart,
        extra_fields: &[&str],
        unparsed: &UnparsedBytes,
    ) -> Result<Self, Problem> {
        let folder = control.disk().upload_folder()?;
        let mut options = ReadingOptions::default();
        let mut file = None;
        let mut labels = None;
        let mut keep = Vec::new();
        let mut seen = Vec::new();
        let mut like = None;
        let mut key = None;
        while let Some(field) = form.next_field().await.map_err(unreadable_form)? {
            unparsed.reset();
            let name = field.name().unwrap_or_default().to_owned();
            match name.as_str() {
                _ if seen.contains(&name) => return Err(Invalid::new(&name, "the form has it twice").into()),
                "file" => file = Some(save_file_field(control, field, folder.path(), &name, unparsed).await?),
                "labels" if extra_fields.contains(&"labels") => {
                    labels = Some(save_file_field(control, field, folder.path(), &name, unparsed).await?)
                }
                "like" if extra_fields.contains(&"like") => {
                    let id = read_text_field(field, &name).await?.trim().parse();
                    like = Some(id.map_err(|_| Invalid::new(&name, "must be a data set's id"))?);
                }
                "key" if extra_fields.contains(&"key") => {
                    let text = read_text_field(field, &name).await?;
                    if text.len() > MAX_KEY_BYTES {
                        return Err(
                            Invalid::new(&name, format!("must have at most {MAX_KEY_BYTES} bytes")).into()
                        );
                    }
                    key = Some(text);
                }
                "keep" if extra_fields.contains(&"keep") => {
                    let text = read_text_field(field, &name).await?;
                    let by_commas = |_| text.split(',').map(|column| column.trim().to_owned()).collect();
                    keep = serde_json::from_str(&text).unwrap_or_else(by_commas);
                }
                _ => options.set(&name, &read_text_field(field, &name).await?)?,
            }
            seen.push(name);
        }
        Ok(Self {
            file: file.ok_or_else(|| Invalid::new("file", "the form has no such field"))?,
            folder,
            labels,
            options,
            keep,
            like,
            key,
        })
    }
}

/// Counts the bytes that the parser has consumed since it last yielded any.
#[derive(Clone, Default)]
struct UnparsedBytes(Arc<AtomicUsize>);

impl UnparsedBytes {
    fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Wraps a body so that it fails once the count passes `MAX_UNPARSED_BYTES`.
    fn limit(&self, body: Body) -> Body {
        let unparsed = self.clone();
        let counted = body.into_data_stream().map(move |chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            if unparsed.0.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_UNPARSED_BYTES {
                return Err(io::Error::other(format!("it has no field within {MAX_UNPARSED_BYTES} bytes")));
            }
            Ok(chunk)
        });
        // The parser buffers for as long as input is ready, so a pause after each chunk makes it parse that chunk
        // first.
        let pause = || stream::once(yield_now()).filter_map(async |()| None);
        Body::from_stream(counted.flat_map(move |chunk| stream::iter([chunk]).chain(pause())))
    }
}

fn unreadable_form(error: MultipartError) -> Problem {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::new(error.status(), "the upload is larger than limits.upload")
        }
        _ => {
            Problem::new(StatusCode::BAD_REQUEST, format!("the form cannot be read: {}", root_cause(&error)))
        }
    }
}

async fn read_text_field(mut field: Field<'_>, name: &str) -> Result<String, Problem> {
    let mut text = Vec::new();
    while let Some(chunk) = field.chunk().await.map_err(unreadable_form)? {
        text.extend(chunk);
        if text.len() > MAX_OPTION_BYTES {
            return Err(Invalid::new(
                name,
                format!("it is longer than {MAX_OPTION_BYTES} bytes; the data goes in `file`"),
            )
            .into());
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

async fn save_file_field(
    control: &Control,
    mut field: Field<'_>,
    folder: &Path,
    field_name: &str,
    unparsed: &UnparsedBytes,
) -> Result<Source, Problem> {
    let name = field.file_name().ok_or_else(|| {
        Invalid::new(field_name, format!("send a file, as `curl -F {field_name}=@PATH` does"))
    })?;
    let source =
        Source { path: folder.join(field_name), name: name.chars().take(MAX_FILE_NAME_CHARS).collect() };
    let mut file = File::create(&source.path).await?;
    while let Some(chunk) = field.chunk().await.map_err(unreadable_form)? {
        unparsed.reset();
        request_body::append(control, &mut file, &chunk).await?;
    }
    file.flush().await?;
    Ok(source)
}
