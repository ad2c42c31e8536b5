//! Routes for those who share a server: the queue, named tokens, and the audit log.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde::{Deserialize, Serialize};
use shoal_control::AuditFilter;
use shoal_protocol::{AuditEntry, Queue, RunId, Time, Token, TokenName, TokenRole};
use utoipa::{IntoParams, ToSchema};

use crate::{
    extract::{JsonBody, Path, Query},
    list::{List, ListQuery, Order},
    problem::{JsonResult, Problem},
    state::{AppState, ControlState},
};

/// Show who has which slots, and who waits
#[utoipa::path(get, path = "/queue", responses((status = 200, body = Queue)))]
pub async fn queue(State(control): ControlState) -> Json<Queue> {
    Json(control.queue())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    name: TokenName,
    role: TokenRole,
    /// When the token expires. The default is never.
    expires: Option<Time>,
}

#[derive(Serialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    listed: Token,
    /// The secret, which is shown only this once.
    token: String,
    /// A link to the dashboard that includes the secret.
    url: String,
}

/// Make a named token
///
/// The status is 409 if a token that has not expired has the name.
#[utoipa::path(post, path = "/tokens", request_body = TokenRequest, responses((status = 201, body = NewToken)))]
pub async fn create_token(
    State(app): State<AppState>,
    headers: HeaderMap,
    JsonBody(TokenRequest { name, role, expires }): JsonBody<TokenRequest>,
) -> Result<(StatusCode, Json<NewToken>), Problem> {
    let (listed, token) = app.control.tokens.create(name, role, expires).await?;
    let url = format!("{}/#token={token}", app.addresses.dashboard_base(&headers));
    Ok((StatusCode::CREATED, Json(NewToken { listed, token, url })))
}

/// List the named tokens, without their secrets
#[utoipa::path(get, path = "/tokens", responses((status = 200, body = List<Token>)))]
pub async fn list_tokens(State(control): ControlState) -> Json<List<Token>> {
    Json(List { items: control.tokens.list(), next: None })
}

/// Revoke a named token
///
/// Its streams and its workers' links close, and its tickets end. Its runs go on.
#[utoipa::path(delete, path = "/tokens/{name}", responses((status = 204)))]
pub async fn revoke_token(
    State(control): ControlState,
    Path(name): Path<TokenName>,
) -> Result<StatusCode, Problem> {
    control.tokens.revoke(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// The `next` of the previous page.
    after: Option<u64>,
    /// The most entries to return: from 1 to 10,000, and 1,000 by default.
    limit: Option<u32>,
    #[param(inline)]
    order: Option<Order>,
    /// List only the changes that the token of this name has made.
    token: Option<TokenName>,
    /// List only the changes to this run.
    run: Option<RunId>,
}

/// List who has changed what
#[utoipa::path(get, path = "/audit", params(AuditQuery), responses((status = 200, body = List<AuditEntry>)))]
pub async fn audit(
    State(control): ControlState,
    Query(query): Query<AuditQuery>,
) -> JsonResult<List<AuditEntry>> {
    let AuditQuery { after, limit, order, token, run } = query;
    let paging = ListQuery { after, limit, order }.paging()?;
    Ok(Json(control.audit.list(&AuditFilter { token, run }, paging).await?.into()))
}
