//! A process's membership of a run, which is the same for workers and parameter servers.
//!
//! `Session::run` joins the run, and joins it again after the connection is lost. For each connection it calls the
//! `Participant`, which does its work inside `Session::supervise`. That sends the heartbeats, and asks to leave when
//! the process is told to drain.

use std::{fmt, future::pending, ops::RangeInclusive, pin::pin, time::Duration};

use backon::{ConstantBuilder, Retryable};
use reqwest::Method;
use serde::{Serialize, de::DeserializeOwned};
use shoal_hardware::Usage;
use shoal_protocol::{Admission, Goodbye, HeartbeatHello, LAUNCH_TICKET_PREFIX, RunId};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    BoxFuture, Heartbeat,
    dial::{Endpoint, Error, Socket},
    traffic::Traffic,
};

/// How long a process that was told to stop waits to be released.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a cluster's job waits for the server to learn from the cluster that it has started.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(600);
/// The wait between two attempts to rejoin is a quarter of the time since the loss, within this range.
const RETRY_DELAY: RangeInclusive<Duration> = Duration::from_millis(200)..=Duration::from_secs(3);
/// The status of a refusal that may pass, as when the run is full or has not seen the job start.
const CONFLICT: u16 = 409;
/// The status of a refusal because the run has ended.
const GONE: u16 = 410;

/// How one connection to the run ended.
#[derive(Debug, PartialEq, Eq)]
pub enum LinkEnd {
    /// The run said that the process is no longer wanted.
    Dismissed(Goodbye),
    Disconnected,
}

/// Why a process has left its run, when nothing went wrong.
#[derive(Debug, PartialEq, Eq)]
pub enum ExitReason {
    Dismissed(Goodbye),
    /// It was told to drain while it had no connection.
    Stopped,
    DrainTimedOut,
}

impl fmt::Display for ExitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dismissed(goodbye) => f.write_str(&goodbye.reason),
            Self::Stopped => f.write_str("it was told to stop"),
            Self::DrainTimedOut => {
                write!(f, "it was told to stop, and was not released within {DRAIN_TIMEOUT:?}")
            }
        }
    }
}

/// The part of a session that differs between a worker and a parameter server.
pub trait Participant {
    /// The query of the request to join.
    type Hello: Serialize;
    /// The run's first message on a new link.
    type Welcome: DeserializeOwned;
    type Error: From<Error>;
    /// The route under `/api/v1/runs/{id}/` that opens a link.
    const LINK_ROUTE: &str;

    fn hello(&self, session: &Session) -> Self::Hello;

    /// Works for the run over one connection, until that ends.
    fn serve<'a>(
        &'a self,
        session: &'a Session,
        welcome: Self::Welcome,
        socket: Socket,
    ) -> BoxFuture<'a, Result<LinkEnd, Self::Error>>;

    /// Returns the network error behind `error`, after which the session rejoins. Any other error is given back, and
    /// ends the session.
    fn into_network_error(error: Self::Error) -> Result<Error, Self::Error>;
}

pub struct Session {
    pub server: Endpoint,
    pub run: RunId,
    /// The id that a provider started this process under. Such a process does not rejoin, since the provider replaces
    /// it.
    pub launched_as: Option<u32>,
    pub reconnect_for: Duration,
    /// Cancelling this makes the process ask to leave at the next step boundary.
    pub drain: CancellationToken,
}

/// The settings of a connection's heartbeats, which have a socket of their own.
pub struct Heartbeats {
    /// The route under `/api/v1/runs/{id}/` that echoes them.
    pub route: &'static str,
    pub hello: HeartbeatHello,
    pub interval: Duration,
    /// The silence after which the server counts as gone.
    pub eviction: Duration,
    /// This watches the connection's other sockets, whose bytes also prove that the server is alive.
    pub traffic: Traffic,
    /// This measures the machine's load, for a sender that reports it.
    pub measure: Option<fn() -> Option<Usage>>,
}

/// Decides whether, and when, a process that has lost the server tries to join again.
pub struct Rejoining {
    reconnect_for: Duration,
    /// This stays `None` until a first connection has ended, since a first attempt that fails is not repeated.
    lost_at: Option<Instant>,
}

impl Rejoining {
    pub fn new(reconnect_for: Duration) -> Self {
        Self { reconnect_for, lost_at: None }
    }

    pub fn record_loss(&mut self) {
        self.lost_at = Some(Instant::now());
    }

    /// Sleeps until the next attempt is due, or returns an error if there should be none.
    pub async fn wait(&self, error: Error) -> Result<(), Error> {
        // The run may still count this process's previous connection, and be full until that is evicted.
        let is_permanent =
            matches!(error, Error::Refused { status, .. } if status < 500 && status != CONFLICT);
        let Some(lost_at) = self.lost_at.filter(|_| !is_permanent) else { return Err(error) };
        let since_loss = lost_at.elapsed();
        if since_loss >= self.reconnect_for {
            return Err(Error::GaveUp(self.reconnect_for, error.into()));
        }
        if since_loss < *RETRY_DELAY.start() {
            match self.reconnect_for {
                Duration::MAX => tracing::warn!("{error}; trying to join again"),
                limit => tracing::warn!("{error}; trying to join again for up to {limit:?}"),
            }
        }
        sleep((since_loss / 4).clamp(*RETRY_DELAY.start(), *RETRY_DELAY.end())).await;
        Ok(())
    }
}

