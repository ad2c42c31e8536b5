//! The commands that ask a running server something, or tell it something, through its API.

pub mod backup;
pub mod follow;
pub mod runs;
pub mod steer;
mod table;
pub mod team;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use backon::{ConstantBuilder, Retryable};
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use shoal_protocol::{Run, RunId};
use shoal_wire::dial::{Endpoint, Error};
pub use table::printable;
use url::Url;

use crate::{console::print_result, environment::required_token};

/// How long a command that waits lets the server be unreachable, as it is while it restarts.
const MAX_OUTAGE: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The server's address. The token is in SHOAL_TOKEN
    #[arg(long, value_name = "URL", env = "SHOAL_URL", hide_env_values = true)]
    server: Option<String>,
    /// PEM certificates to trust for https://, in place of the system's
    #[arg(long, value_name = "FILE", env = "SHOAL_CA")]
    ca: Option<PathBuf>,
    /// Print the API's own answer
    #[arg(long)]
    json: bool,
}

pub fn server_url(text: Option<&str>) -> anyhow::Result<Url> {
    let text = text.context("give a running server's address as --server, or in SHOAL_URL")?;
    text.parse().map_err(|_| anyhow!("the server's address must be like http://10.0.0.5:7420"))
}

pub fn connect(url: Url, ca: Option<PathBuf>) -> anyhow::Result<Endpoint> {
    ensure!(["http", "https"].contains(&url.scheme()), "--server must start with http:// or https://");
    Ok(Endpoint::without_read_timeout(url, required_token()?, ca)?)
}

/// Reduces a refusal to the server's message.
pub fn plain_error(error: Error) -> anyhow::Error {
    match error {
        Error::Refused { detail, .. } => anyhow!(printable(&detail)),
        other => other.into(),
    }
}

/// Returns a run at its end, or as it is after `wait`. It outlasts a restart of the server, and reports that meanwhile.
pub async fn poll_run(
    endpoint: &Endpoint,
    id: &RunId,
    wait: Duration,
    mut on_outage: impl FnMut(&Error),
) -> anyhow::Result<Run> {
    let started = Instant::now();
    let request =
        || endpoint.send(endpoint.get(&format!("runs/{id}")).query(&[("wait", wait.as_secs_f64())]));
    let response = request
        .retry(ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times())
        .when(|error| {
            matches!(error, Error::Unreachable { .. } | Error::Refused { status: 502..=504, .. })
                && started.elapsed() < wait + MAX_OUTAGE
        })
        .notify(|error, _| on_outage(error))
        .await;
    Ok(response.map_err(plain_error)?.json().await?)
}

#[derive(Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    next: Option<u64>,
}

struct Client {
    endpoint: Endpoint,
    prints_json: bool,
}

impl Client {
    fn new(ServerArgs { server, ca, json }: ServerArgs) -> anyhow::Result<Self> {
        Ok(Self { endpoint: connect(server_url(server.as_deref())?, ca)?, prints_json: json })
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.endpoint.request(method, route)
    }

    async fn ask<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        Ok(self.endpoint.send(request).await.map_err(plain_error)?.json().await?)
    }

    async fn get<T: DeserializeOwned>(&self, route: &str) -> anyhow::Result<T> {
        self.ask(self.endpoint.get(route)).await
    }

    /// Returns the items of every page.
    async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &impl Serialize,
    ) -> anyhow::Result<Vec<T>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page: Page<T> =
                self.ask(self.endpoint.get(route).query(filter).query(&[("after", after)])).await?;
            all.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Prints `answer` on one line if JSON was asked for, and otherwise the text for a person.
    fn print<T: Serialize>(&self, answer: &T, describe: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = if self.prints_json { serde_json::to_string(answer)? } else { describe(answer) };
        print_result(|out| writeln!(out, "{text}"))
    }

    fn print_list<T: Serialize>(&self, items: &[T], describe: impl FnOnce() -> String) -> anyhow::Result<()> {
        self.print(&json!({"items": items, "next": null}), |_| describe())
    }
}
