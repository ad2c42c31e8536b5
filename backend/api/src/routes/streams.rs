//! Routes that stream events over WebSockets. A subscriber is a cursor into the stored log, so it holds at most one
//! page, and no run ever waits for it.

use std::time::Duration;

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, Utf8Bytes, WebSocket, close_code, rejection::WebSocketUpgradeRejection},
    },
    http::StatusCode,
    response::Response,
};
use futures_util::{SinkExt, StreamExt, stream::SplitSink};
use serde::{Deserialize, Serialize};
use shoal_control::{Paging, RunKey};
use shoal_protocol::{Invalid, LogEntry, RunId};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use utoipa::IntoParams;

use super::history::event_types;
use crate::{
    auth::{self, Caller},
    extract::{Path, Query, seconds},
    page_cache::{Continuation, encode, page_after},
    problem::Problem,
    state::AppState,
    step_merger::StepMerger,
};

/// The least time that is allowed for the closing handshake.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

/// Why a stream ends early. The subscriber can reconnect with `after`.
enum StreamError {
    /// The client has left, or has read nothing for `timeouts.subscriber`.
    Disconnected,
    RunDeleted,
    History(shoal_control::Error),
}

impl From<shoal_control::Error> for StreamError {
    fn from(error: shoal_control::Error) -> Self {
        Self::History(error)
    }
}

/// The sending half of a client's WebSocket.
struct Subscriber {
    app: AppState,
    sink: SplitSink<WebSocket, Message>,
    last_sent: Instant,
}

impl Subscriber {
    async fn send_messages(&mut self, messages: Vec<Message>) -> Result<(), StreamError> {
        if messages.is_empty() {
            return Ok(());
        }
        self.last_sent = Instant::now();
        let send_timeout = self.app.control.settings().timeouts.subscriber;
        for message in messages {
            write_within(send_timeout, self.sink.feed(message)).await?;
        }
        write_within(send_timeout, self.sink.flush()).await
    }

    async fn send(&mut self, texts: impl IntoIterator<Item = Utf8Bytes>) -> Result<(), StreamError> {
        self.send_messages(texts.into_iter().map(Message::Text).collect()).await
    }

    /// Waits for `event`, and pings meanwhile if the stream has been idle.
    async fn wait_for<T>(&mut self, event: impl Future<Output = T>) -> Result<T, StreamError> {
        let mut event = std::pin::pin!(event);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.last_sent + self.app.control.settings().timeouts.ping) => {
                    self.send_messages(vec![Message::Ping(Default::default())]).await?;
                }
                outcome = &mut event => return Ok(outcome),
            }
        }
    }
}

/// Treats a write that fails or takes too long as a client that has left.
async fn write_within(
    limit: Duration,
    write: impl Future<Output = Result<(), axum::Error>>,
) -> Result<(), StreamError> {
    match timeout(limit, write).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(StreamError::Disconnected),
    }
}

/// The events that a client has asked for.
enum Subscription {
    /// One run's events of these types. Unless `every` is zero, the steps within that time are merged.
    Run { run: RunKey, types: Vec<&'static str>, every: Duration },
    /// The changes of state of every run.
    States,
}

/// Upgrades the request, and sends the events that follow the cursor `after` until either side ends the stream.
fn accept(
    app: AppState,
    upgrade: Upgrade,
    subscription: Subscription,
    after: u64,
    caller: Caller,
) -> Result<Response, Problem> {
    let upgrade = upgrade
        .map_err(|rejection| Problem::new(rejection.status(), format!("this is a WebSocket: {rejection}")))?;
    let upgrade = upgrade
        .protocols([auth::WEBSOCKET_PROTOCOL])
        .read_buffer_size(1024)
        .write_buffer_size(32 << 10)
        .max_message_size(1 << 16);
    let control = app.control.clone();
    let max_subscribers = control.settings().limits.subscribers;
    let too_many = |_| {
        Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{max_subscribers} streams are open, which is the limit (limits.subscribers)"),
        )
    };
    let permit = app.subscriber_permits.clone().try_acquire_owned().map_err(too_many)?;
    Ok(upgrade.on_upgrade(async move |socket| {
        let _permit = permit;
        let (sink, mut incoming) = socket.split();
        let mut subscriber = Subscriber { app, sink, last_sent: Instant::now() };
        // Reading answers pings, and notices a client that has left an idle stream.
        let mut reading = std::pin::pin!(async { while let Some(Ok(_)) = incoming.next().await {} });
        let sending = async {
            match subscription {
                Subscription::Run { run, types, every } => {
                    follow_run(&mut subscriber, run, &types, after, every).await
                }
                Subscription::States => follow_states(&mut subscriber, after).await,
            }
        };
        let (code, reason) = tokio::select! {
            biased;
            () = &mut reading => return,
            () = control.closing().cancelled() => (close_code::AWAY, "the server is shutting down"),
            reason = caller.ended() => (close_code::POLICY, reason),
            outcome = sending => match outcome {
                Ok(()) => (close_code::NORMAL, "the run has ended"),
                Err(StreamError::Disconnected) => return,
                Err(StreamError::RunDeleted) => (close_code::AWAY, "the run was deleted"),
                Err(StreamError::History(error)) => {
                    tracing::warn!("a stream ended: {error}");
                    (close_code::ERROR, "the log cannot be read")
                }
            },
        };
        let closing = subscriber.sink.send(Message::Close(Some(CloseFrame { code, reason: reason.into() })));
        // The socket stays open for a client that is still reading earlier messages, since closing it would reset it.
        let close_timeout = control.settings().timeouts.subscriber.max(CLOSE_TIMEOUT);
        timeout(close_timeout, async { tokio::join!(closing, reading) }).await.ok();
    }))
}

