//! A worker in a process of its own: joining, heartbeats, draining and reconnecting.

use std::{future::pending, io, ops::RangeInclusive, path::PathBuf, pin::pin, time::Duration};

use reqwest::Upgraded;
use shoal_protocol::{FromWorker, HeartbeatHello, RunId, ToWorker, Welcome, WorkerId};
use shoal_wire::{Buffer, Frame, Link, Pool, WorkerLink, bridge, channel};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{Cache, DataFiles, Ending, Error, Server, client::PATIENCE, hello, work};

/// How long a worker that was told to stop waits to be released.
const DRAIN: Duration = Duration::from_secs(30);
/// Between two attempts to rejoin: a quarter of the time away, within this range.
const RETRY: RangeInclusive<Duration> = Duration::from_millis(200)..=Duration::from_secs(3);

pub enum Data {
    /// The server's own folder of data sets.
    Shared(PathBuf),
    Fetched(Cache),
}

pub struct Remote {
    pub server: Server,
    pub run: RunId,
    /// Set when a provider started it. The provider then replaces it, so it does not reconnect.
    pub worker: Option<WorkerId>,
    pub data: Data,
    pub reconnect_for: Duration,
    /// Makes it leave the group at the next step boundary.
    pub drain: CancellationToken,
}

impl Remote {
    /// Works until it is no longer wanted, and says why that is.
    pub async fn run(&self) -> Result<String, Error> {
        let overdue = async {
            self.drain.cancelled().await;
            sleep(DRAIN).await;
        };
        tokio::select! {
            outcome = self.work_and_rejoin() => outcome,
            () = overdue => Ok(format!("it was told to stop, and was not released within {DRAIN:?}")),
        }
    }

    async fn work_and_rejoin(&self) -> Result<String, Error> {
        // When it last was at work. A first attempt that fails is not repeated.
        let mut lost_at: Option<Instant> = None;
        loop {
            let outcome = match self.drain.run_until_cancelled(self.join()).await {
                None => return Ok("it was told to stop".to_owned()),
                Some(Ok((welcome, socket))) => {
                    tracing::info!("joined run {} as worker {}", self.run, welcome.worker);
                    let outcome = self.session(welcome, socket).await;
                    lost_at = Some(lost_at.filter(|_| outcome.is_err()).unwrap_or_else(Instant::now));
                    outcome
                }
                Some(Err(error)) => Err(error),
            };
            let error = match outcome {
                Ok(Ending::Dismissed(reason)) | Err(Error::Refused { status: 410, detail: reason }) => {
                    return Ok(reason);
                }
                Ok(Ending::Disconnected) if self.drain.is_cancelled() => continue,
                Ok(Ending::Disconnected) => Error::Disconnected,
                // The group may be full (409) of this worker's former self, until that is evicted.
                Err(error @ (Error::Unreachable { .. } | Error::Refused { status: 409 | 500.., .. })) => {
                    error
                }
                Err(error) => return Err(error),
            };
            let Some(away) = lost_at.filter(|_| self.worker.is_none()).map(|at| at.elapsed()) else {
                return Err(error);
            };
            if away >= self.reconnect_for {
                return Err(Error::GaveUp(self.reconnect_for, error.into()));
            }
            if away < *RETRY.start() {
                tracing::warn!("{error}; trying to join again for up to {:?}", self.reconnect_for);
            }
            self.drain.run_until_cancelled(sleep((away / 4).clamp(*RETRY.start(), *RETRY.end()))).await;
        }
    }

    async fn join(&self) -> Result<(Welcome, Upgraded), Error> {
        let mut socket =
            self.server.upgrade(&self.run, "link", &hello(self.worker, Some(std::process::id()))).await?;
        let first = timeout(PATIENCE, Frame::<Welcome, Buffer>::read(&mut socket, &Pool::new(0))).await;
        let first =
            first.map_err(io::Error::from).flatten().map_err(|error| self.server.unreachable(&error))?;
        Ok((first.message, socket))
    }

    async fn session(&self, welcome: Welcome, socket: Upgraded) -> Result<Ending, Error> {
        let ((up, outgoing), (down, incoming)) = (channel(), channel());
        let pool = Pool::new(welcome.parameters);
        let (finished, to_server) = (CancellationToken::new(), up.clone());
        let working = async {
            let _finished = finished.drop_guard_ref();
            self.prepare_and_work(&welcome, Link { outlet: up, inlet: incoming }).await
        };
        // Dropping the bridge closes the worker's link, so the worker ends whenever this does.
        let carrying = async {
            let draining = async move {
                self.drain.cancelled().await;
                to_server.send(FromWorker::Drain.into());
                pending().await
            };
            let mut bridged = pin!(bridge(socket, Link { outlet: down, inlet: outgoing }, &pool));
            tokio::select! {
                biased;
                _ = &mut bridged => return,
                () = finished.cancelled() => {}
                () = self.beat(&welcome) => return,
                () = draining => return,
            }
            // Every sender is gone now, so this sends what is left and closes.
            bridged.await.ok();
        };
        tokio::join!(working, carrying).0
    }

    async fn prepare_and_work(&self, welcome: &Welcome, link: WorkerLink) -> Result<Ending, Error> {
        let files = match &self.data {
            Data::Shared(folder) => DataFiles::in_folder(folder, welcome),
            Data::Fetched(cache) => tokio::select! {
                files = cache.fetch(&self.server, welcome, &link.outlet) => {
                    files.inspect_err(|error| link.outlet.send(FromWorker::Failed(error.to_string()).into()))?
                }
                frame = link.inlet.receive_async() => return Ok(match frame {
                    Some(Frame { message: ToWorker::Goodbye { reason }, .. }) => Ending::Dismissed(reason),
                    _ => Ending::Disconnected,
                }),
            },
        };
        work(welcome.clone(), files, link).await
    }

    /// Returns when the server has echoed no heartbeat for the eviction time.
    async fn beat(&self, welcome: &Welcome) {
        let query = HeartbeatHello { worker: welcome.worker, incarnation: welcome.incarnation };
        let mut socket = None;
        // Failed beats are counted, not timed, so that a worker that was frozen first reads what it missed.
        let mut silent_for = Duration::ZERO;
        while silent_for < welcome.eviction {
            let echo = async {
                let mut open = match socket.take() {
                    Some(open) => open,
                    None => self.server.upgrade(&self.run, "heartbeat", &query).await.ok()?,
                };
                open.write_u8(0).await.and(open.flush().await).ok()?;
                open.read_u8().await.ok().map(|_| open)
            };
            let patience = welcome.eviction / 2;
            (socket, silent_for) = match timeout(patience, echo).await {
                Ok(Some(open)) => (Some(open), Duration::ZERO),
                Ok(None) => (None, silent_for + welcome.heartbeat),
                Err(_) => (None, silent_for + patience + welcome.heartbeat),
            };
            sleep(welcome.heartbeat).await;
        }
    }
}
