//! Builds the multipart form that uploads a file or a folder to a remote server. The contents are streamed.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use reqwest::{
    Body,
    multipart::{Form, Part},
};
use serde_json::{Value, json};
use shoal_ingest::{Request, Source};
use shoal_protocol::DatasetId;
use tokio::sync::mpsc;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::fingerprint::files_in;

const CHUNK_BYTES: usize = 1 << 16;
const QUEUED_CHUNKS: usize = 8;

/// Returns the body of `POST /datasets` for a conversion.
pub async fn form(request: Request, like: Option<&DatasetId>) -> anyhow::Result<Form> {
    let mut form = Form::new().part("file", file_part(&request.file).await?);
    if let Some(labels) = &request.labels {
        form = form.part("labels", file_part(labels).await?);
    }
    if let Some(id) = like {
        form = form.text("like", id.to_string());
    }
    for (name, value) in json!(request.options).as_object().into_iter().flatten() {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Null => {}
            Value::Array(items) => {
                form = form.text(name.clone(), items.iter().map(text).collect::<Vec<_>>().join(","))
            }
            other => form = form.text(name.clone(), text(other)),
        }
    }
    Ok(form)
}

/// Returns the part for a file, or for a folder, which is sent as a zip.
async fn file_part(Source { path, name }: &Source) -> anyhow::Result<Part> {
    let part = if path.is_dir() {
        Part::stream(zip_body(path.clone()))
    } else {
        let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {name}"))?;
        let length = file.metadata().await?.len();
        Part::stream_with_length(file, length)
    };
    Ok(part.file_name(name.clone()))
}

/// Writes the zip on another thread, no faster than the body is sent.
fn zip_body(folder: PathBuf) -> Body {
    let (sender, mut receiver) = mpsc::channel(QUEUED_CHUNKS);
    tokio::task::spawn_blocking(move || {
        let out =
            BufWriter::with_capacity(CHUNK_BYTES, ChunkSender { sender: sender.clone(), has_failed: false });
        if let Err(error) = write_zip(&folder, out) {
            sender.blocking_send(Err(error)).ok();
        }
    });
    Body::wrap_stream(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)))
}

fn write_zip(folder: &Path, out: impl Write) -> io::Result<()> {
    let mut zip = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for file in files_in(folder) {
        let (path, name) = file?;
        zip.start_file(name, options)?;
        io::copy(&mut File::open(path)?, &mut zip)?;
    }
    zip.finish()?.flush()
}

/// A writer that passes its bytes to the request's body.
struct ChunkSender {
    sender: mpsc::Sender<io::Result<Vec<u8>>>,
    has_failed: bool,
}

impl Write for ChunkSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Only the first failure is reported, since a `ZipWriter` writes again when it is dropped, and prints any error
        // of that write.
        if !self.has_failed && self.sender.blocking_send(Ok(bytes.to_vec())).is_err() {
            self.has_failed = true;
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
