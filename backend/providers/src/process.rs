//! Runs workers and parameter servers as child processes, which connect to the server over sockets.

use std::{
    io,
    net::SocketAddr,
    os::unix::process::ExitStatusExt,
    pin::Pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use shoal_control::{JobExit, JobStop, Launch, Provider};
use shoal_protocol::Role;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    sync::oneshot,
    time::sleep,
};

use crate::{
    config::ProviderConfig,
    job_spec::{JobSpec, TOKEN_VARIABLE},
    server_info::ServerInfo,
};

/// How long a child that is no longer wanted has to exit, before it is killed.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// A longer line of a child's standard error is split.
const MAX_LINE_BYTES: u64 = 4096;

pub struct ProcessProvider {
    pub server: Arc<ServerInfo>,
    /// The table with the operator's command. Without it, the provider runs `shoal` itself.
    pub config: Option<ProviderConfig>,
}

impl Provider for ProcessProvider {
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = JobExit> + Send>> {
        let mut command = match &self.config {
            Some(config) => {
                let job = JobSpec::new("", config, &self.server, &launch);
                let mut command = Command::new(&job.command[0]);
                command.args(&job.command[1..]).envs(job.environment).env(TOKEN_VARIABLE, job.ticket);
                command
            }
            None => shoal_command(&self.server, &launch),
        };
        // In a process group of its own, the child does not get the terminal's Ctrl-C. The kernel also wakes it
        // if it is orphaned while stopped.
        command
            .process_group(0)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let failed = |error| format!("its process could not be run: {error}");
        Box::pin(async move { supervise(command, launch).await.unwrap_or_else(failed).into() })
    }

    fn starts_servers(&self) -> bool {
        self.config.is_none()
    }

    fn slots(&self) -> Option<u32> {
        self.config.as_ref()?.slots
    }

    fn has_command(&self) -> bool {
        self.config.is_some()
    }
}

/// Returns the `shoal worker` or `shoal param-server` command for a launch.
///
/// The process exits when its standard input closes, which happens if the server is killed.
fn shoal_command(server: &ServerInfo, launch: &Launch) -> Command {
    let mut command = Command::new(&server.program[0]);
    command.args(&server.program[1..]);
    match launch.role {
        Role::Worker(worker) => {
            command
                .args(["worker", "--launched-as", &worker.to_string(), "--shared-data"])
                .arg(&server.state_dir);
        }
        Role::Server(id) => {
            let address = SocketAddr::new(server.listen_ip, 0).to_string();
            command.args([
                "param-server",
                "--launched-as",
                &id.to_string(),
                "--beside-server",
                "--listen",
                &address,
            ]);
            if let Some(tls) = &server.tls {
                command.arg("--tls-cert").arg(&tls.certificate_chain).arg("--tls-key").arg(&tls.private_key);
            }
        }
    }
    command.args(["--join", &server.local_url, "--run", launch.run.id().as_str()]);
    if let Some(tls) = &server.tls {
        command.arg("--ca").arg(&tls.certificate_chain);
    }
    // A SHOAL_CA in the server's environment is meant for some other server.
    command.env(TOKEN_VARIABLE, &server.token).env_remove("SHOAL_CA");
    command
}

/// Runs the child until it exits, copies a worker's standard error to its log, and returns how the child ended.
async fn supervise(mut command: Command, Launch { run, role, stop, .. }: Launch) -> io::Result<String> {
    let mut child = command.spawn()?;
    tracing::debug!(run = %run.id(), %role, pid = child.id(), "started a process");
    // The child exits when this pipe closes, and `Child::wait` would close it.
    let _stdin = child.stdin.take();
    let stderr = child.stderr.take().expect("it is piped");
    let mut last_line = String::new();
    let reading = read_lines(stderr, |line| {
        last_line.clone_from(&line);
        if let Role::Worker(worker) = role {
            run.log_worker_output(worker, line);
        }
    });
    let (status, ()) = tokio::join!(wait_or_kill(&mut child, stop), reading);
    let status = status?;
    tracing::debug!(run = %run.id(), %role, "the process has ended with {status}");
    Ok(describe_exit(status, &last_line))
}

async fn wait_or_kill(child: &mut Child, stop: oneshot::Receiver<JobStop>) -> io::Result<ExitStatus> {
    let overdue = async {
        if stop.await != Ok(JobStop::Kill) {
            sleep(EXIT_GRACE).await;
        }
    };
    let group = child.id().and_then(|id| Pid::from_raw(id as i32));
    tokio::select! {
        _ = child.wait() => {}
        () = overdue => {}
    }
    // The whole group is killed, since an operator's command may have children that would outlive it.
    if let Some(group) = group {
        kill_process_group(group, Signal::KILL).ok();
    }
    child.wait().await
}

async fn read_lines(output: impl AsyncRead + Unpin, mut on_line: impl FnMut(String)) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0) {
        on_line(String::from_utf8_lossy(&line).trim_end().to_owned());
        line.clear();
    }
}

fn describe_exit(status: ExitStatus, last_line: &str) -> String {
    match status.signal() {
        Some(_) => format!("its process was ended by {status}"),
        None => format!("its process ended with {status}; its last line was {last_line:?}"),
    }
}
