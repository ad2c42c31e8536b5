//! The route that sends a backup.

use axum::{body::Body, extract::State, response::IntoResponse};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::{download::attachment, problem::Problem, state::ControlState};

const BUFFER_BYTES: usize = 256 << 10;

/// Download a backup of the server's state, while its runs go on
///
/// It is a tar archive that is followed by its SHA-256. `shoal backup` checks that, and `shoal restore` unpacks it.
#[utoipa::path(post, path = "/backup", responses((status = 200, content_type = "application/x-tar")))]
pub async fn backup(State(control): ControlState) -> Result<impl IntoResponse, Problem> {
    let backup = control.backups.take().await?;
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let writer = SyncIoBridge::new(writer);
    tokio::task::spawn_blocking(move || {
        // The client can tell too, since the checksum is missing.
        if let Err(error) = backup.write(writer) {
            tracing::warn!("a backup was not sent whole: {error}");
        }
    });
    let body = Body::from_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES));
    Ok((attachment("shoal-backup.tar", "application/x-tar"), body))
}
