//! Checks the token and the `Origin` of every request, except those for the dashboard's files and the health check.
//!
//! There are five kinds of token. The server's token may do everything, the read token may only read, a share's token
//! reads one run, a run's ticket lets a process join that run, and a launch ticket is exchanged once for a run's
//! ticket.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Serialize;
use shoal_control::{Control, Error, Keys, ShareGrant, is_share_token, tokens_match};
use shoal_protocol::Time;
use url::Url;
use utoipa::ToSchema;

use crate::{problem::Problem, state::AppState};

/// The last path segments of the routes on which workers and parameter servers join a run.
const LINK_ROUTES: [&str; 4] = ["link", "heartbeat", "server-link", "server-heartbeat"];

/// A browser's WebSocket cannot set a header. It offers this subprotocol, and a second that is
/// `TOKEN_PROTOCOL_PREFIX` followed by the token in base64url.
pub const WEBSOCKET_PROTOCOL: &str = "shoal";
const TOKEN_PROTOCOL_PREFIX: &str = "shoal.token.";

/// What a token may do.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Full,
    Read,
    /// The token reads one run.
    Share,
}

/// The token of a request to `/runs/{id}/admission`, whose handler checks it.
#[derive(Clone)]
pub struct LaunchTicket(pub Vec<u8>);

fn unknown_token() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "the token is not this server's")
}

fn share_ended() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "this share has expired or was revoked, or its run was deleted")
}

/// Checks the request's `Origin`, and returns the token that it presents.
fn checked_token(headers: &HeaderMap, public_url: Option<&Url>) -> Result<Vec<u8>, Problem> {
    check_origin(headers, public_url)?;
    presented_token(headers).ok_or_else(|| {
        Problem::new(StatusCode::UNAUTHORIZED, "send the server's token as `Authorization: Bearer TOKEN`")
    })
}

/// A request's method and path, which decide whether a limited token may make it.
struct Route<'a> {
    method: &'a Method,
    /// The segments of the path after `/api/v1`.
    segments: Vec<&'a str>,
}

impl Route<'_> {
    fn is_reading(&self) -> bool {
        [Method::GET, Method::HEAD].contains(self.method)
    }

    fn is_link(&self) -> bool {
        matches!(self.segments[..], ["runs", _, link] if LINK_ROUTES.contains(&link))
    }

    /// Whether workers use the route, to join a run or to download its data.
    fn is_for_workers(&self) -> bool {
        self.is_link()
            || matches!(self.segments[..], ["datasets", _, "file"] | ["runs", _, "validation-file"])
    }

    /// Whether a training script uses the route, to supply its model, follow its run or download the result.
    fn is_for_scripts(&self) -> bool {
        matches!(
            (self.method, &self.segments[..]),
            (&Method::GET, ["runs", _] | ["runs", _, "model.safetensors"]) | (_, ["runs", _, "origin"])
        )
    }
}

/// The middleware that checks tokens on the server's port. It records the token's [`Access`] for the handler.
pub async fn authorize(
    State(app): State<AppState>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let presented = checked_token(request.headers(), app.addresses.public_url.as_ref())?;
    let keys = app.control.keys();
    let route =
        Route { method: request.method(), segments: request.uri().path().split('/').skip(1).collect() };
    if matches!(route.segments[..], ["runs", _, "admission"]) {
        request.extensions_mut().insert(LaunchTicket(presented));
    } else if tokens_match(&presented, &keys.token) {
        request.extensions_mut().insert(Access::Full);
    } else if tokens_match(&presented, &keys.read_token) {
        if route.is_for_workers() || !route.is_reading() {
            return Err(Problem::new(StatusCode::FORBIDDEN, "this token is read-only"));
        }
        request.extensions_mut().insert(Access::Read);
    } else if is_share_token(&presented) {
        let grant = app.control.shares.check_token(&presented).await?.ok_or_else(share_ended)?;
        check_share(&grant, &route)?;
        request.extensions_mut().insert(Access::Share);
        request.extensions_mut().insert(grant.clone());
        // A request may wait for the run to end, which can be long after the share has ended.
        return tokio::select! {
            response = next.run(request) => Ok(response),
            () = app.control.shares.ended(&grant) => Err(share_ended()),
        };
    } else {
        check_run_ticket(&app.control, &presented, &route).await?;
    }
    Ok(next.run(request).await)
}

fn check_share(grant: &ShareGrant, route: &Route) -> Result<(), Problem> {
    let is_shared = match route.segments[..] {
        ["session" | "openapi.json"] => true,
        ["runs", _, "shares", ..] => false,
        ["runs", run, ..] => run == grant.run.as_str() && !route.is_for_workers(),
        _ => false,
    };
    if !(is_shared && route.is_reading()) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("this token only reads the run {}", grant.run),
        ));
    }
    Ok(())
}

async fn check_run_ticket(control: &Control, presented: &[u8], route: &Route<'_>) -> Result<(), Problem> {
    let id = str::from_utf8(presented).ok().and_then(Keys::run_of).ok_or_else(unknown_token)?;
    let run = match control.runs.get(&id).await {
        Ok(run) if tokens_match(presented, &control.keys().run_ticket(&run)) => run,
        Ok(_) | Err(Error::NotFound { .. }) => return Err(unknown_token()),
        Err(error) => return Err(error.into()),
    };
    let grace = control.settings().timeouts.ticket;
    // A process that joins late must still be told that the run has ended, because it then exits with status 0.
    if !route.is_link() && run.finished_at.is_some_and(|end| Time::now().since(end) > grace) {
        let detail = format!("this ticket lapsed {grace:?} after the run {id} ended (timeouts.ticket)");
        return Err(Problem::new(StatusCode::UNAUTHORIZED, detail));
    }
    let belongs_to_run = match route.segments[..] {
        ["runs", other, ..] => other == id.as_str(),
        ["datasets", dataset, _] => {
            !run.state.has_ended() && run.spec.datasets().any(|own| own.as_str() == dataset)
        }
        _ => false,
    };
    let is_allowed = route.is_for_workers() || (route.is_for_scripts() && run.spec.is_external());
    if !(belongs_to_run && is_allowed) {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("this ticket is only for joining the run {id}"),
        ));
    }
    Ok(())
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Refuses a request that a browser sends on behalf of another site's page.
fn check_origin(headers: &HeaderMap, public_url: Option<&Url>) -> Result<(), Problem> {
    if !headers.contains_key(header::ORIGIN) {
        return Ok(());
    }
    let origin = header_text(headers, header::ORIGIN).unwrap_or_default();
    match origin.split_once("://").zip(header_text(headers, header::HOST)) {
        Some(((_, authority), host)) if authority.eq_ignore_ascii_case(host) => Ok(()),
        _ if public_url.is_some_and(|url| url.origin().ascii_serialization() == origin) => Ok(()),
        _ => Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("the Origin {origin:?} is not this server's own; behind a proxy, give --public-url"),
        )),
    }
}

/// Returns the token in the `Authorization` header, or else the one in the WebSocket subprotocols.
fn presented_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    if let Some((scheme, token)) =
        header_text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '))
    {
        return scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().into());
    }
    let protocol_lists =
        headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    let encoded = protocol_lists
        .flat_map(|list| list.split(','))
        .find_map(|offer| offer.trim().strip_prefix(TOKEN_PROTOCOL_PREFIX))?;
    BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()
}
