//! Tells the configured URLs when a run ends or stalls. This watches the runs from outside, so no run waits for it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, StatusCode, header, redirect};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::Sha256;
use shoal_protocol::{Event, Invalid, NoticeKind, Run, RunState, Time};
use shoal_store::{Paging, RunKey};
use shoal_wire::{dial::root_cause, tls};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::{Error, context::Context, registry::RunRegistry};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// These twelve retries span about 40 minutes.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(600))
    .with_max_times(12);
/// For each webhook, this many messages may be undelivered, and this many on their way at one time.
const MAX_UNDELIVERED: usize = 10_000;
const MAX_CONNECTIONS: usize = 4;
/// How long a shutdown waits for the messages that are on their way.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Occasion {
    Completed,
    Failed,
    Stopped,
    Stalled,
}

/// One `[[webhooks]]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    url: String,
    #[serde(default = "default_occasions")]
    on: Vec<Occasion>,
    /// The key of the signature. The default is derived from the server's token.
    secret: Option<String>,
}

fn default_occasions() -> Vec<Occasion> {
    vec![Occasion::Completed, Occasion::Failed, Occasion::Stalled]
}

impl WebhookSettings {
    /// `index` is the table's place in the configuration.
    pub(crate) fn checked_url(&self, index: usize) -> Result<Url, Invalid> {
        let invalid = |key, problem| Invalid::new(&format!("webhooks[{index}].{key}"), problem);
        if self.on.is_empty() {
            return Err(invalid("on", "must list one or more of completed, failed, stopped and stalled"));
        }
        if self.secret.as_ref().is_some_and(String::is_empty) {
            return Err(invalid("secret", "must not be empty"));
        }
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.ok_or_else(|| invalid("url", "must start with http:// or https://"))
    }
}

struct Webhook {
    url: Url,
    on: Vec<Occasion>,
    secret: String,
    client: Client,
    undelivered: Arc<Semaphore>,
    connections: Semaphore,
}

#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Network(String),
}

impl Webhook {
    /// Returns what the log calls this webhook. The rest of its URL may be a secret, as Slack's is.
    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    async fn deliver(&self, body: &str) {
        let may_pass = |error: &DeliveryError| match error {
            DeliveryError::Status(status) => {
                status.is_server_error() || [408, 429].contains(&status.as_u16())
            }
            DeliveryError::Network(_) => true,
        };
        let attempts = (|| self.send(body)).retry(BACKOFF).when(may_pass);
        let log = |error: &DeliveryError, delay| {
            tracing::warn!(
                "the webhook at {} has failed, and is tried again in {delay:?}: {error}",
                self.origin()
            );
        };
        if let Err(error) = attempts.notify(log).await {
            tracing::error!("a message to the webhook at {} is given up: {error}", self.origin());
        }
    }

    async fn send(&self, body: &str) -> Result<(), DeliveryError> {
        let _connection = self.connections.acquire().await;
        let mac = Hmac::<Sha256>::new_from_slice(self.secret.as_bytes()).expect("a key may have any length");
        let signature = format!("sha256={}", hex::encode(mac.chain_update(body).finalize().into_bytes()));
        let request = self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let response = request.header("shoal-signature", signature).body(body.to_owned()).send().await;
        let status =
            response.map_err(|error| DeliveryError::Network(root_cause(&error.without_url())))?.status();
        if status.is_success() { Ok(()) } else { Err(DeliveryError::Status(status)) }
    }
}

/// Returns a message's JSON.
fn message(occasion: Occasion, run: &Run) -> String {
    let Run { id, name, owner, state, step, .. } = run;
    // A run that has given up starting workers may still train, and then has a warning in place of a reason.
    let failed_launches = run.notices.iter().find(|notice| notice.kind == NoticeKind::LaunchesFailed);
    let reason = run.reason.as_ref().or(failed_launches.map(|notice| &notice.message));
    let title = name.as_ref().map_or(id.to_string(), |name| format!("{name} ({id})"));
    let verb = match occasion {
        Occasion::Completed => "has completed",
        Occasion::Failed => "has failed",
        Occasion::Stopped => "was stopped",
        Occasion::Stalled => "has stalled",
    };
    let cause = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    let text = format!("{owner}'s run {title} {verb} at step {step}{cause}").replace(char::is_control, " ");
    json!({
        "id": hex::encode(rand::random::<[u8; 12]>()),
        "time": Time::now(),
        "event": occasion,
        // Slack reads these three characters as its own markup, with which a name could notify a whole channel.
        "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"),
        "mrkdwn": false,
        "run": {"id": id, "name": name, "owner": owner, "state": state, "reason": reason, "step": step},
    })
    .to_string()
}

