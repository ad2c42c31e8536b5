//! Writes a request's body to disk as it arrives, or discards the body of a request that is refused.

use std::{fs::File, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{StatusCode, header},
};
use futures_util::StreamExt;
use shoal_control::Control;
use tokio::io::AsyncWriteExt;

use crate::problem::Problem;

/// How long the rest of a refused body is read, since many clients see no response until they have sent everything.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(60);

/// Writes all of `chunk`, unless that would use the disk's reserve.
pub async fn append(control: &Control, file: &mut tokio::fs::File, chunk: &[u8]) -> Result<(), Problem> {
    if control.disk().usable_bytes()? < chunk.len() as u64 {
        return Err(control.disk().low_disk_error().into());
    }
    Ok(file.write_all(chunk).await?)
}

pub fn declared_length(request: &Request) -> Option<u64> {
    request.headers().get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Writes the body to `file`. A body of more than `max_bytes` is refused with the message `too_large`, as soon as its
/// size is known.
pub async fn receive(
    control: &Control,
    request: Request,
    file: &File,
    max_bytes: u64,
    too_large: &str,
) -> Result<(), Problem> {
    let too_large = || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, too_large);
    if declared_length(&request).is_some_and(|declared| declared > max_bytes) {
        return Err(refuse(request, too_large()));
    }
    let mut chunks = request.into_body().into_data_stream();
    let written = async {
        let mut file = tokio::fs::File::from(file.try_clone()?);
        let mut bytes = 0;
        while let Some(chunk) = chunks.next().await {
            let truncated =
                |error| Problem::new(StatusCode::BAD_REQUEST, format!("the body was cut: {error}"));
            let chunk = chunk.map_err(truncated)?;
            bytes += chunk.len() as u64;
            if bytes > max_bytes {
                return Err(too_large());
            }
            append(control, &mut file, &chunk).await?;
        }
        Ok(file.flush().await?)
    };
    written.await.inspect_err(|_| discard(Body::from_stream(chunks)))
}

/// Returns `problem` so that it can be sent at once, and discards the request's body in the background.
pub fn refuse(request: Request, problem: impl Into<Problem>) -> Problem {
    // A client that expects `100 Continue` sends no body unless the server starts to read it.
    if !request.headers().contains_key(header::EXPECT) {
        discard(request.into_body());
    }
    problem.into()
}

fn discard(body: Body) {
    if !body.is_end_stream() {
        let mut chunks = body.into_data_stream();
        tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
            while let Some(Ok(_)) = chunks.next().await {}
        }));
    }
}