async fn follow_run(
    subscriber: &mut Subscriber,
    run: RunKey,
    types: &[&'static str],
    mut after: u64,
    every: Duration,
) -> Result<(), StreamError> {
    let history = subscriber.app.control.history.clone();
    let page_cache = subscriber.app.page_cache.clone();
    let mut merger = StepMerger::new(every);
    loop {
        // The wait is registered before the read, so that a write between the two is not missed.
        let next_write = history.next_write();
        let page = page_cache.read(&history, run, types, after).await?;
        if page.continuation == Continuation::Deletion {
            return Err(StreamError::RunDeleted);
        }
        after = page.items.last().map_or(after, |item| item.seq.0);
        let mut texts = Vec::new();
        for item in &page.items {
            if let Some(step) = item.step.as_deref()
                && !every.is_zero()
            {
                texts.extend(merger.push(step.clone()).as_ref().map(encode));
            } else {
                texts.extend(merger.flush().as_ref().map(encode));
                texts.push(item.text.clone());
            }
        }
        subscriber.send(texts).await?;
        let pending = match page.continuation {
            Continuation::NothingYet => {
                let idle = async {
                    tokio::select! {
                        () = next_write => merger.flush_if_stale(),
                        () = sleep(every), if merger.has_pending_step() => merger.flush(),
                    }
                };
                subscriber.wait_for(idle).await?
            }
            Continuation::End => return subscriber.send(merger.flush().as_ref().map(encode)).await,
            Continuation::More | Continuation::Deletion => None,
        };
        subscriber.send(pending.as_ref().map(encode)).await?;
    }
}

#[derive(Serialize)]
struct EntryWithCursor {
    cursor: u64,
    #[serde(flatten)]
    entry: LogEntry,
}

async fn follow_states(subscriber: &mut Subscriber, mut after: u64) -> Result<(), StreamError> {
    let history = subscriber.app.control.history.clone();
    loop {
        let next_write = history.next_write();
        let page = history.state_changes(page_after(after)).await?;
        after = page.items.last().map_or(after, |(cursor, _)| *cursor);
        subscriber
            .send(page.items.into_iter().map(|(cursor, entry)| encode(&EntryWithCursor { cursor, entry })))
            .await?;
        if page.next.is_none() {
            subscriber.wait_for(next_write).await?;
        }
    }
}

/// Parses the parameter `after`. Returns `None` for `latest`, which is the default.
fn parse_cursor(after: Option<&str>) -> Result<Option<u64>, Invalid> {
    match after {
        None | Some("latest") => Ok(None),
        Some(number) => {
            number.parse().map(Some).map_err(|_| Invalid::new("after", "must be a whole number, or `latest`"))
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunStreamQuery {
    /// The last `seq` that the client has seen. Give 0 for the whole log. The default is `latest`.
    after: Option<String>,
    /// The event types to include, separated by commas. All are included by default.
    types: Option<String>,
    /// Merge the steps of up to this many seconds into one event.
    every: Option<f64>,
}

/// Follow a run's log on a WebSocket
///
/// Each text message is one event. Events come in order, with no gap or repeat. The socket closes with code 1000 after
/// the run's last event.
#[utoipa::path(get, path = "/runs/{id}/stream", operation_id = "of_run", params(RunStreamQuery),
    responses((status = 101, body = LogEntry)))]
pub async fn run_stream(
    State(app): State<AppState>,
    Path(id): Path<RunId>,
    Query(query): Query<RunStreamQuery>,
    caller: Caller,
    upgrade: Upgrade,
) -> Result<Response, Problem> {
    let types = event_types(query.types.as_deref())?;
    let every = seconds("every", query.every)?;
    let run = app.control.history.open(&id).await?;
    let after = match parse_cursor(query.after.as_deref())? {
        Some(after) => after,
        None => app.control.history.last_seq(run).await?.0,
    };
    accept(app, upgrade, Subscription::Run { run, types, every }, after, caller)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StateStreamQuery {
    /// The last `cursor` that the client has seen. Give 0 for every event. The default is `latest`.
    after: Option<String>,
}

/// Follow every run's `state` events on a WebSocket
///
/// Each event also has a `cursor`, which counts across all runs.
#[utoipa::path(get, path = "/stream", operation_id = "of_states", params(StateStreamQuery),
    responses((status = 101, body = LogEntry)))]
pub async fn state_stream(
    State(app): State<AppState>,
    Query(query): Query<StateStreamQuery>,
    caller: Caller,
    upgrade: Upgrade,
) -> Result<Response, Problem> {
    let after = match parse_cursor(query.after.as_deref())? {
        Some(after) => after,
        None => {
            let latest = app.control.history.state_changes(Paging::LATEST).await?;
            latest.items.first().map_or(0, |(cursor, _)| *cursor)
        }
    };
    accept(app, upgrade, Subscription::States, after, caller)
}
