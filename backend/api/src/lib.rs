//! The server's HTTP interface: the REST API, event streams over WebSockets, the links of workers and parameter
//! servers, Prometheus metrics, and the dashboard. Handlers only translate between HTTP and `shoal-control`, which
//! makes every decision about a run.
//!
//! Start with [`router`] in this file, which stacks the middleware. Then read `auth/` (the kinds of token),
//! `routes/mod.rs` (the routes, and who may use each), `routes/runs.rs` (typical handlers) and `problem.rs` (how errors become
//! responses). `routes/links.rs` is where workers connect, and `routes/streams.rs` sends events.

mod addresses;
mod auth;
mod backpressure;
mod dashboard;
mod download;
mod extract;
mod form;
mod form_schema;
mod json_rows;
mod list;
mod metrics;
mod model_zip;
mod page_cache;
mod problem;
mod request_body;
mod request_log;
mod routes;
mod state;
mod step_merger;

use std::{sync::Arc, time::Duration};

pub use addresses::PublicAddresses;
use auth::{Allow, Auditing, Rule};
use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Redirect},
    routing::get,
};

pub use problem::Problem;
use shoal_control::Control;
use state::AppState;
use tokio::sync::Semaphore;
use tower_http::{
    catch_panic::CatchPanicLayer, set_header::SetResponseHeaderLayer, timeout::RequestBodyTimeoutLayer,
};

/// The limit on every request body except an upload.
const MAX_BODY_BYTES: usize = 1 << 20;
/// A request whose body stalls for this long is dropped.
const BODY_STALL_TIMEOUT: Duration = Duration::from_secs(60);

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; \
                      form-action 'self'; frame-ancestors 'none'";

/// Builds the routes of the server's port.
pub fn router(control: Arc<Control>, addresses: PublicAddresses) -> Router {
    let (api, mut openapi) = routes::all(control.settings()).split_for_parts();
    let prefix = addresses.path_prefix().to_owned();
    openapi.servers.iter_mut().flatten().for_each(|server| server.url.insert_str(0, &prefix));
    let app = AppState {
        control: control.clone(),
        addresses: Arc::new(addresses),
        page_cache: Arc::default(),
        subscriber_permits: Arc::new(Semaphore::new(control.settings().limits.subscribers)),
        unread_byte_permits: Arc::new(Semaphore::new(backpressure::MAX_UNREAD_BYTES)),
    };
    let guards = (
        middleware::from_fn_with_state(app.clone(), backpressure::limit_requests),
        middleware::from_fn_with_state(app.clone(), auth::authenticate),
    );
    let for_readers = |allowed| Rule { allowed, action: String::new(), auditing: Auditing::Never };
    let document = for_readers(&[Allow::Viewer, Allow::Share]).guard(get(async move || Json(openapi)));
    let metrics = for_readers(&[Allow::Viewer]).guard(get(metrics::serve_metrics));
    let api = with_problem_fallbacks(api.route("/openapi.json", document));
    let routes = Router::new()
        .route("/metrics", metrics.layer(guards.clone()))
        .nest("/api/v1", api.layer(guards))
        .fallback_service(get(dashboard::serve_file));
    let routes = request_log::log_requests(with_common_layers(routes).with_state(app), &control.keys().token);
    if prefix.is_empty() {
        return routes;
    }
    // A proxy may strip the prefix or pass it on. The dashboard's links are relative, so they need the trailing slash.
    let home = format!("{prefix}/");
    let outer = Router::new().without_v07_checks().nest_service(&home, routes.clone());
    outer.route(&prefix, get(async move || Redirect::permanent(&home))).fallback_service(routes)
}

/// Answers an unknown route or method with a [`Problem`].
fn with_problem_fallbacks(api: Router<AppState>) -> Router<AppState> {
    api.fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method")
        })
}

/// Adds what every route has: the health check, limits on bodies, security headers, and recovery from a panic.
fn with_common_layers(routes: Router<AppState>) -> Router<AppState> {
    let on_panic = |_| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "a bug in Shoal; see the server's log")
            .into_response()
    };
    routes
        .route("/healthz", get(async || Json(serde_json::json!({"status": "ok"}))))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(RequestBodyTimeoutLayer::new(BODY_STALL_TIMEOUT))
        .layer(SetResponseHeaderLayer::overriding(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .layer(SetResponseHeaderLayer::overriding(
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(CONTENT_SECURITY_POLICY),
        ))
        .layer(CatchPanicLayer::custom(on_panic))
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    #[test]
    fn the_committed_openapi_document_is_up_to_date() {
        let path = "../../frontend/openapi.json";
        let settings = shoal_control::Settings::default();
        let actual = super::routes::all(&settings).into_openapi().to_pretty_json().unwrap() + "\n";
        if env::var_os("UPDATE_OPENAPI").is_some() {
            fs::write(path, &actual).unwrap();
        }
        assert!(
            fs::read_to_string(path).unwrap() == actual,
            "run `UPDATE_OPENAPI=1 cargo test --workspace openapi`"
        );
    }
}
