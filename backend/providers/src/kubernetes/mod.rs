//! The cluster backend for Kubernetes, which runs `kubectl`. Each job is one pod.
//!
//! `kubectl` knows every way to authenticate, from a pod's service account to a cloud's plugin, and adds nothing to the
//! build. `pod.rs` writes a job's pod, and `status.rs` reads what has become of it.

mod pod;
mod status;

use std::time::Duration;

use pod::{OWNER_LABEL, PodTemplate};
use serde::Deserialize;
use shoal_control::JobExit;
use shoal_protocol::Invalid;
use status::Pod;
use tokio::process::Command;

use crate::{
    backend::{ClusterBackend, JobStatus},
    config::ProviderConfig,
    error::ClusterError,
    job_spec::{JobSpec, TOKEN_VARIABLE},
    subprocess::run_command,
};

/// kubectl has one exit status for all errors. These words show a full quota, or a cluster that is down or overloaded.
const TRANSIENT_ERRORS: [&str; 13] = [
    "exceeded quota",
    "was refused",
    "dial tcp",
    "Unable to connect",
    "(Conflict)",
    "(InternalError)",
    "(ServiceUnavailable)",
    "(Timeout)",
    "(TooManyRequests)",
    // kubectl describes the last four errors in these words when it fetches the schema, which it does before it creates a pod.
    "has prevented the request from succeeding",
    "currently unable to handle the request",
    "unable to return a response in the time allotted",
    "has received too many requests",
];

pub struct Kubernetes {
    template: PodTemplate,
    /// The flags that choose the namespace and the context.
    flags: Vec<String>,
    tag: String,
}

#[derive(Deserialize)]
struct PodList {
    items: Vec<Pod>,
}

impl Kubernetes {
    pub fn new(config: &ProviderConfig, tag: &str) -> Result<Self, Invalid> {
        let flags = [("namespace", &config.namespace), ("context", &config.context)]
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        Ok(Self { template: PodTemplate::new(config, tag)?, flags: flags.collect(), tag: tag.to_owned() })
    }

    async fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String, ClusterError> {
        let mut command = Command::new("kubectl");
        command.env_remove(TOKEN_VARIABLE).args(&self.flags).args(arguments);
        run_command(&mut command, input).await.map_err(|error| match error {
            ClusterError::ProgramFailed { program, message } => {
                ClusterError::ProgramFailed { program, message: without_log_lines(&message) }
            }
            other => other,
        })
    }
}

/// Leaves out the lines like `E0102 15:04:05.000000 1 memcache.go:265] …`, which repeat the cause with a time.
fn without_log_lines(message: &str) -> String {
    let is_logged = |line: &str| line.split_once("] ").is_some_and(|(head, _)| head.contains(".go:"));
    let lines: Vec<&str> = message.lines().filter(|line| !is_logged(line)).collect();
    if lines.is_empty() { message.to_owned() } else { lines.join("\n") }
}

impl ClusterBackend for Kubernetes {
    const NAME: &str = "Kubernetes";
    const POLL_INTERVAL: Duration = Duration::from_secs(2);
    /// A pod that has ended stays until it is deleted. The worker's row keeps how it ended.
    const DELETE_AFTER: Option<Duration> = Some(Duration::ZERO);

    fn is_transient(error: &ClusterError) -> bool {
        match error {
            ClusterError::ProgramFailed { message, .. } => {
                TRANSIENT_ERRORS.iter().any(|words| message.contains(words))
            }
            other => matches!(other, ClusterError::NoAnswer { .. }),
        }
    }

    /// A pod that is taken away is removed as soon as its worker has left, which may be between two polls.
    fn exit_of_missing_job() -> JobExit {
        JobExit { reason: "its pod was deleted or evicted".to_owned(), was_preempted: true }
    }

    async fn submit(&self, job: &JobSpec) -> Result<String, ClusterError> {
        let (name, pod) = self.template.pod(job);
        match self.kubectl(&["create", "--filename=-"], &pod.to_string()).await {
            // An earlier attempt has made the pod, and its answer was lost.
            Err(ClusterError::ProgramFailed { message, .. }) if message.contains("(AlreadyExists)") => {
                Ok(name)
            }
            outcome => outcome.map(|_| name),
        }
    }

    async fn list(&self) -> Result<Vec<JobStatus>, ClusterError> {
        let selector = format!("--selector={OWNER_LABEL}={}", self.tag);
        let listing = self.kubectl(&["get", "pods", &selector, "--output=json"], "").await?;
        let PodList { items } =
            serde_json::from_str(&listing).map_err(|error| ClusterError::PodList(error.to_string()))?;
        Ok(items.into_iter().map(Pod::into_job_status).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), ClusterError> {
        self.kubectl(&["delete", "pod", id, "--wait=false", "--ignore-not-found"], "").await.map(drop)
    }

    async fn delete(&self, id: &str) -> Result<(), ClusterError> {
        self.cancel(id).await
    }
}
