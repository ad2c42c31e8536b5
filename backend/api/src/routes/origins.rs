//! What a script supplies of an external model, which later scripts start from.

use axum::{Json, body::Body, extract::State, http::StatusCode, response::IntoResponse};
use futures_util::StreamExt;
use shoal_control::Error;
use shoal_protocol::{Run, RunId};
use tempfile::NamedTempFile;
use tokio::{fs::File, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::{Reply, models::attachment};
use crate::{Problem, Shared, extract::Path};

/// Supply an external model, as `shoal.fit` does
///
/// The body is a safetensors file with the first `state_dict`, the rates and a manifest. 409 if the run awaits none.
#[utoipa::path(put, path = "/runs/{id}/origin", operation_id = "supply_origin",
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, body = Run)))]
pub async fn supply(State(control): Shared, Path(id): Path<RunId>, body: Body) -> Reply<Run> {
    control.live(&id).await?;
    let (file, path) = NamedTempFile::new_in(control.store.folder.scratch())?.into_parts();
    let (mut file, mut chunks, mut bytes) = (File::from(file), body.into_data_stream(), 0);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body was cut: {error}")))?;
        bytes += chunk.len() as u64;
        if bytes > control.settings.limits.upload.as_u64() {
            return Err(Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the model is larger than limits.upload",
            ));
        } else if control.disk_room()? < chunk.len() as u64 {
            return Err(Error::LowDisk { free: None, reserve: control.disk_reserve }.into());
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(Json(control.supply(&id, path).await?))
}

/// Download what was supplied of an external model
#[utoipa::path(get, path = "/runs/{id}/origin", operation_id = "download_origin",
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn download(State(control): Shared, Path(id): Path<RunId>) -> Result<impl IntoResponse, Problem> {
    let file = File::open(control.origin(&id).await?).await?;
    let body = Body::from_stream(ReaderStream::with_capacity(file, 1 << 18));
    Ok((attachment("origin.safetensors", "application/octet-stream"), body))
}
