//! Routes for the origin of an external model: the initial state that the first script uploads, and that later scripts
//! start from.

use axum::{
    Json,
    extract::{Request, State},
    http::HeaderMap,
    response::IntoResponse,
};
use shoal_protocol::{Run, RunId};

use crate::{
    download::{OCTET_STREAM, attachment, resumable},
    extract::Path,
    problem::{JsonResult, Problem},
    request_body,
    state::ControlState,
};

/// Supply an external model, as `shoal.join` does
///
/// The body is a safetensors file with the script's initial state and a manifest. The status is 409
/// if the run is not waiting for one.
#[utoipa::path(put, path = "/runs/{id}/origin", operation_id = "supply_origin",
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 200, body = Run)))]
pub async fn supply(
    State(control): ControlState,
    Path(id): Path<RunId>,
    request: Request,
) -> JsonResult<Run> {
    let run =
        match control.models.awaiting_run(&id).await.and_then(|run| control.disk().check().map(|()| run)) {
            Ok(run) => run,
            Err(error) => return Err(request_body::refuse(request, error)),
        };
    let file = control.disk().named_temporary_file()?;
    let max_bytes = control.settings().limits.upload.as_u64();
    request_body::receive(
        &control,
        request,
        file.as_file(),
        max_bytes,
        "the model is larger than limits.upload",
    )
    .await?;
    Ok(Json(control.models.supply(&run, file).await?))
}

/// Download the file that was supplied for an external model
#[utoipa::path(get, path = "/runs/{id}/origin", operation_id = "download_origin",
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn download(
    State(control): ControlState,
    Path(id): Path<RunId>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let mut response = resumable(control.models.supplied_file(&id).await?, &headers);
    if response.status().is_success() {
        response = (attachment("origin.safetensors", OCTET_STREAM), response).into_response();
    }
    Ok(response)
}
