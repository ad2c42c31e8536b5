//! Answers a request that asks to become a link.

use std::{fmt::Display, io};

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use shoal_buffers::BufferPool;
use shoal_protocol::{ParamServerWelcome, WorkerWelcome};

use crate::{
    BoxFuture, ParamServerLink, Traffic, UPGRADE, WorkerLink, forward, framing::write_message,
    shared_link::forward_as_host,
};

#[derive(Debug, thiserror::Error)]
#[error("the request must upgrade to {UPGRADE}")]
pub struct NotAnUpgrade;

/// A request for a link that has not been answered yet.
pub struct PendingUpgrade {
    upgrade: OnUpgrade,
    /// The link is closed when this resolves.
    cut_off: BoxFuture<'static, ()>,
}

pub(super) fn asks_for_link(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol == UPGRADE)
}

impl PendingUpgrade {
    pub fn from_request(mut request: Request) -> Result<Self, NotAnUpgrade> {
        if !asks_for_link(request.headers()) {
            return Err(NotAnUpgrade);
        }
        let upgrade = request.extensions_mut().remove::<OnUpgrade>().ok_or(NotAnUpgrade)?;
        Ok(Self { upgrade, cut_off: Box::pin(std::future::pending()) })
    }

    /// Makes the link close when `cut_off` resolves.
    pub fn until(self, cut_off: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { cut_off: Box::pin(cut_off), ..self }
    }

    /// Works like `accept`, for a worker's link to its run. The worker is sent `welcome` first.
    pub fn accept_worker(
        self,
        pid: Option<u32>,
        welcome: WorkerWelcome,
        link: WorkerLink,
        pool: BufferPool,
        traffic: Traffic,
    ) -> Response {
        self.accept(async move |socket| {
            let mut socket = traffic.observe(socket);
            let shares_memory = welcome.memory.is_some();
            let script = pid.filter(|_| welcome.spec.is_external());
            write_message(&mut socket, welcome).await?;
            if shares_memory {
                forward_as_host(socket, link, &pool, script).await
            } else {
                forward(socket, link, &pool).await
            }
        })
    }

    /// Works like `accept`, for a parameter server's link to its run. The server is sent `welcome` first.
    pub fn accept_param_server(
        self,
        welcome: ParamServerWelcome,
        link: ParamServerLink,
        pool: BufferPool,
        traffic: Traffic,
    ) -> Response {
        self.accept(async move |socket| {
            let mut socket = traffic.observe(socket);
            write_message(&mut socket, welcome).await?;
            forward(socket, link, &pool).await
        })
    }

    /// Returns the 101 response. Once that has been sent, the socket is passed to `serve_link` on a new task.
    pub fn accept<Serving>(
        self,
        serve_link: impl FnOnce(TokioIo<Upgraded>) -> Serving + Send + 'static,
    ) -> Response
    where
        Serving: Future<Output = io::Result<()>> + Send,
    {
        tokio::spawn(async move {
            let Ok(socket) = self.upgrade.await else { return };
            let outcome = tokio::select! {
                outcome = serve_link(TokioIo::new(socket)) => outcome,
                () = self.cut_off => Ok(()),
            };
            if let Err(error) = outcome
                && error.kind() == io::ErrorKind::InvalidData
            {
                tracing::warn!("a link was closed: {error}");
            }
        });
        let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, UPGRADE)];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    }
}

/// Returns an error response in the form of RFC 9457, which the REST API also uses and `dial` reads.
pub fn refusal(status: StatusCode, detail: impl Display) -> Response {
    let body = serde_json::json!({
        "type": "about:blank",
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "detail": detail.to_string(),
    });
    let extra_header = match status {
        StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
        StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "5")]),
        _ => None,
    };
    (status, extra_header, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string())
        .into_response()
}
