//! A run's parameter servers, and the blocks that they hold.

use axum::{Json, extract::State, http::StatusCode};
use shoal_protocol::{Block, ParamServer, RunId, ServerId};

use super::{Reply, workers::RemoveQuery};
use crate::{
    Problem, Shared,
    extract::{Path, Query},
    list::{List, ListQuery},
};

/// List a run's parameter servers, those that have ended too
#[utoipa::path(get, path = "/runs/{id}/param-servers", operation_id = "list_param_servers", params(ListQuery),
    responses((status = 200, body = List<ParamServer>)))]
pub async fn list(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> Reply<List<ParamServer>> {
    Ok(Json(query.paging()?.select(control.servers(&id).await?, |server| server.id.0.into()).into()))
}

/// Show a parameter server
#[utoipa::path(get, path = "/runs/{id}/param-servers/{server}", operation_id = "show_param_server",
    responses((status = 200, body = ParamServer)))]
pub async fn show(State(control): Shared, Path((id, server)): Path<(RunId, ServerId)>) -> Reply<ParamServer> {
    Ok(Json(control.server(&id, server).await?))
}

/// Stop a parameter server
///
/// Its slice is saved first, so that its replacement repeats no step. 409 for the embedded one.
#[utoipa::path(delete, path = "/runs/{id}/param-servers/{server}", operation_id = "stop_param_server", params(RemoveQuery),
    responses((status = 202, body = ParamServer)))]
pub async fn remove(
    State(control): Shared,
    Path((id, server)): Path<(RunId, ServerId)>,
    Query(query): Query<RemoveQuery>,
) -> Result<(StatusCode, Json<ParamServer>), Problem> {
    control.live(&id).await?.remove_server(server, query.force.unwrap_or_default()).await?;
    Ok((StatusCode::ACCEPTED, Json(control.server(&id, server).await?)))
}

/// List the blocks of a run's parameters, by priority
#[utoipa::path(get, path = "/runs/{id}/blocks", params(ListQuery), responses((status = 200, body = List<Block>)))]
pub async fn blocks(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> Reply<List<Block>> {
    Ok(Json(query.paging()?.select(control.blocks(&id).await?, |block| block.priority as u64).into()))
}
