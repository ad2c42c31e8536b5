//! The server's HTTP face: REST, WebSockets, workers' links, and the dashboard.

mod auth;
mod dashboard;
mod extract;
mod form;
mod list;
mod problem;
mod routes;
mod thinning;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::DefaultBodyLimit,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::IntoResponse,
    routing::get,
};
use problem::Problem;
use shoal_control::Control;
use shoal_param_server::Door;
use tower_http::{
    catch_panic::CatchPanicLayer, set_header::SetResponseHeaderLayer, timeout::RequestBodyTimeoutLayer,
};

type Shared = axum::extract::State<Arc<Control>>;

/// For every body but an upload's.
const LARGEST_BODY: usize = 1 << 20;
/// A request whose body stalls for this long is dropped.
const BODY_STALL: Duration = Duration::from_secs(60);

pub fn router(control: Arc<Control>, token: &str) -> Router {
    let (api, description) = routes::all(&control.settings).split_for_parts();
    let api = api.route("/openapi.json", get(async move || Json(description)));
    guarded(api, Router::new().fallback_service(get(dashboard::file)), token).with_state(control)
}

/// What a parameter server in a process of its own serves.
pub fn param_server_router(door: Door, token: &str) -> Router {
    guarded(Router::new().route("/runs/{id}/slice", get(routes::links::slice)), Router::new(), token)
        .with_state(door)
}

/// Puts `api` behind the token, beside what is `public`.
fn guarded<State: Clone + Send + Sync + 'static>(
    api: Router<State>,
    public: Router<State>,
    token: &str,
) -> Router<State> {
    let api = api
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the route has no such method")
        })
        .layer(middleware::from_fn_with_state(Arc::<str>::from(token), auth::guard));
    let bug = |_| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "a bug in Shoal; see the server's log")
            .into_response()
    };
    public
        .route("/healthz", get(async || Json(serde_json::json!({"status": "ok"}))))
        .nest("/api/v1", api)
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(RequestBodyTimeoutLayer::new(BODY_STALL))
        .layer(SetResponseHeaderLayer::overriding(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .layer(CatchPanicLayer::custom(bug))
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    #[test]
    fn the_committed_openapi_document_is_true() {
        let (path, settings) = ("../../frontend/openapi.json", shoal_control::Settings::default());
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
