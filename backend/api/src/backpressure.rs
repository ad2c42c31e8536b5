//! Middleware that refuses requests during a shutdown, and bounds the memory of responses that wait for slow clients.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode},
    middleware::Next,
    response::Response,
};
use shoal_control::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{problem::Problem, request_body::refuse, state::AppState};

/// The limit on the total size of large responses that are in memory because their clients have not read them yet.
pub const MAX_UNREAD_BYTES: usize = 128 << 20;
/// A response of up to this size is not counted, since the limit on connections bounds those.
const SMALL_RESPONSE_BYTES: u64 = 64 << 10;

pub async fn limit_requests(
    State(app): State<AppState>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // The token is taken before the check, so that a shutdown waits for every request that passes the check.
    let _in_flight = app.control.requests.token();
    if app.control.closing().is_cancelled() {
        return Err(refuse(request, Error::Closing));
    }
    let is_read_only = request.method() == Method::GET;
    let response =
        app.control.requests_overdue.run_until_cancelled(next.run(request)).await.ok_or(Error::Closing)?;
    if is_read_only { count_until_read(response, app.unread_byte_permits).await } else { Ok(response) }
}

/// A response body that releases its permits when its last byte has been written to the socket.
struct CountedBody {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

async fn count_until_read(
    response: Response,
    unread_byte_permits: Arc<Semaphore>,
) -> Result<Response, Problem> {
    let Some(size) = response.body().size_hint().exact().filter(|size| *size > SMALL_RESPONSE_BYTES) else {
        return Ok(response);
    };
    let permit = unread_byte_permits
        .try_acquire_many_owned(size.min(MAX_UNREAD_BYTES as u64) as u32)
        .map_err(|_| {
            let limit = MAX_UNREAD_BYTES >> 20;
            let detail = format!(
                "{limit} MiB of answers wait for slow clients, which is the limit; try again shortly"
            );
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })?;
    let (head, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.map_err(std::io::Error::other)?;
    Ok(Response::from_parts(head, Body::from(Bytes::from_owner(CountedBody { bytes, _permit: permit }))))
}
