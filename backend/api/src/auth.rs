//! The token and the Origin check, which guard everything under `/api/v1`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use subtle::ConstantTimeEq;

use crate::Problem;

/// A browser's WebSocket cannot set a header. It offers this subprotocol, and a second that is
/// `TOKEN_PROTOCOL` followed by the token in base64url.
pub const PROTOCOL: &str = "shoal";
const TOKEN_PROTOCOL: &str = "shoal.token.";

pub async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Result<Response, Problem> {
    check_origin(request.headers())?;
    match presented(request.headers()) {
        Some(presented) if presented.ct_eq(token.as_bytes()).into() => Ok(next.run(request).await),
        Some(_) => Err(Problem::new(StatusCode::UNAUTHORIZED, "the token is not this server's")),
        None => Err(Problem::new(
            StatusCode::UNAUTHORIZED,
            "send the server's token as `Authorization: Bearer TOKEN`",
        )),
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn check_origin(headers: &HeaderMap) -> Result<(), Problem> {
    if !headers.contains_key(header::ORIGIN) {
        return Ok(());
    }
    let origin = text(headers, header::ORIGIN).unwrap_or_default();
    match origin.split_once("://").zip(text(headers, header::HOST)) {
        Some(((_, authority), host)) if authority.eq_ignore_ascii_case(host) => Ok(()),
        _ => Err(Problem::new(
            StatusCode::FORBIDDEN,
            format!("the Origin {origin:?} is not this server's own"),
        )),
    }
}

fn presented(headers: &HeaderMap) -> Option<Vec<u8>> {
    if let Some((scheme, token)) =
        text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '))
    {
        return scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().into());
    }
    let lists = headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    let encoded =
        lists.flat_map(|list| list.split(',')).find_map(|offer| offer.trim().strip_prefix(TOKEN_PROTOCOL))?;
    BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()
}
