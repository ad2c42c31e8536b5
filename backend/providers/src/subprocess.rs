//! Runs a cluster's own command-line client, such as `sbatch` or `kubectl`.

use std::process::Stdio;

use tokio::{io::AsyncWriteExt, process::Command};

use crate::error::ClusterError;

/// Runs a command with this standard input, and returns its standard output.
pub async fn run_command(command: &mut Command, input: &str) -> Result<String, ClusterError> {
    let program = command.as_std().get_program().display().to_string();
    let run = async {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let mut stdin = child.stdin.take().expect("it is piped");
        // A command that refuses its arguments reads nothing, and its own message says more than a broken pipe.
        stdin.write_all(input.as_bytes()).await.ok();
        drop(stdin);
        child.wait_with_output().await
    };
    match run.await {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => {
            let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
            Err(ClusterError::ProgramFailed { program, message })
        }
        Err(error) => Err(ClusterError::CannotRun { program, cause: error.to_string() }),
    }
}
