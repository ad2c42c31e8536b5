//! Sends a file one chunk at a time, so that a slow download holds almost no memory.

use std::{io, ops::Range};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, stream};
use shoal_control::Blob;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::spawn_blocking,
};

use crate::problem::Problem;

const CHUNK_BYTES: u64 = 64 << 10;
pub const OCTET_STREAM: &str = "application/octet-stream";

/// Waits until a file may be read. Each read occupies a thread, so hundreds of downloads that start together must take
/// turns.
pub async fn acquire_read_permit() -> Option<SemaphorePermit<'static>> {
    static READS: Semaphore = Semaphore::const_new(8);
    READS.acquire().await.ok()
}

/// Returns the headers that make a browser save a response as the file `name`.
pub fn attachment(name: &str, content_type: &str) -> [(HeaderName, String); 2] {
    [
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (header::CONTENT_TYPE, content_type.to_owned()),
    ]
}

/// Streams a range of a file's bytes.
pub fn chunks(file: Blob, range: Range<u64>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold(range, move |Range { start, end }| {
        let file = file.clone();
        async move {
            let length = CHUNK_BYTES.min(end - start);
            if length == 0 {
                return Ok(None);
            }
            let mut chunk = vec![0; length as usize];
            let _permit = acquire_read_permit().await;
            let chunk =
                spawn_blocking(move || file.read_exact_at(&mut chunk, start).map(|()| chunk)).await??;
            Ok(Some((chunk.into(), start + length..end)))
        }
    })
}

/// Responds with the whole file.
pub fn whole(file: Blob) -> Response {
    let bytes = file.bytes();
    ([(header::CONTENT_LENGTH, bytes)], Body::from_stream(chunks(file, 0..bytes))).into_response()
}

/// Responds with a file that never changes. It honours a `Range` header with one range, so that an interrupted download
/// can be resumed.
pub fn resumable(file: Blob, headers: &HeaderMap) -> Response {
    let bytes = file.bytes();
    let requested = headers.get(header::RANGE).and_then(|range| range.to_str().ok());
    let requested = requested.and_then(|range| http_range_header::parse_range_header(range).ok());
    let response = match requested.map(|ranges| ranges.validate(bytes)).as_ref().map(Result::as_deref) {
        Some(Ok([range])) => {
            let (first, last) = range.clone().into_inner();
            let headers = [
                (header::CONTENT_RANGE, format!("bytes {first}-{last}/{bytes}")),
                (header::CONTENT_LENGTH, (last + 1 - first).to_string()),
            ];
            (StatusCode::PARTIAL_CONTENT, headers, Body::from_stream(chunks(file, first..last + 1)))
                .into_response()
        }
        Some(Err(_)) => {
            let problem =
                Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("the file has {bytes} bytes"));
            return ([(header::CONTENT_RANGE, format!("bytes */{bytes}"))], problem).into_response();
        }
        Some(Ok(_)) | None => whole(file),
    };
    ([(header::ACCEPT_RANGES, "bytes"), (header::CONTENT_TYPE, OCTET_STREAM)], response).into_response()
}
