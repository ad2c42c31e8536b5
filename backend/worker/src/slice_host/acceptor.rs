//! The routes of a hosted parameter server's own port, on which workers open their links to it.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use parking_lot::Mutex;
use shoal_buffers::BufferPool;
use shoal_protocol::{RunId, ServerId, SliceHello};
use shoal_wire::{
    Link, WorkerLink,
    accept::{PendingUpgrade, refusal},
    forward,
};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

use super::server_thread::{Input, input_sender};

/// The run that the server is part of at present.
#[derive(Clone)]
pub struct JoinedRun {
    pub run: RunId,
    pub ticket: String,
    pub server: ServerId,
    pub inbox: flume::Sender<Input>,
    pub pool: BufferPool,
}

#[derive(Clone)]
pub struct WorkerAcceptor {
    token: Arc<str>,
    joined: Arc<Mutex<Option<JoinedRun>>>,
}

impl WorkerAcceptor {
    /// A worker must present `token`, which this process joins with, or else the ticket of the run that it has joined.
    pub fn new(token: &str) -> Self {
        Self { token: token.into(), joined: Arc::default() }
    }

    pub fn router(&self) -> Router {
        let api = Router::new()
            .route("/runs/{id}/slice", get(open_link))
            .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such route"))
            .layer(middleware::from_fn_with_state(self.clone(), authorize));
        Router::new()
            .route("/healthz", get(async || Json(serde_json::json!({"status": "ok"}))))
            .nest("/api/v1", api)
            .with_state(self.clone())
    }

    pub(super) fn set_run(&self, run: Option<JoinedRun>) {
        *self.joined.lock() = run;
    }

    fn is_authorized(&self, headers: &HeaderMap) -> bool {
        let authorization = headers.get(header::AUTHORIZATION).map(|value| value.as_bytes());
        let Some(presented) = authorization.and_then(|value| value.strip_prefix(b"Bearer ")) else {
            return false;
        };
        let matches = |secret: &str| bool::from(presented.ct_eq(secret.as_bytes()));
        matches(&self.token) || self.joined.lock().as_ref().is_some_and(|joined| matches(&joined.ticket))
    }

    /// Returns `None` if this is not that server of that run, or if the worker has connected before.
    async fn connect(
        &self,
        run: &RunId,
        SliceHello { server, worker }: SliceHello,
    ) -> Option<(WorkerLink, BufferPool)> {
        let joined =
            self.joined.lock().clone().filter(|joined| joined.run == *run && joined.server == server)?;
        let (reply, receiver) = oneshot::channel();
        joined.inbox.send(Input::WorkerConnected(worker, reply)).ok()?;
        let receiver = receiver.await.ok()?;
        let on_frame = move |frame| Input::WorkerFrame(worker, frame);
        let sender = input_sender(joined.inbox, on_frame, move || Input::WorkerDisconnected(worker));
        Some((Link { sender, receiver }, joined.pool))
    }
}

async fn authorize(State(acceptor): State<WorkerAcceptor>, request: Request, next: Next) -> Response {
    if request.headers().contains_key(header::ORIGIN) {
        refusal(StatusCode::FORBIDDEN, "a parameter server takes no request from a web page")
    } else if acceptor.is_authorized(request.headers()) {
        next.run(request).await
    } else {
        refusal(
            StatusCode::UNAUTHORIZED,
            "the token is missing, or is not the ticket of this parameter server's run",
        )
    }
}

async fn open_link(
    State(acceptor): State<WorkerAcceptor>,
    Path(run): Path<RunId>,
    Query(hello): Query<SliceHello>,
    request: Request,
) -> Response {
    let upgrade = match PendingUpgrade::from_request(request) {
        Ok(upgrade) => upgrade,
        Err(error) => return refusal(StatusCode::UPGRADE_REQUIRED, error),
    };
    match acceptor.connect(&run, hello).await {
        Some((link, pool)) => upgrade.accept(async move |socket| forward(socket, link, &pool).await),
        None => refusal(
            StatusCode::CONFLICT,
            format!("this is not parameter server {} of the run {run}", hello.server),
        ),
    }
}
