//! The cluster backend for Ray, which uses its Jobs REST API.

use std::{fs, path::PathBuf, time::Duration};

use reqwest::{Client, Method};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use shoal_control::JobExit;
use shoal_protocol::Invalid;
use shoal_wire::{dial::root_cause, tls};
use url::Url;

use crate::{
    backend::{ClusterBackend, JobState, JobStatus},
    config::ProviderConfig,
    error::ClusterError,
    job_spec::{JobSpec, TOKEN_VARIABLE},
};

/// The `error_type` of a job that has waited for resources longer than Ray allows, which is 15 minutes by default.
const START_TIMEOUT: &str = "JOB_SUPERVISOR_ACTOR_START_TIMEOUT";

pub struct Ray {
    address: String,
    /// The address without its user name and password, since everyone who may watch a run sees its errors.
    display_address: String,
    token_file: Option<PathBuf>,
    client: Client,
}

/// One job in Ray's listing.
#[derive(Deserialize)]
struct JobDetails {
    /// It is `None` for a driver that was not submitted as a job.
    submission_id: Option<String>,
    status: String,
    message: Option<String>,
    error_type: Option<String>,
}

impl Ray {
    pub fn new(config: &ProviderConfig) -> Result<Self, Invalid> {
        let address = config.address.as_deref().unwrap_or_default().trim_end_matches('/').to_owned();
        let tls = if address.starts_with("https") {
            tls::client(config.address_ca.as_deref()).map_err(|error| Invalid::new("address_ca", error))?
        } else if config.address_ca.is_some() {
            return Err(Invalid::new("address_ca", "needs an https:// address"));
        } else {
            tls::trusting_nobody()
        };
        let client = Client::builder().no_proxy().tls_backend_preconfigured(tls).build();
        let client = client.map_err(|error| Invalid::new("address", error))?;
        let url = Url::parse(&address).map_err(|error| Invalid::new("address", error))?;
        let display_address = url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        Ok(Self { address, display_address, token_file: config.token_file.clone(), client })
    }

    /// Sends a request to a path under `/api/jobs/`, and parses the response.
    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, ClusterError> {
        let mut request = self.client.request(method, format!("{}/api/jobs/{path}", self.address));
        if let Some(file) = &self.token_file {
            let token = fs::read_to_string(file)
                .map_err(|error| ClusterError::TokenFile { path: file.clone(), cause: error.to_string() })?;
            request = request.bearer_auth(token.trim());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let unreachable = |error: reqwest::Error| ClusterError::RayUnreachable {
            address: self.display_address.clone(),
            cause: root_cause(&error),
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let text = response.text().await.map_err(unreachable)?;
        if !status.is_success() {
            // The body of an error is a Python traceback, whose last line is the cause.
            let message = text.trim().lines().last().unwrap_or_default().to_owned();
            return Err(ClusterError::RayRefused { status, message });
        }
        serde_json::from_str(&text)
            .map_err(|_| ClusterError::NotRay { address: self.display_address.clone() })
    }
}

impl ClusterBackend for Ray {
    const NAME: &str = "Ray";
    const POLL_INTERVAL: Duration = Duration::from_secs(1);
    /// Ended jobs are deleted because each of them slows every listing. The delay is needed because Ray's monitor looks
    /// at a job for a few seconds after its end, and would record a missing one again, as failed.
    const DELETE_AFTER: Option<Duration> = Some(Duration::from_secs(10));

    async fn submit(&self, job: &JobSpec) -> Result<String, ClusterError> {
        // Ray logs the entry point, so the ticket goes in `env_vars`. It expands `${…}` in those, so all other
        // variables go in the entry point.
        let body = json!({
            "submission_id": job.name,
            "entrypoint": job.shell_command()?,
            "runtime_env": {"env_vars": {TOKEN_VARIABLE: job.ticket}},
            "metadata": {"description": job.description},
            "entrypoint_num_cpus": job.cpus,
            "entrypoint_num_gpus": job.gpus,
            "entrypoint_memory": job.memory.map(|memory| memory.as_u64()),
        });
        self.call(Method::POST, "", Some(body)).await.map(|IgnoredAny| job.name.clone())
    }

    async fn list(&self) -> Result<Vec<JobStatus>, ClusterError> {
        let to_status = |JobDetails { submission_id, status, message, error_type }| {
            let summary = summarize(&message.unwrap_or_default());
            let state = match status.as_str() {
                "PENDING" => JobState::Queued(format!("Ray: {summary}")),
                "RUNNING" => JobState::Running { time_left: None },
                "FAILED" if error_type.as_deref() == Some(START_TIMEOUT) => {
                    JobState::DroppedFromQueue(format!("Ray: {summary}"))
                }
                _ => JobState::Ended(JobExit {
                    reason: format!("its Ray job is {status}: {summary}"),
                    was_preempted: status == "STOPPED",
                }),
            };
            submission_id.map(|name| JobStatus { id: name.clone(), name, state })
        };
        Ok(self.call::<Vec<_>>(Method::GET, "", None).await?.into_iter().filter_map(to_status).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), ClusterError> {
        self.call(Method::POST, &format!("{id}/stop"), None).await.map(|IgnoredAny| ())
    }

    async fn delete(&self, id: &str) -> Result<(), ClusterError> {
        self.call(Method::DELETE, id, None).await.map(|IgnoredAny| ())
    }
}

/// Returns a message's first and last lines. For a failed job, the last one is the end of its log.
fn summarize(message: &str) -> String {
    let mut lines = message.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().into_iter().chain(lines.next_back()).collect::<Vec<_>>().join(" … ")
}
