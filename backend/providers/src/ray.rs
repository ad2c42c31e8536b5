//! Ray, through its Jobs REST API.

use std::{fs, path::PathBuf, time::Duration};

use reqwest::{Client, Method};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use shoal_control::Exit;
use shoal_protocol::Invalid;
use shoal_wire::{dial::root_cause, tls};

use crate::{
    cluster::{Engine, Sighting, State},
    config::Table,
    job::{Job, TOKEN},
};

pub struct Ray {
    address: String,
    token_file: Option<PathBuf>,
    client: Client,
}

#[derive(Deserialize)]
struct Details {
    /// None for a driver that was not submitted as a job.
    submission_id: Option<String>,
    status: String,
    message: Option<String>,
}

impl Ray {
    pub fn new(table: &Table) -> Result<Self, Invalid> {
        let address = table.address.as_deref().unwrap_or_default().trim_end_matches('/').to_owned();
        let tls = match address.starts_with("https") {
            true => {
                tls::client(table.address_ca.as_deref()).map_err(|error| Invalid::new("address_ca", error))?
            }
            false if table.address_ca.is_some() => {
                return Err(Invalid::new("address_ca", "needs an https:// address"));
            }
            false => tls::trusting_nobody(),
        };
        let client = Client::builder().no_proxy().tls_backend_preconfigured(tls).build();
        let client = client.map_err(|error| Invalid::new("address", error))?;
        Ok(Self { address, token_file: table.token_file.clone(), client })
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, String> {
        let mut request = self.client.request(method, format!("{}/api/jobs/{path}", self.address));
        if let Some(file) = &self.token_file {
            let token = fs::read_to_string(file)
                .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
            request = request.bearer_auth(token.trim());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let lost =
            |error: reqwest::Error| format!("cannot reach Ray at {}: {}", self.address, root_cause(&error));
        let response = request.send().await.map_err(lost)?;
        let (status, text) = (response.status(), response.text().await.map_err(lost)?);
        if !status.is_success() {
            // A refusal is a Python traceback, which ends in the cause.
            return Err(format!(
                "Ray refused ({status}): {}",
                text.trim().lines().last().unwrap_or_default()
            ));
        }
        serde_json::from_str(&text)
            .map_err(|_| format!("{} does not answer as Ray's dashboard", self.address))
    }
}

impl Engine for Ray {
    const NAME: &str = "Ray";
    const POLL: Duration = Duration::from_secs(1);

    async fn submit(&self, job: &Job) -> Result<String, String> {
        // Ray expands `${…}` in `env_vars` and logs the entry point, so each holds only what is safe in it.
        let body = json!({
            "submission_id": job.name,
            "entrypoint": job.shell_line()?,
            "runtime_env": {"env_vars": {TOKEN: job.ticket}},
            "metadata": {"description": job.description},
            "entrypoint_num_cpus": job.cpus,
            "entrypoint_num_gpus": job.gpus,
            "entrypoint_memory": job.memory.map(|memory| memory.as_u64()),
        });
        self.call(Method::POST, "", Some(body)).await.map(|IgnoredAny| job.name.clone())
    }

    async fn list(&self) -> Result<Vec<Sighting>, String> {
        let sighting = |Details { submission_id, status, message }| {
            let said = gist(&message.unwrap_or_default());
            let state = match status.as_str() {
                "PENDING" => State::Queued(format!("Ray: {said}")),
                "RUNNING" => State::Running { time_left: None },
                _ => State::Ended(Exit {
                    how: format!("its Ray job is {status}: {said}"),
                    taken: status == "STOPPED",
                }),
            };
            submission_id.map(|name| Sighting { id: name.clone(), name, state })
        };
        Ok(self.call::<Vec<_>>(Method::GET, "", None).await?.into_iter().filter_map(sighting).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), String> {
        self.call(Method::POST, &format!("{id}/stop"), None).await.map(|IgnoredAny| ())
    }
}

/// A message's first line, and its last, which in a failed job's is the end of its log.
fn gist(message: &str) -> String {
    let mut lines = message.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().into_iter().chain(lines.next_back()).collect::<Vec<_>>().join(" … ")
}
