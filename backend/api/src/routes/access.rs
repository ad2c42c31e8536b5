//! Routes that report what a token may do, and that hand out tokens with fewer rights.

use axum::{Extension, Json, extract::State, http::HeaderMap};
use serde::Serialize;
use shoal_control::ShareGrant;
use shoal_protocol::{RunId, Time};
use utoipa::ToSchema;

use crate::{addresses::JoinUrl, auth::Access, extract::Path, problem::JsonResult, state::AppState};

#[derive(Serialize, ToSchema)]
#[schema(as = Session)]
pub struct TokenInfo {
    access: Access,
    /// A token that reads every run and data set, for Prometheus. It is null unless the access is full.
    #[schema(required)]
    read_token: Option<String>,
    #[schema(required)]
    public_url: Option<String>,
    /// The one run that the token reads, if it is a share's.
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<RunId>,
    /// When the token expires, if it is a share's.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<Time>,
}

/// Show what this token may do
#[utoipa::path(get, path = "/session", responses((status = 200, body = TokenInfo)))]
pub async fn session(
    State(app): State<AppState>,
    Extension(access): Extension<Access>,
    share: Option<Extension<ShareGrant>>,
) -> Json<TokenInfo> {
    let read_token = (access == Access::Full).then(|| app.control.keys().read_token.clone());
    let (run, expires) = share.map(|Extension(share)| (share.run, share.expires)).unzip();
    Json(TokenInfo {
        access,
        read_token,
        public_url: app.addresses.public_base().map(str::to_owned),
        run,
        expires,
    })
}

#[derive(Serialize, ToSchema)]
#[schema(as = Ticket)]
pub struct JoinInstructions {
    /// A value for SHOAL_TOKEN that lets a worker or a parameter server join this run until it ends, and allows nothing
    /// else.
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
    headers: HeaderMap,
) -> JsonResult<JoinInstructions> {
    let run = app.control.runs.live(&id).await?.view();
    let ticket = app.control.keys().run_ticket(&run);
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
