//! Routes that report what a token may do, and that hand out tokens with fewer rights.

use axum::{Json, extract::State, http::HeaderMap};
use serde::Serialize;
use shoal_protocol::{RunId, Time, TokenName, TokenRole};
use utoipa::ToSchema;

use crate::{
    addresses::JoinUrl,
    auth::{Caller, Credential},
    extract::Path,
    problem::JsonResult,
    state::AppState,
};

/// What a token may do.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Full,
    /// The token reads everything, makes runs and data sets, and changes its own.
    Member,
    Read,
    /// The token reads one run.
    Share,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Session)]
pub struct TokenInfo {
    access: Access,
    /// The `owner` of what this token makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<TokenName>,
    /// A token that reads every run and data set, for Prometheus. Only the server's own token is shown it.
    #[schema(required)]
    read_token: Option<String>,
    /// The key that signs the webhooks that have no `secret` of their own. Only the server's own token is shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook_secret: Option<String>,
    #[schema(required)]
    public_url: Option<String>,
    /// The one run that the token reads, if it is a share's.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
    /// When the token expires, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Time>,
}

/// Show what this token may do
#[utoipa::path(get, path = "/session", responses((status = 200, body = TokenInfo)))]
pub async fn session(State(app): State<AppState>, caller: Caller) -> Json<TokenInfo> {
    // What is derived from the server's token would outlive a named token that had been shown it.
    let keys = matches!(caller.credential(), Credential::Server).then(|| app.control.keys());
    let (run, expires) = match caller.credential() {
        Credential::Share(share) => (Some(share.run.clone()), Some(share.expires)),
        _ => (None, caller.named_token().and_then(|grant| grant.token.expires)),
    };
    Json(TokenInfo {
        access: match caller.role() {
            Some(TokenRole::Admin) => Access::Full,
            Some(TokenRole::Member) => Access::Member,
            _ if run.is_some() => Access::Share,
            _ => Access::Read,
        },
        name: caller.name(),
        read_token: keys.map(|keys| keys.read_token.clone()),
        webhook_secret: keys.map(|keys| keys.webhook_secret()),
        public_url: app.addresses.public_base().map(str::to_owned),
        run,
        expires,
    })
}

#[derive(Serialize, ToSchema)]
#[schema(as = Ticket)]
pub struct JoinInstructions {
    /// A value for SHOAL_TOKEN that lets a worker or a parameter server join this run until it ends, and allows nothing
    /// else. It ends sooner if the named token that asked for it does.
    ticket: String,
    /// The address of the server to join.
    url: String,
    /// The command that starts a worker, for a POSIX shell.
    command: String,
    /// The command that starts a parameter server, for a POSIX shell.
    param_server_command: String,
    /// If `url` works only on the server's own machine, this says why and how to change that.
    #[schema(required)]
    missing: Option<String>,
}

/// Get a command that joins this run from another machine
#[utoipa::path(post, path = "/runs/{id}/ticket", responses((status = 200, body = JoinInstructions)))]
pub async fn ticket(
    State(app): State<AppState>,
    Path(id): Path<RunId>,
    caller: Caller,
    headers: HeaderMap,
) -> JsonResult<JoinInstructions> {
    let run = app.control.runs.live(&id).await?.view();
    let ticket = app.control.keys().run_ticket(&run, caller.named_token().map(|grant| grant.id.as_str()));
    let (url, missing) = match app.addresses.join_url(&headers) {
        JoinUrl::Reachable(url) => (url, None),
        JoinUrl::BoundToLoopback(url) => (
            url,
            Some(
                "The server listens only on this machine. Start it with --listen 0.0.0.0:PORT, or behind a proxy with --public-url.",
            ),
        ),
        JoinUrl::NameUnknown(url) => (
            url,
            Some(
                "The server does not know the name that other machines reach it by. Start it with --public-url, or open this page by that name.",
            ),
        ),
    };
    let quoted = shlex::try_quote(&url).unwrap_or_default();
    let command = if run.spec.is_external() {
        format!("SHOAL_TOKEN={ticket} SHOAL_URL={quoted} SHOAL_RUN={id} python SCRIPT")
    } else {
        format!("SHOAL_TOKEN={ticket} shoal worker --join {quoted} --run {id}")
    };
    let param_server_command = format!("SHOAL_TOKEN={ticket} shoal param-server --join {quoted} --run {id}");
    Ok(Json(JoinInstructions {
        ticket,
        url,
        command,
        param_server_command,
        missing: missing.map(str::to_owned),
    }))
}
