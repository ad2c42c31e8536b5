//! Serves the dashboard's files, which hold no data and so need no token.

use std::borrow::Cow;

use axum::{
    http::{StatusCode, Uri, header},
    response::IntoResponse,
};
use include_dir::{Dir, include_dir};

use crate::Problem;

static FILES: Dir = include_dir!("$OUT_DIR/dashboard");

fn contents(path: &str) -> Option<Cow<'static, [u8]>> {
    // So that work on the dashboard needs no new binary.
    #[cfg(debug_assertions)]
    if let Some(folder) = std::env::var_os("SHOAL_DASHBOARD_DIR").filter(|_| !path.contains("..")) {
        return std::fs::read(std::path::Path::new(&folder).join(path)).ok().map(Cow::Owned);
    }
    FILES.get_file(path).map(|file| file.contents().into())
}

pub async fn file(uri: Uri) -> Result<impl IntoResponse, Problem> {
    let path =
        Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty()).unwrap_or("index.html");
    let body = contents(path).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "there is no such page"))?;
    // An asset's name holds a hash of its contents.
    let cache = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    let kind = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
    Ok((
        [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, cache), (header::X_FRAME_OPTIONS, "DENY")],
        body,
    ))
}
