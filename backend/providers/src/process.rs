//! Workers and parameter servers as child processes, linked to the server by sockets.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    pin::Pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use shoal_control::{Launch, Provider, Stop};
use shoal_protocol::Role;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    sync::oneshot,
    time::sleep,
};

/// How long a child that is no longer wanted has to exit, before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const LONGEST_LINE: u64 = 4096;

pub struct Processes {
    /// The `shoal` command.
    pub program: PathBuf,
    pub url: String,
    /// What the server listens on, and so what its parameter servers do.
    pub host: IpAddr,
    /// The server's certificate and key, if it has them.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub token: String,
    pub datasets: PathBuf,
}

impl Provider for Processes {
    fn run(&self, launch: Launch) -> Pin<Box<dyn Future<Output = String> + Send>> {
        let mut command = Command::new(&self.program);
        match launch.role {
            Role::Worker(worker) => {
                command
                    .args(["worker", "--launched-as", &worker.to_string(), "--shared-data"])
                    .arg(&self.datasets);
            }
            Role::Server(server) => {
                let address = SocketAddr::new(self.host, 0).to_string();
                command.args([
                    "param-server",
                    "--launched-as",
                    &server.to_string(),
                    "--beside-server",
                    "--listen",
                    &address,
                ]);
                if let Some((chain, key)) = &self.tls {
                    command.arg("--tls-cert").arg(chain).arg("--tls-key").arg(key);
                }
            }
        }
        command.args(["--join", &self.url, "--run", launch.run.id().as_str()]);
        if let Some((chain, _)) = &self.tls {
            command.arg("--ca").arg(chain);
        }
        // The child exits when its standard input closes, as it does if the server is killed. In a
        // group of its own it misses the terminal's Ctrl-C, and is woken if it is orphaned while stopped.
        command.env("SHOAL_TOKEN", &self.token).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        Box::pin(async move {
            supervise(command, launch)
                .await
                .unwrap_or_else(|error| format!("its process could not be run: {error}"))
        })
    }
}

async fn supervise(mut command: Command, Launch { run, role, stop, .. }: Launch) -> io::Result<String> {
    let mut child = command.spawn()?;
    // Taken, because waiting for the child would close it.
    let _lifeline = child.stdin.take();
    let (stderr, mut last_line) = (child.stderr.take().expect("it is piped"), String::new());
    let reading = read_lines(stderr, |line| {
        last_line.clone_from(&line);
        if let Role::Worker(worker) = role {
            run.log(worker, line);
        }
    });
    let (status, ()) = tokio::join!(wait_or_kill(&mut child, stop), reading);
    Ok(describe(status?, &last_line))
}

async fn wait_or_kill(child: &mut Child, stop: oneshot::Receiver<Stop>) -> io::Result<ExitStatus> {
    let overdue = async {
        if stop.await != Ok(Stop::Kill) {
            sleep(GRACE).await;
        }
    };
    tokio::select! {
        status = child.wait() => return status,
        () = overdue => child.start_kill()?,
    }
    child.wait().await
}

async fn read_lines(output: impl AsyncRead + Unpin, mut take: impl FnMut(String)) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0) {
        take(String::from_utf8_lossy(&line).trim_end().to_owned());
        line.clear();
    }
}

fn describe(status: ExitStatus, last_line: &str) -> String {
    match status.signal() {
        Some(_) => format!("its process was ended by {status}"),
        None => format!("its process ended with {status}; its last line was {last_line:?}"),
    }
}
