//! The cluster backend for Spark. It talks to a driver process, `spark_driver.py`, which lasts as long as the server
//! and runs each job as one task.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use shoal_control::JobExit;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
    sync::{mpsc, oneshot},
};

use crate::{
    backend::{ClusterBackend, JobState, JobStatus},
    config::ProviderConfig,
    error::ClusterError,
    job_spec::{JobSpec, TOKEN_VARIABLE},
};

/// One line for the driver, and the channel for the line that it answers with.
struct DriverRequest {
    body: Value,
    reply: oneshot::Sender<Result<String, ClusterError>>,
}

pub struct Spark {
    has_gpus: bool,
    requests: mpsc::UnboundedSender<DriverRequest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum DriverJobState {
    Queued,
    Running,
    Cancelled,
    Ended,
}

/// One job in the driver's listing, which sends it as an array of these fields.
#[derive(Deserialize)]
struct DriverJob {
    name: String,
    state: DriverJobState,
    /// Why the job waits, or how it has ended.
    detail: String,
}

impl Spark {
    pub fn new(config: &ProviderConfig, tag: &str) -> Self {
        let cpus = config.cpus.unwrap_or(1).to_string();
        let mut conf = BTreeMap::new();
        let mut set = |key: &str, value: &str| conf.insert(format!("spark.{key}"), value.to_owned());
        set("app.name", tag);
        set("master", config.master.as_deref().unwrap_or_default());
        set("task.cpus", &cpus);
        // A second attempt would find its ticket used.
        set("task.maxFailures", "1");
        set("speculation", "false");
        // Without dynamic allocation, the driver would hold all of the cluster's resources even while it has no work.
        set("dynamicAllocation.enabled", "true");
        set("dynamicAllocation.shuffleTracking.enabled", "true");
        // Spark grants memory and GPUs to executors, so each job gets one of its own.
        set("executor.cores", &cpus);
        // By default a task that starts within 100 ms of its stage is not shown until the next heartbeat,
        // and its ticket does not work before it is shown.
        set("ui.liveUpdate.period", "0");
        set("ui.showConsoleProgress", "false");
        if let Some(memory) = config.memory {
            set("executor.memory", &format!("{}m", memory.as_u64().div_ceil(1 << 20)));
        }
        if let Some(gpus) = config.gpus {
            set("executor.resource.gpu.amount", &gpus.to_string());
            set("task.resource.gpu.amount", &gpus.to_string());
        }
        conf.extend(config.conf.clone().unwrap_or_default());
        let (requests, receiver) = mpsc::unbounded_channel();
        tokio::spawn(serve_requests(
            config.python.clone().unwrap_or_else(|| "python3".into()),
            json!(conf),
            receiver,
        ));
        Self { has_gpus: config.gpus.is_some(), requests }
    }

    async fn call_driver<T: DeserializeOwned>(&self, request: Value) -> Result<T, ClusterError> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(DriverRequest { body: request, reply }).ok();
        let line = answer.await.map_err(|_| ClusterError::SparkShutDown)??;
        serde_json::from_str(&line).map_err(|_| ClusterError::SparkAnswer(line.clone()))
    }
}

/// Starts the driver when it is first needed, and passes requests to it one at a time. This task owns the pipes, so
/// that the answer to a request which timed out cannot be taken for that of the next.
async fn serve_requests(python: PathBuf, conf: Value, mut receiver: mpsc::UnboundedReceiver<DriverRequest>) {
    let mut driver: Option<(ChildStdin, Lines<BufReader<ChildStdout>>)> = None;
    while let Some(DriverRequest { body: request, reply }) = receiver.recv().await {
        let exchange = async {
            let (input, output) = match &mut driver {
                Some(driver) => driver,
                // There are no jobs while there is no driver.
                None if request.get("submit").is_none() => return Ok("[]".to_owned()),
                None => {
                    let mut command = Command::new(&python);
                    command
                        .args(["-c", include_str!("spark_driver.py")])
                        .env_remove(TOKEN_VARIABLE)
                        .process_group(0);
                    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                    let (mut input, output) =
                        child.stdin.take().zip(child.stdout.take()).expect("they are piped");
                    input.write_all(format!("{conf}\n").as_bytes()).await?;
                    driver.insert((input, BufReader::new(output).lines()))
                }
            };
            input.write_all(format!("{request}\n").as_bytes()).await?;
            output.next_line().await?.ok_or_else(|| std::io::Error::other("it exited; see the server's log"))
        };
        let answer = exchange
            .await
            .map_err(|error| ClusterError::SparkDriver { python: python.clone(), cause: error.to_string() });
        if answer.is_err() {
            driver = None;
        }
        reply.send(answer).ok();
    }
}

impl ClusterBackend for Spark {
    const NAME: &str = "Spark";
    const POLL_INTERVAL: Duration = Duration::from_millis(500);

    async fn submit(&self, job: &JobSpec) -> Result<String, ClusterError> {
        if job.gpus > 0 && !self.has_gpus {
            return Err(ClusterError::SparkWithoutGpus);
        }
        let JobSpec { name, description, command, ticket, .. } = job;
        let environment: BTreeMap<_, _> =
            job.environment.iter().cloned().chain([(TOKEN_VARIABLE, ticket.clone())]).collect();
        let job =
            json!({"name": name, "description": description, "command": command, "environment": environment});
        self.call_driver::<Value>(json!({"submit": job})).await.map(|_| name.clone())
    }

    async fn list(&self) -> Result<Vec<JobStatus>, ClusterError> {
        let to_status = |DriverJob { name, state, detail }| {
            let state = match state {
                DriverJobState::Queued => JobState::Queued(detail),
                DriverJobState::Running => JobState::Running { time_left: None },
                DriverJobState::Cancelled => JobState::Ended(JobExit { reason: detail, was_preempted: true }),
                DriverJobState::Ended => JobState::Ended(detail.into()),
            };
            JobStatus { id: name.clone(), name, state }
        };
        Ok(self.call_driver::<Vec<_>>(json!({"list": true})).await?.into_iter().map(to_status).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), ClusterError> {
        self.call_driver::<Value>(json!({"cancel": id})).await.map(drop)
    }
}
