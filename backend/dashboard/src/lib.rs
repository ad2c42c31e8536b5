//! The dashboard's files, embedded in the binary.
//!
//! Start with `build.rs`, which has Vite build `frontend/`. This file embeds the result, and `shoal-api` serves it.
//! The crate depends on no other part of Shoal, so it can be built while the rest compiles.

use std::borrow::Cow;

#[derive(rust_embed::Embed)]
#[folder = "$OUT_DIR/dashboard"]
struct EmbeddedFiles;

/// Returns the contents of the dashboard's file at a relative path, such as `index.html`.
///
/// If `SHOAL_DASHBOARD_DIR` is set, a debug build reads from that folder instead, so that work on the dashboard
/// needs no new binary.
pub fn file(path: &str) -> Option<Cow<'static, [u8]>> {
    #[cfg(debug_assertions)]
    if let Some(folder) = std::env::var_os("SHOAL_DASHBOARD_DIR")
        && !path.contains("..")
    {
        return std::fs::read(std::path::Path::new(&folder).join(path)).ok().map(Cow::Owned);
    }
    EmbeddedFiles::get(path).map(|file| file.data)
}
