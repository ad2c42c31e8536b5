//! Serves the dashboard's files. They hold no data, so they need no token.

use axum::{
    http::{StatusCode, Uri, header},
    response::IntoResponse,
};

use crate::problem::Problem;

pub async fn serve_file(uri: Uri) -> Result<impl IntoResponse, Problem> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    let body = shoal_dashboard::file(path)
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    // An asset's name includes a hash of its contents, so a browser may keep it for ever.
    let cache_control = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    let content_type = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
    Ok((
        [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, cache_control),
            (header::X_FRAME_OPTIONS, "DENY"),
        ],
        body,
    ))
}
