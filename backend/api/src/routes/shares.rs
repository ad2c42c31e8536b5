//! Routes for shares, which are links that give read access to one run.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde::{Deserialize, Serialize};
use shoal_protocol::{RunId, Share, ShareId, Time};
use utoipa::ToSchema;

use crate::{
    extract::{JsonBody, Path, Query},
    list::{List, ListQuery},
    problem::{JsonResult, Problem},
    state::{AppState, ControlState},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShareRequest {
    /// When the share expires. The default is a week from now.
    expires: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct NewShare {
    #[serde(flatten)]
    share: Share,
    /// A token that reads only this run. It is shown only this once.
    token: String,
    /// A link to the run's page that includes the token.
    url: String,
}

/// Make a link that reads only this run
#[utoipa::path(post, path = "/runs/{id}/shares", operation_id = "create_share", request_body = Option<ShareRequest>,
    responses((status = 201, body = NewShare)))]
pub async fn create(
    State(app): State<AppState>,
    Path(id): Path<RunId>,
    headers: HeaderMap,
    JsonBody(request): JsonBody<ShareRequest>,
) -> Result<(StatusCode, Json<NewShare>), Problem> {
    let (share, token) = app.control.shares.create(&id, request.expires).await?;
    let base = app.addresses.dashboard_base(&headers);
    let url = format!("{base}/#/runs/{id}?token={token}");
    Ok((StatusCode::CREATED, Json(NewShare { share, token, url })))
}

/// List a run's shares that have not expired
#[utoipa::path(get, path = "/runs/{id}/shares", operation_id = "list_shares", params(ListQuery),
    responses((status = 200, body = List<Share>)))]
pub async fn list(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<Share>> {
    Ok(Json(control.shares.list(&id, query.paging()?).await?.into()))
}

/// Revoke a share, and close its streams
#[utoipa::path(delete, path = "/runs/{id}/shares/{share}", operation_id = "revoke_share", responses((status = 204)))]
pub async fn revoke(
    State(control): ControlState,
    Path((id, share)): Path<(RunId, ShareId)>,
) -> Result<StatusCode, Problem> {
    control.shares.revoke(&id, share).await?;
    Ok(StatusCode::NO_CONTENT)
}
