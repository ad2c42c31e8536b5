//! Events over WebSockets. A subscriber is a cursor into the stored log, so it holds one page at most
//! and no run ever waits for it.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code, rejection::WebSocketUpgradeRejection},
    },
    response::Response,
};
use futures_util::{SinkExt, StreamExt, stream::SplitSink};
use serde::{Deserialize, Serialize};
use shoal_control::Control;
use shoal_protocol::{Invalid, LogEntry, RunId};
use shoal_store::{Paging, RunKey};
use tokio::time::{sleep, timeout};
use utoipa::IntoParams;

use super::history::event_types;
use crate::{
    Problem, Shared, auth,
    extract::{Path, Query, seconds},
    thinning::Thinning,
};

const PAGE: u32 = 1000;
/// How long the closing handshake may take.
const CLOSING: Duration = Duration::from_secs(5);

type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

/// Why a stream ends early. The subscriber can reconnect with `after`.
enum Break {
    Gone,
    Deleted,
    Store(shoal_store::Error),
}

impl From<shoal_store::Error> for Break {
    fn from(error: shoal_store::Error) -> Self {
        Self::Store(error)
    }
}

struct Subscriber {
    control: Arc<Control>,
    sink: SplitSink<WebSocket, Message>,
}

impl Subscriber {
    async fn send(
        &mut self,
        events: impl IntoIterator<Item = impl Serialize, IntoIter: Send>,
    ) -> Result<(), Break> {
        let patience = self.control.settings.timeouts.subscriber;
        let texts: Vec<String> =
            events.into_iter().filter_map(|event| serde_json::to_string(&event).ok()).collect();
        for text in texts {
            timeout(patience, self.sink.feed(Message::text(text)))
                .await
                .or(Err(Break::Gone))?
                .or(Err(Break::Gone))?;
        }
        timeout(patience, self.sink.flush()).await.or(Err(Break::Gone))?.or(Err(Break::Gone))
    }
}

