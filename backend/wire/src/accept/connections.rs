//! Limits the number of a port's connections and the time that they may idle, so that they leave enough file
//! descriptors for the runs.
//!
//! A connection is *pending* until it has sent a request's headers. It then belongs to a worker or to a client. Only
//! clients count against `limits.connections`, so that they cannot keep a run's workers out.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{Request, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken};
use tower::ServiceExt;

use super::upgrade::{asks_for_link, refusal};
use crate::traffic::{ObservedSocket, SocketObserver};

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PENDING: usize = 1024;
/// How long a pending connection has to send its headers while others wait to be accepted.
const SATURATED_HEADER_TIMEOUT: Duration = Duration::from_secs(2);
/// The most bytes that are buffered in each direction, which is also the limit on a request's headers.
const BUFFER_BYTES: usize = 128 << 10;

pub struct ConnectionLimits {
    sockets: Arc<Semaphore>,
    pending: Arc<Semaphore>,
    clients: Arc<Semaphore>,
    max_clients: usize,
    header_timeout: Duration,
    /// Whether a limit currently keeps new connections from being accepted.
    is_saturated: watch::Sender<bool>,
}

/// The permits that are needed before a connection is accepted.
pub struct AcceptPermits {
    socket: OwnedSemaphorePermit,
    pending: OwnedSemaphorePermit,
}

/// The permits that a connection holds for as long as its socket is open.
struct HeldPermits {
    _socket: OwnedSemaphorePermit,
    pending: Option<OwnedSemaphorePermit>,
    client: Option<OwnedSemaphorePermit>,
}

/// Ties a connection's permits to its socket.
struct PermitGuard {
    _held: Arc<Mutex<HeldPermits>>,
}

impl SocketObserver for PermitGuard {}

impl ConnectionLimits {
    /// Sockets may use half of the files that the process may open. Clients may use a fifth, since each of them may
    /// also have a file open.
    pub fn new(max_clients: usize, header_timeout: Duration) -> Self {
        let max_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).clamp(16, 1 << 24) as usize;
        let max_clients = max_clients.min(max_files / 5);
        Self {
            sockets: Arc::new(Semaphore::new(max_files / 2)),
            pending: Arc::new(Semaphore::new(MAX_PENDING.min(max_files / 4))),
            clients: Arc::new(Semaphore::new(max_clients)),
            max_clients,
            header_timeout,
            is_saturated: watch::Sender::new(false),
        }
    }

    /// Waits until another connection may be accepted.
    pub(super) async fn reserve(&self) -> AcceptPermits {
        let acquire = async |permits: &Arc<Semaphore>| {
            self.is_saturated.send_if_modified(|is_saturated| {
                *is_saturated = permits.available_permits() == 0;
                *is_saturated
            });
            permits.clone().acquire_owned().await.expect("it is never closed")
        };
        let permits =
            AcceptPermits { socket: acquire(&self.sockets).await, pending: acquire(&self.pending).await };
        self.is_saturated.send_if_modified(std::mem::take);
        permits
    }

    /// Serves one connection until it closes. If it is still pending while others wait, it is closed early.
    pub(super) async fn serve(
        self: Arc<Self>,
        socket: TcpStream,
        permits: AcceptPermits,
        tls: Option<TlsAcceptor>,
        router: Router,
    ) {
        let held = Arc::new(Mutex::new(HeldPermits {
            _socket: permits.socket,
            pending: Some(permits.pending),
            client: None,
        }));
        let sent_request = CancellationToken::new();
        let handle_request = |request: Request<Incoming>| {
            sent_request.cancel();
            let is_admitted = self.admit(&mut held.lock(), &request);
            let refusal = if is_admitted { None } else { Some(self.too_many_clients()) };
            let router = router.clone();
            async move {
                match refusal {
                    Some(refusal) => Ok::<_, Infallible>(refusal),
                    None => router.oneshot(request).await,
                }
            }
        };
        let serving = async {
            let socket = match tls {
                Some(tls) => {
                    Either::Left(timeout(TLS_HANDSHAKE_TIMEOUT, tls.accept(socket)).await.ok()?.ok()?)
                }
                None => Either::Right(socket),
            };
            // The socket holds the permits, so they last after it is upgraded to a stream or a link.
            let socket = TokioIo::new(ObservedSocket::new(socket, PermitGuard { _held: held.clone() }));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(self.header_timeout).max_buf_size(BUFFER_BYTES);
            http.serve_connection(socket, service_fn(handle_request)).with_upgrades().await.ok()
        };
        let blocks_others = async {
            sleep(SATURATED_HEADER_TIMEOUT).await;
            self.is_saturated.subscribe().wait_for(|is_saturated| *is_saturated).await.ok();
        };
        tokio::select! {
            biased;
            _ = serving => {}
            Some(()) = sent_request.run_until_cancelled(blocks_others) => {}
        }
    }

    /// Counts a connection as a worker's or a client's, according to its request. Returns false if it is one client too
    /// many.
    fn admit(&self, held: &mut HeldPermits, request: &Request<Incoming>) -> bool {
        held.pending = None;
        let path = request.uri().path();
        let is_for_workers = asks_for_link(request.headers())
            || path.ends_with("/admission")
            || path.ends_with("/validation-file")
            || (path.contains("/datasets/") && path.ends_with("/file"));
        if is_for_workers {
            held.client = None;
        } else if held.client.is_none() {
            held.client = self.clients.clone().try_acquire_owned().ok();
        }
        is_for_workers || held.client.is_some()
    }

    fn too_many_clients(&self) -> Response {
        let detail = format!(
            "{} clients are connected, which is the limit (limits.connections, or a fifth of `ulimit -n`)",
            self.max_clients
        );
        ([(header::CONNECTION, "close")], refusal(StatusCode::SERVICE_UNAVAILABLE, detail)).into_response()
    }
}