impl Session {
    /// If the token is a launch's one-time ticket, exchanges it for this process's id and the run's ticket.
    pub async fn redeem_launch_ticket(&mut self) -> Result<(), Error> {
        if !self.server.token.starts_with(LAUNCH_TICKET_PREFIX) {
            return Ok(());
        }
        let server = &self.server;
        let path = self.path("admission");
        let started = Instant::now();
        let response = (|| server.send(server.request(Method::POST, &path)))
            .retry(ConstantBuilder::new().with_delay(*RETRY_DELAY.start()).without_max_times())
            .when(|error| {
                matches!(error, Error::Refused { status: CONFLICT, .. })
                    && started.elapsed() < ADMISSION_TIMEOUT
            })
            .await?;
        let Admission { id, ticket } = response.json().await.map_err(|error| server.unreachable(&error))?;
        self.launched_as = Some(id);
        self.server.token = ticket;
        Ok(())
    }

    /// Takes part in the run until this process is no longer wanted.
    pub async fn run<P: Participant>(&self, participant: &P) -> Result<ExitReason, P::Error> {
        let drain_timeout = async {
            self.drain.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            outcome = self.join_repeatedly(participant) => outcome,
            () = drain_timeout => Ok(ExitReason::DrainTimedOut),
        }
    }

    async fn join_repeatedly<P: Participant>(&self, participant: &P) -> Result<ExitReason, P::Error> {
        let hello = participant.hello(self);
        let path = self.path(P::LINK_ROUTE);
        let mut rejoining = Rejoining::new(self.reconnect_for);
        loop {
            let joining = self.server.join(&path, &hello);
            let error = match self.drain.run_until_cancelled(joining).await {
                None => return Ok(ExitReason::Stopped),
                Some(Err(error)) => error,
                Some(Ok((welcome, socket))) => {
                    let outcome = participant.serve(self, welcome, socket).await;
                    // A connection that failed, as in a download, does not restart the time allowed for rejoining.
                    if outcome.is_ok() || rejoining.lost_at.is_none() {
                        rejoining.record_loss();
                    }
                    match outcome {
                        Ok(LinkEnd::Dismissed(goodbye)) => return Ok(ExitReason::Dismissed(goodbye)),
                        Ok(LinkEnd::Disconnected) if self.drain.is_cancelled() => {
                            return Ok(ExitReason::Stopped);
                        }
                        Ok(LinkEnd::Disconnected) => Error::Disconnected,
                        Err(error) => P::into_network_error(error)?,
                    }
                }
            };
            if let Error::Refused { status: GONE, detail } = error {
                return Ok(ExitReason::Dismissed(Goodbye { reason: detail, run_has_ended: true }));
            }
            if self.launched_as.is_some() {
                return Err(error.into());
            }
            self.drain.run_until_cancelled(rejoining.wait(error)).await.transpose()?;
        }
    }

    fn path(&self, route: &str) -> String {
        format!("runs/{}/{route}", self.run)
    }

    /// Awaits `work` while `forwarding` connects its link to the socket, and sends heartbeats meanwhile.
    ///
    /// If the server falls silent, `forwarding` is dropped, which must make `work` end. When `work` ends, it must
    /// leave `request_drain` as the link's only sender, so that the link then closes after its last frames.
    pub async fn supervise<T>(
        &self,
        work: impl Future<Output = T>,
        forwarding: impl Future,
        heartbeats: Heartbeats,
        request_drain: impl Fn(),
    ) -> T {
        let finished = CancellationToken::new();
        let working = async {
            let _cancels_when_finished = finished.drop_guard_ref();
            work.await
        };
        let connection = async {
            let draining = async move {
                self.drain.cancelled().await;
                request_drain();
                pending().await
            };
            let mut forwarding = pin!(forwarding);
            tokio::select! {
                biased;
                _ = &mut forwarding => return,
                () = finished.cancelled() => {}
                () = self.send_heartbeats(heartbeats) => return,
                () = draining => return,
            }
            // Every sender is gone now, so this sends what is left and closes.
            forwarding.await;
        };
        tokio::join!(working, connection).0
    }

    /// Returns when the server has neither echoed a heartbeat nor sent anything else for the eviction time.
    async fn send_heartbeats(&self, heartbeats: Heartbeats) {
        let Heartbeats { route, hello, interval, eviction, traffic, measure } = heartbeats;
        // A heartbeat takes the measurement that is done by then, and never waits for one.
        let mut measuring: Option<JoinHandle<Option<Usage>>> = None;
        let echo_timeout = eviction / 2;
        let mut socket = None;
        // Failed heartbeats are counted, not timed, so that a process that was frozen first reads what it missed.
        let mut silent_for = Duration::ZERO;
        loop {
            let has_received = traffic.take_received();
            let has_sent = traffic.take_sent();
            if has_received {
                // On a slow link, heartbeats wait behind the weights.
                silent_for = Duration::ZERO;
            } else if silent_for >= eviction {
                return;
            }
            let usage = match measuring.take_if(|task| task.is_finished()) {
                Some(task) => task.await.ok().flatten(),
                None => None,
            };
            measuring = measuring.or_else(|| measure.map(spawn_blocking));
            let heartbeat = Heartbeat { is_transferring: has_received || has_sent, usage };
            let echo = async {
                let mut open = match socket.take() {
                    Some(open) => open,
                    None => self.server.upgrade(&self.path(route), &hello).await.ok()?,
                };
                heartbeat.exchange(&mut open).await.ok().map(|()| open)
            };
            match timeout(echo_timeout, echo).await {
                Ok(Some(open)) => {
                    socket = Some(open);
                    silent_for = Duration::ZERO;
                }
                Ok(None) => silent_for += interval,
                Err(_) => silent_for += echo_timeout + interval,
            }
            sleep(interval).await;
        }
    }
}