struct Notifier {
    context: Arc<Context>,
    registry: RunRegistry,
    webhooks: Vec<Arc<Webhook>>,
    /// The cursor of the last change of state that has been looked at.
    cursor: Option<u64>,
    stalled: HashSet<RunKey>,
}

/// The configured webhooks, of which there may be none.
#[derive(Clone)]
pub struct Webhooks(Option<Arc<Mutex<Notifier>>>);

impl Webhooks {
    /// Call this before a run is deleted, since the message about its end is made from what is stored.
    pub async fn report_ends(&self) -> Result<(), Error> {
        let Some(notifier) = &self.0 else { return Ok(()) };
        let mut notifier = notifier.lock().await;
        notifier.context.store.journal.catch_up().await;
        notifier.report_ends().await
    }
}

/// Call this before any run is resumed, so that one which fails to resume is reported too.
pub async fn start_webhooks(context: Arc<Context>, registry: RunRegistry) -> Result<Webhooks, Error> {
    let mut webhooks = Vec::new();
    for (index, settings) in context.settings.webhooks.iter().enumerate() {
        let url = settings.checked_url(index)?;
        let tls = tls::client_for(&url, None)
            .map_err(|error| Invalid::new(&format!("webhooks[{index}].url"), error))?;
        let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(ATTEMPT_TIMEOUT);
        webhooks.push(Arc::new(Webhook {
            url,
            on: settings.on.clone(),
            secret: settings.secret.clone().unwrap_or_else(|| context.keys.webhook_secret()),
            client: client
                .tls_backend_preconfigured(tls)
                .build()
                .expect("these settings need nothing from the system"),
            undelivered: Arc::new(Semaphore::new(MAX_UNDELIVERED)),
            connections: Semaphore::new(MAX_CONNECTIONS),
        }));
    }
    if webhooks.is_empty() {
        return Ok(Webhooks(None));
    }
    let cursor =
        context.store.history().state_changes(Paging::LATEST).await?.items.pop().map(|(cursor, _)| cursor);
    let notifier = Notifier { context: context.clone(), registry, webhooks, cursor, stalled: HashSet::new() };
    let notifier = Arc::new(Mutex::new(notifier));
    context.tasks.spawn(poll(notifier.clone(), context.closing.clone()));
    Ok(Webhooks(Some(notifier)))
}

async fn poll(notifier: Arc<Mutex<Notifier>>, closing: CancellationToken) {
    while !closing.is_cancelled() {
        closing.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await;
        let mut notifier = notifier.lock().await;
        notifier.report_stalls();
        if let Err(error) = notifier.report_ends().await {
            tracing::debug!("the runs' ends cannot be read for the webhooks yet: {error}");
        }
    }
}

impl Notifier {
    fn report_stalls(&mut self) {
        let stalled: Vec<_> = self.registry.unended().into_iter().filter(|run| run.is_stalled()).collect();
        for run in stalled.iter().filter(|run| !self.stalled.contains(&run.key())) {
            self.notify(Occasion::Stalled, &run.view());
        }
        self.stalled = stalled.iter().map(|run| run.key()).collect();
    }

    async fn report_ends(&mut self) -> Result<(), Error> {
        let store = self.context.store.clone();
        let paging = Paging { after: self.cursor, limit: 10_000, ..Paging::ALL };
        for (cursor, entry) in store.history().state_changes(paging).await?.items {
            if let Event::State(change) = entry.event
                && change.state.has_ended()
                && let Some((_, run)) = store.runs().find(&change.run_id).await?
            {
                let occasion = match change.state {
                    RunState::Completed => Occasion::Completed,
                    RunState::Failed => Occasion::Failed,
                    _ => Occasion::Stopped,
                };
                self.notify(
                    occasion,
                    &Run { state: change.state, reason: change.reason, step: change.step, ..run },
                );
            }
            self.cursor = Some(cursor);
        }
        Ok(())
    }

    fn notify(&self, occasion: Occasion, run: &Run) {
        let body = message(occasion, run);
        for webhook in self.webhooks.iter().filter(|webhook| webhook.on.contains(&occasion)) {
            let Ok(permit) = webhook.undelivered.clone().try_acquire_owned() else {
                tracing::error!(
                    "a message to the webhook at {} is dropped, as {MAX_UNDELIVERED} wait",
                    webhook.origin()
                );
                continue;
            };
            let (webhook, body, closing) = (webhook.clone(), body.clone(), self.context.closing.clone());
            self.context.tasks.spawn(async move {
                let _undelivered = permit;
                let overdue = async {
                    closing.cancelled().await;
                    tokio::time::sleep(SHUTDOWN_GRACE).await;
                };
                tokio::select! {
                    () = webhook.deliver(&body) => {}
                    () = overdue => tracing::error!("a message to the webhook at {} is lost with the shutdown", webhook.origin()),
                }
            });
        }
    }
}
