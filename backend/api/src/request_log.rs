//! Gives each HTTP request a `tracing` span, and logs its outcome.
//!
//! The span holds only the method and the path. Headers and query strings are never logged, since they carry tokens.

use std::{sync::Arc, time::Duration};

use axum::{Router, extract::Request, response::Response};
use tower_http::trace::TraceLayer;
use tracing::Span;

/// Every token that the server makes has more consecutive hexadecimal digits than this.
const MIN_TOKEN_HEX_DIGITS: usize = 32;

/// Logs each request to `router` once its response begins: a 5xx as an error, and any other at the debug level.
pub fn log_requests(router: Router, server_token: &str) -> Router {
    let server_token = Arc::<str>::from(server_token);
    let make_span = move |request: &Request| {
        // A span of a lower level would be left out of the lines of a quiet log, which need it most.
        tracing::error_span!(
            "request",
            method = %request.method(),
            path = %redact_tokens(request.uri().path(), &server_token),
        )
    };
    let layer = TraceLayer::new_for_http()
        .make_span_with(make_span)
        .on_request(())
        .on_response(log_response)
        .on_eos(())
        .on_failure(());
    router.layer(layer)
}

fn log_response(response: &Response, latency: Duration, _: &Span) {
    let status = response.status().as_u16();
    if response.status().is_server_error() {
        tracing::error!(status, ?latency, "the request failed");
    } else {
        tracing::debug!(status, ?latency, "the request was answered");
    }
}

/// No route takes a token in its path, but a client may put one there by mistake.
fn redact_tokens(path: &str, server_token: &str) -> String {
    const REDACTED: &str = "[redacted]";
    let looks_like_token = |segment: &str| {
        segment
            .split(|character: char| !character.is_ascii_hexdigit())
            .any(|run| run.len() >= MIN_TOKEN_HEX_DIGITS)
    };
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    if decoded.contains(server_token) {
        return REDACTED.to_owned();
    }
    let segments: Vec<&str> =
        path.split('/').map(|segment| if looks_like_token(segment) { REDACTED } else { segment }).collect();
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::redact_tokens;

    #[test]
    fn an_ordinary_path_is_logged_as_it_is() {
        let path = "/api/v1/runs/train-0123456789abcdef/workers/2";
        assert_eq!(redact_tokens(path, "secret"), path);
    }

    #[test]
    fn a_token_in_a_path_is_not_logged() {
        for prefix in ["share.", "join.first.", "read."] {
            let path = format!("/api/v1/runs/first/shares/{prefix}{}", "0a".repeat(20));
            assert_eq!(redact_tokens(&path, "secret"), "/api/v1/runs/first/shares/[redacted]");
        }
        assert_eq!(redact_tokens("/%23token=a%2Bb/c", "a+b/c"), "[redacted]");
    }
}
