//! A run's workers: adding, removing and looking at them.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use shoal_control::Error;
use shoal_hardware::Hardware;
use shoal_protocol::{Adapter, Device, LogEntry, Run, RunId, Worker, WorkerId};
use shoal_store::LogQuery;
use utoipa::{IntoParams, ToSchema};

use super::{Reply, history};
use crate::{
    Problem, Shared,
    extract::{Body, Path, Query},
    list::{List, ListQuery},
};

#[derive(Serialize, ToSchema)]
pub struct ProviderName {
    name: String,
    /// It starts the operator's `command`, which an `external` model needs.
    has_command: bool,
}

/// List the providers that this server can start workers with
#[utoipa::path(get, path = "/providers", responses((status = 200, body = List<ProviderName>)))]
pub async fn providers(State(control): Shared) -> Json<List<ProviderName>> {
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
pub struct Machine {
    #[serde(flatten)]
    hardware: Hardware,
    gpus: Vec<Adapter>,
}

/// Show what the server's machine has
#[utoipa::path(get, path = "/hardware", responses((status = 200, body = Machine)))]
pub async fn hardware() -> Reply<Machine> {
    let look = || Machine { hardware: Hardware::detect(), gpus: shoal_gpu::adapters().to_vec() };
    Ok(Json(tokio::task::spawn_blocking(look).await.map_err(|error| Error::Io(error.into()))?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    workers: u32,
}

/// Set the number of workers
///
/// It grows the spec's pool, or drains the newest workers. It is safe to repeat.
#[utoipa::path(put, path = "/runs/{id}/scale", request_body = Scale, responses((status = 202, body = Run)))]
pub async fn scale(
    State(control): Shared,
    Path(id): Path<RunId>,
    Body(body): Body<Scale>,
) -> Result<(StatusCode, Json<Run>), Problem> {
    Ok((StatusCode::ACCEPTED, Json(control.live(&id).await?.scale(body.workers).await?)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWorker {
    /// The spec's by default.
    provider: Option<String>,
    /// The spec's by default.
    device: Option<Device>,
}

/// Add a worker
#[utoipa::path(post, path = "/runs/{id}/workers", operation_id = "add_worker", request_body = Option<NewWorker>,
    responses((status = 201, body = Worker)))]
pub async fn add(
    State(control): Shared,
    Path(id): Path<RunId>,
    Body(body): Body<NewWorker>,
) -> Result<(StatusCode, Json<Worker>), Problem> {
    let worker = control.live(&id).await?.add_worker(body.provider, body.device).await?;
    Ok((StatusCode::CREATED, Json(worker)))
}

/// List a run's workers, those that have ended too
#[utoipa::path(get, path = "/runs/{id}/workers", operation_id = "list_workers", params(ListQuery),
    responses((status = 200, body = List<Worker>)))]
pub async fn list(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> Reply<List<Worker>> {
    Ok(Json(control.workers(&id, query.paging()?).await?.into()))
}

/// Show a worker
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}", operation_id = "show_worker", responses((status = 200, body = Worker)))]
pub async fn show(State(control): Shared, Path((id, worker)): Path<(RunId, WorkerId)>) -> Reply<Worker> {
    Ok(Json(control.worker(&id, worker).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RemoveQuery {
    /// Kill it now, where it would otherwise finish the step.
    pub force: Option<bool>,
}

/// Remove a worker
///
/// 409 if that would leave fewer than `workers.min`.
#[utoipa::path(delete, path = "/runs/{id}/workers/{worker}", operation_id = "remove_worker", params(RemoveQuery),
    responses((status = 202, body = Worker)))]
pub async fn remove(
    State(control): Shared,
    Path((id, worker)): Path<(RunId, WorkerId)>,
    Query(query): Query<RemoveQuery>,
) -> Result<(StatusCode, Json<Worker>), Problem> {
    control.live(&id).await?.remove_worker(worker, query.force.unwrap_or_default()).await?;
    Ok((StatusCode::ACCEPTED, Json(control.worker(&id, worker).await?)))
}

/// List a worker's statistics over time: one sample each monitoring interval while the run is running, and one at its end
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}/stats", params(ListQuery),
    responses((status = 200, body = List<LogEntry>)))]
pub async fn stats(
    State(control): Shared,
    Path((id, worker)): Path<(RunId, WorkerId)>,
    Query(query): Query<ListQuery>,
) -> Reply<List<LogEntry>> {
    control.worker(&id, worker).await?;
    history::list(&control, &id, LogQuery::Stats(worker), query).await
}

/// Show a worker's last lines
#[utoipa::path(get, path = "/runs/{id}/workers/{worker}/logs", responses((status = 200, body = List<String>)))]
pub async fn logs(
    State(control): Shared,
    Path((id, worker)): Path<(RunId, WorkerId)>,
) -> Reply<List<String>> {
    let found = control.store.worker_log(control.history(&id).await?, worker).await?;
    Ok(Json(List { items: found.ok_or_else(|| Error::not_found("worker", worker))?, next: None }))
}
