//! A worker's requests to its server. Workers only dial out, and always to the address they were given.

use std::{path::Path, time::Duration};

use reqwest::{Client, RequestBuilder, Response, Upgraded, header};
use serde::{Deserialize, Serialize};
use shoal_protocol::{DatasetId, RunId};
use shoal_wire::tls;
use url::Url;

use crate::Error;

/// For a connection, for an answer's head, and for each part of a download.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

pub struct Server {
    url: Url,
    token: String,
    client: Client,
}

#[derive(Deserialize)]
struct Problem {
    detail: String,
}

impl Server {
    /// Over HTTPS, trusts the certificates in the file `ca`, or else the system's.
    pub fn new(url: Url, token: String, ca: Option<&Path>) -> Result<Self, tls::Error> {
        let tls = if url.scheme() == "https" { tls::client(ca)? } else { tls::trusting_nobody() };
        let client = Client::builder().no_proxy().pool_max_idle_per_host(0).read_timeout(PATIENCE);
        let client = client
            .tls_backend_preconfigured(tls)
            .build()
            .expect("these settings need nothing from the system");
        Ok(Self { url, token, client })
    }

    pub(crate) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Error::Unreachable { address: self.base(), cause: root.to_string() }
    }

    /// Without the fragment, since the dashboard's link holds the token there.
    fn base(&self) -> String {
        self.url[..url::Position::AfterPath].trim_end_matches('/').to_owned()
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}/api/v1/{path}", self.base())).bearer_auth(&self.token)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let detail = response.json().await.map(|problem: Problem| problem.detail);
        let detail = detail.unwrap_or_else(|_| format!("{} does not answer as a Shoal server", self.base()));
        Err(Error::Refused { status: status.as_u16(), detail })
    }

    /// Opens the run's `link` or `heartbeat` route as a raw socket.
    pub(crate) async fn upgrade(
        &self,
        run: &RunId,
        route: &str,
        query: &impl Serialize,
    ) -> Result<Upgraded, Error> {
        let request = self.get(&format!("runs/{run}/{route}")).query(query);
        let request =
            request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, shoal_wire::UPGRADE);
        self.send(request).await?.upgrade().await.map_err(|error| self.unreachable(&error))
    }

    pub(crate) async fn download(&self, dataset: &DatasetId) -> Result<Response, Error> {
        self.send(self.get(&format!("datasets/{dataset}/file"))).await
    }
}
