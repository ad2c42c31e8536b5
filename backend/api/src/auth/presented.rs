//! Finds the token that a request presents, and checks the request's `Origin`.

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use url::Url;

use crate::problem::Problem;

/// A browser's WebSocket cannot set a header. It offers this subprotocol, and a second that is
/// `TOKEN_PROTOCOL_PREFIX` followed by the token in base64url.
pub const WEBSOCKET_PROTOCOL: &str = "shoal";
const TOKEN_PROTOCOL_PREFIX: &str = "shoal.token.";

/// Checks the request's `Origin`, and returns the token that it presents.
pub fn checked_token(headers: &HeaderMap, public_url: Option<&Url>) -> Result<Vec<u8>, Problem> {
    check_origin(headers, public_url)?;
    presented_token(headers).ok_or_else(|| {
        Problem::new(StatusCode::UNAUTHORIZED, "send a token as `Authorization: Bearer TOKEN`")
    })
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