enum Feed {
    Run { run: RunKey, types: Vec<&'static str>, every: Duration },
    States,
}

fn accept(control: Arc<Control>, upgrade: Upgrade, feed: Feed, after: u64) -> Result<Response, Problem> {
    let upgrade = upgrade
        .map_err(|refusal| Problem::new(refusal.status(), format!("this is a WebSocket: {refusal}")))?;
    let upgrade = upgrade.protocols([auth::PROTOCOL]).read_buffer_size(1024).max_message_size(1 << 16);
    Ok(upgrade.on_upgrade(async move |socket| {
        let (sink, mut incoming) = socket.split();
        let mut subscriber = Subscriber { control: control.clone(), sink };
        // Reading answers pings, and notices a client that has left an idle stream.
        let mut listening = std::pin::pin!(async { while let Some(Ok(_)) = incoming.next().await {} });
        let feeding = async {
            match feed {
                Feed::Run { run, types, every } => {
                    follow_run(&mut subscriber, run, &types, after, every).await
                }
                Feed::States => follow_states(&mut subscriber, after).await,
            }
        };
        let (code, reason) = tokio::select! {
            () = &mut listening => return,
            () = control.closing.cancelled() => (close_code::AWAY, "the server is shutting down"),
            outcome = feeding => match outcome {
                Ok(()) => (close_code::NORMAL, "the run has ended"),
                Err(Break::Gone) => return,
                Err(Break::Deleted) => (close_code::AWAY, "the run was deleted"),
                Err(Break::Store(error)) => {
                    tracing::warn!("a stream ended: {error}");
                    (close_code::ERROR, "the log cannot be read")
                }
            },
        };
        let goodbye = subscriber.sink.send(Message::Close(Some(CloseFrame { code, reason: reason.into() })));
        // A client that is still reading what came before must not have the socket reset under it.
        let patience = control.settings.timeouts.subscriber.max(CLOSING);
        timeout(patience, async { tokio::join!(goodbye, listening) }).await.ok();
    }))
}

fn page_after(cursor: u64) -> Paging {
    Paging { after: Some(cursor), limit: PAGE, newest_first: false }
}

async fn follow_run(
    to: &mut Subscriber,
    run: RunKey,
    types: &[&str],
    mut after: u64,
    every: Duration,
) -> Result<(), Break> {
    let (store, mut thinning) = (to.control.store.clone(), Thinning::new(every));
    loop {
        // In this order, so that neither a write nor the run's end can fall between two looks.
        let (written, ended) = (store.journal.next_write(), store.has_ended(run).await? != Some(false));
        let page = store.log(run, types, page_after(after)).await?;
        if ended && store.has_ended(run).await?.is_none() {
            // Parts of this page may have been deleted already.
            return Err(Break::Deleted);
        }
        after = page.items.last().map_or(after, |entry| entry.seq.0);
        let thinned: Vec<LogEntry> = page.items.into_iter().flat_map(|entry| thinning.take(entry)).collect();
        to.send(thinned).await?;
        match page.next {
            Some(_) => {}
            None if ended => return to.send(thinning.flush()).await,
            None => tokio::select! {
                () = written => to.send(thinning.flush_if_stale()).await?,
                () = sleep(every), if thinning.holds_a_step() => to.send(thinning.flush()).await?,
            },
        }
    }
}

#[derive(Serialize)]
struct WithCursor {
    cursor: u64,
    #[serde(flatten)]
    entry: LogEntry,
}

async fn follow_states(to: &mut Subscriber, mut after: u64) -> Result<(), Break> {
    let store = to.control.store.clone();
    loop {
        let written = store.journal.next_write();
        let page = store.state_changes(page_after(after)).await?;
        after = page.items.last().map_or(after, |(cursor, _)| *cursor);
        to.send(page.items.into_iter().map(|(cursor, entry)| WithCursor { cursor, entry })).await?;
        if page.next.is_none() {
            written.await;
        }
    }
}

/// None for `latest`.
fn cursor(after: Option<&str>) -> Result<Option<u64>, Invalid> {
    let number = after.filter(|after| *after != "latest").map(str::parse).transpose();
    number.map_err(|_| Invalid::new("after", "must be a whole number, or `latest`"))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunStreamQuery {
    /// The last `seq` seen: 0 for the whole log, and `latest` by default.
    after: Option<String>,
    /// Event types, with commas between them. All by default.
    types: Option<String>,
    /// Merge the steps of up to this many seconds into one event.
    every: Option<f64>,
}

/// Follow a run's log on a WebSocket
///
/// Each text message is one event, in order, with no gap or repeat. It closes with 1000 after the last.
#[utoipa::path(get, path = "/runs/{id}/stream", params(RunStreamQuery), responses((status = 101, body = LogEntry)))]
pub async fn of_run(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<RunStreamQuery>,
    upgrade: Upgrade,
) -> Result<Response, Problem> {
    let (types, every) = (event_types(query.types.as_deref())?, seconds("every", query.every)?);
    let run = control.history(&id).await?;
    let after = match cursor(query.after.as_deref())? {
        Some(after) => after,
        None => control.store.last_seq(run).await?.0,
    };
    accept(control, upgrade, Feed::Run { run, types, every }, after)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StateStreamQuery {
    /// The last `cursor` seen: 0 for all, and `latest` by default.
    after: Option<String>,
}

/// Follow every run's `state` events on a WebSocket
///
/// Each also has a `cursor`, which counts across runs.
#[utoipa::path(get, path = "/stream", params(StateStreamQuery), responses((status = 101, body = LogEntry)))]
pub async fn of_states(
    State(control): Shared,
    Query(query): Query<StateStreamQuery>,
    upgrade: Upgrade,
) -> Result<Response, Problem> {
    let after = match cursor(query.after.as_deref())? {
        Some(after) => after,
        None => {
            control.store.state_changes(Paging::LATEST).await?.items.first().map_or(0, |(cursor, _)| *cursor)
        }
    };
    accept(control, upgrade, Feed::States, after)
}
