//! Routes that add, remove and inspect a run's workers, and that list the providers and hardware available to them.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use shoal_control::Error;
use shoal_control::LogQuery;
use shoal_hardware::Hardware;
use shoal_protocol::{Adapter, Device, LogEntry, Run, RunId, Worker, WorkerId};
use utoipa::{IntoParams, ToSchema};

use super::history;
use crate::{
    extract::{JsonBody, Path, Query},
    list::{List, ListQuery},
    problem::{JsonResult, Problem},
    state::ControlState,
};

#[derive(Serialize, ToSchema)]
pub struct ProviderName {
    name: String,
    /// Whether the provider starts the operator's own `command`, which an `external` model needs.
    has_command: bool,
}

/// List the providers that this server can start workers with
#[utoipa::path(get, path = "/providers", responses((status = 200, body = List<ProviderName>)))]
pub async fn providers(State(control): ControlState) -> Json<List<ProviderName>> {
    Json(List {
        items: control
            .providers()
            .map(|(name, provider)| ProviderName {
                name: name.to_owned(),
                has_command: provider.has_command(),
            })
            .collect(),
        next: None,
    })
}

#[derive(Serialize, ToSchema)]
#[schema(as = Machine)]
pub struct ServerHardware {
    #[serde(flatten)]
    hardware: Hardware,
    gpus: Vec<Adapter>,
}

/// Show the hardware of the server's machine
#[utoipa::path(get, path = "/hardware", responses((status = 200, body = ServerHardware)))]
pub async fn hardware() -> JsonResult<ServerHardware> {
    let detect = || ServerHardware { hardware: Hardware::detect(), gpus: shoal_gpu::adapters().to_vec() };
    Ok(Json(tokio::task::spawn_blocking(detect).await.map_err(|error| Error::Io(error.into()))?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    workers: u32,
}

/// Set the number of workers
///
/// This adds workers from the spec's provider, or drains the newest workers. The request is safe to repeat.
#[utoipa::path(put, path = "/runs/{id}/scale", request_body = Scale, responses((status = 202, body = Run)))]
pub async fn scale(
    State(control): ControlState,
    Path(id): Path<RunId>,
    JsonBody(body): JsonBody<Scale>,
) -> Result<(StatusCode, Json<Run>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(control.runs.live(&id).await?.scale(body.workers).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorker {
    /// The provider that starts the worker. The default is the spec's.
    provider: Option<String>,
    /// The device that the worker computes on. The default is the spec's.
    device: Option<Device>,
}

/// Add a worker
#[utoipa::path(post, path = "/runs/{id}/workers", operation_id = "add_worker", request_body = Option<NewWorker>,
    responses((status = 201, body = Worker)))]
pub async fn add(
    State(control): ControlState,
    Path(id): Path<RunId>,
    JsonBody(body): JsonBody<NewWorker>,
) -> Result<(StatusCode, Json<Worker>), Problem> {
    let worker = control.runs.live(&id).await?.add_worker(body.provider, body.device).await?;
    Ok((StatusCode::CREATED, Json(worker)))
}

/// List a run's workers, including those that have ended
#[utoipa::path(get, path = "/runs/{id}/workers", operation_id = "list_workers", params(ListQuery),
    responses((status = 200, body = List<Worker>)))]
pub async fn list(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<Worker>> {
    Ok(Json(control.runs.workers(&id, query.paging()?).await?.into()))
}

/// Show a worker
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}", operation_id = "show_worker", responses((status = 200, body = Worker)))]
pub async fn show(
    State(control): ControlState,
    Path((id, worker)): Path<(RunId, WorkerId)>,
) -> JsonResult<Worker> {
    Ok(Json(control.runs.worker(&id, worker).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RemoveQuery {
    /// Kill the process now, instead of letting it finish its step.
    pub force: Option<bool>,
}

/// Remove a worker
///
/// The status is 409 if that would leave fewer than `workers.min`.
#[utoipa::path(delete, path = "/runs/{id}/workers/{worker}", operation_id = "remove_worker", params(RemoveQuery),
    responses((status = 202, body = Worker)))]
pub async fn remove(
    State(control): ControlState,
    Path((id, worker)): Path<(RunId, WorkerId)>,
    Query(query): Query<RemoveQuery>,
) -> Result<(StatusCode, Json<Worker>), Problem> {
    control.runs.live(&id).await?.remove_worker(worker, query.force.unwrap_or_default()).await?;
    Ok((StatusCode::ACCEPTED, Json(control.runs.worker(&id, worker).await?)))
}

/// List a worker's statistics over time
///
/// There is one sample for each monitoring interval while the run is running, and one at its end.
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}/stats", params(ListQuery),
    responses((status = 200, body = List<LogEntry>)))]
pub async fn stats(
    State(control): ControlState,
    Path((id, worker)): Path<(RunId, WorkerId)>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<LogEntry>> {
    control.runs.worker(&id, worker).await?;
    history::list_entries(&control, &id, LogQuery::Stats(worker), query).await
}

/// Show the last lines of a worker's log
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}/logs", responses((status = 200, body = List<String>)))]
pub async fn logs(
    State(control): ControlState,
    Path((id, worker)): Path<(RunId, WorkerId)>,
) -> JsonResult<List<String>> {
    let lines = control.history.worker_log(control.history.open(&id).await?, worker).await?;
    Ok(Json(List { items: lines.ok_or_else(|| Error::not_found("worker", worker))?, next: None }))
}
