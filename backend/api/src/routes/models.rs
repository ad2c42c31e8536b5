//! Routes that download a run's model or a checkpoint.

use std::io;

use axum::{extract::State, http::HeaderMap, response::IntoResponse};
use serde::Deserialize;
use shoal_protocol::{RunId, Step, Which};
use tokio::task::spawn_blocking;
use utoipa::IntoParams;

use crate::{
    download::{self, OCTET_STREAM, attachment},
    extract::{Path, Query},
    model_zip::model_zip,
    problem::Problem,
    state::ControlState,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ModelQuery {
    /// Which weights to use: the latest, or those with the best validation.
    #[param(inline)]
    pub at: Option<Which>,
}

/// Download the weights, named and laid out as PyTorch's `nn.Sequential` would, or as a script's own `state_dict`
///
/// The latest weights are the default.
#[utoipa::path(get, path = "/runs/{id}/model.safetensors", params(ModelQuery),
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn weights(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
) -> Result<impl IntoResponse, Problem> {
    let weights = control.models.weights(&id, query.at.or(Some(Which::Last))).await?;
    Ok((attachment("model.safetensors", OCTET_STREAM), download::whole(weights)))
}

/// Download the folder that `shoal train` writes, as a zip
///
/// The best weights are the default, if the run has been validated.
#[utoipa::path(get, path = "/runs/{id}/model.zip", params(ModelQuery), responses((status = 200, content_type = "application/zip")))]
pub async fn folder(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
) -> Result<impl IntoResponse, Problem> {
    let trained = control.models.trained(&id, query.at).await?;
    let _permit = download::acquire_read_permit().await;
    let zip = spawn_blocking(move || model_zip(trained)).await.map_err(io::Error::from)??;
    Ok((attachment("model.zip", "application/zip"), zip))
}

/// Download one of the checkpoints that a run has kept
///
/// A script's checkpoint leaves out the tensors that are the same as in the run's origin.
#[utoipa::path(get, path = "/runs/{id}/checkpoints/{step}", operation_id = "download_checkpoint",
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn checkpoint(
    State(control): ControlState,
    Path((id, step)): Path<(RunId, Step)>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let file = control.runs.checkpoint_file(&id, step).await?;
    Ok((attachment(&format!("{id}-{step}.checkpoint"), OCTET_STREAM), download::resumable(file, &headers)))
}
