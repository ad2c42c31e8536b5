//! Routes for a run's parameter servers, and for the blocks of parameters that they hold.

use axum::{Json, extract::State, http::StatusCode};
use shoal_protocol::{Block, ParamServer, RunId, ServerId};

use super::workers::RemoveQuery;
use crate::{
    extract::{Path, Query},
    list::{List, ListQuery},
    problem::{JsonResult, Problem},
    state::ControlState,
};

/// List a run's parameter servers, including those that have ended
#[utoipa::path(get, path = "/runs/{id}/param-servers", operation_id = "list_param_servers", params(ListQuery),
    responses((status = 200, body = List<ParamServer>)))]
pub async fn list(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<ParamServer>> {
    Ok(Json(query.paging()?.select(control.runs.servers(&id).await?, |server| server.id.0.into()).into()))
}

/// Show a parameter server
#[utoipa::path(get, path = "/runs/{id}/param-servers/{server}", operation_id = "show_param_server",
    responses((status = 200, body = ParamServer)))]
pub async fn show(
    State(control): ControlState,
    Path((id, server)): Path<(RunId, ServerId)>,
) -> JsonResult<ParamServer> {
    Ok(Json(control.runs.server(&id, server).await?))
}

/// Stop a parameter server
///
/// Its slice is saved first, so that its replacement repeats no step. The status is 409 for the embedded parameter
/// server.
#[utoipa::path(delete, path = "/runs/{id}/param-servers/{server}", operation_id = "stop_param_server", params(RemoveQuery),
    responses((status = 202, body = ParamServer)))]
pub async fn remove(
    State(control): ControlState,
    Path((id, server)): Path<(RunId, ServerId)>,
    Query(query): Query<RemoveQuery>,
) -> Result<(StatusCode, Json<ParamServer>), Problem> {
    control.runs.live(&id).await?.remove_server(server, query.force.unwrap_or_default()).await?;
    Ok((StatusCode::ACCEPTED, Json(control.runs.server(&id, server).await?)))
}

/// List the blocks of a run's parameters, by priority
#[utoipa::path(get, path = "/runs/{id}/blocks", params(ListQuery), responses((status = 200, body = List<Block>)))]
pub async fn blocks(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<Block>> {
    Ok(Json(query.paging()?.select(control.runs.blocks(&id).await?, |block| block.priority as u64).into()))
}
