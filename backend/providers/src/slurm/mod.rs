//! The cluster backend for Slurm, which runs `sbatch`, `squeue` and `scancel`.

mod options;

use std::time::Duration;

use shoal_control::JobExit;
use shoal_protocol::Invalid;
use tokio::process::Command;

use crate::{
    backend::{ClusterBackend, JobState, JobStatus},
    config::ProviderConfig,
    error::ClusterError,
    job_spec::{JobSpec, TOKEN_VARIABLE},
    subprocess::run_command,
};

/// The columns have no widths, so that nothing is truncated. The name comes last, because the names of other jobs may
/// contain the separator.
const SQUEUE_FORMAT: &str = "--Format=JobID:|,State:|,exit_code:|,TimeLeft:|,Reason:|,Name:";

pub struct Slurm {
    config: ProviderConfig,
    /// The cluster to use, or `None` for the one that this machine belongs to.
    cluster: Option<String>,
}

/// Whether an environment variable is hidden from Slurm's commands, and so from their jobs. A user's defaults for
/// `squeue` and `scancel` are filters, which would hide Shoal's jobs or keep them from being cancelled.
fn is_withheld(variable: &str) -> bool {
    variable.starts_with("SQUEUE_")
        || variable.starts_with("SCANCEL_")
        || [TOKEN_VARIABLE, "SBATCH_ARRAY_INX", "SBATCH_WAIT"].contains(&variable)
        || options::CLUSTER_VARIABLES.contains(&variable)
}

impl Slurm {
    pub fn new(config: &ProviderConfig) -> Result<Self, Invalid> {
        let cluster = options::check(config.options.as_deref().unwrap_or_default())?;
        Ok(Self { config: config.clone(), cluster })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_withheld)) {
            command.env_remove(name);
        }
        command.args(self.cluster.iter().map(|name| format!("--clusters={name}")));
        command
    }
}

impl ClusterBackend for Slurm {
    const NAME: &str = "Slurm";
    const POLL_INTERVAL: Duration = Duration::from_secs(5);

    async fn submit(&self, job: &JobSpec) -> Result<String, ClusterError> {
        let ProviderConfig { partition, time, options, .. } = &self.config;
        let job_options = [
            Some(format!("--comment={}", job.description)),
            Some(format!("--cpus-per-task={}", job.cpus)),
            (job.gpus > 0).then(|| format!("--gres=gpu:{}", job.gpus)),
            job.memory.map(|memory| format!("--mem={}M", memory.as_u64().div_ceil(1 << 20))),
            partition.as_ref().map(|partition| format!("--partition={partition}")),
            time.as_ref().map(|time| format!("--time={time}")),
        ];
        let mut sbatch = self.command("sbatch");
        sbatch.args(["--nodes=1", "--ntasks=1", "--output=/dev/null", "--export=ALL"]);
        sbatch.args(job_options.into_iter().flatten()).args(options.iter().flatten());
        // These come last, so that no option overrides them. A requeued job would find its ticket used.
        sbatch.args(["--parsable", "--no-requeue", "--job-name", &job.name]);
        // The script reaches the node whatever `--export` says, and only its owner and operators can read it.
        let ticket = shlex::try_quote(&job.ticket)?;
        let script = format!("#!/bin/sh\nexport {TOKEN_VARIABLE}={ticket}\n{}\n", job.shell_command()?);
        Ok(run_command(&mut sbatch, &script).await?.trim().split(';').next().unwrap_or_default().to_owned())
    }

    async fn list(&self) -> Result<Vec<JobStatus>, ClusterError> {
        let mut squeue = self.command("squeue");
        squeue.args(["--me", "--all", "--states=all", "--noheader", SQUEUE_FORMAT]);
        Ok(run_command(&mut squeue, "").await?.lines().filter_map(parse_squeue_line).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), ClusterError> {
        run_command(self.command("scancel").arg(id), "").await.map(drop)
    }
}

/// Parses one line in `SQUEUE_FORMAT`.
fn parse_squeue_line(line: &str) -> Option<JobStatus> {
    let [id, state, status, time_left, reason, name] =
        line.splitn(6, '|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let ended = |how: &str, was_preempted| {
        JobState::Ended(JobExit { reason: format!("Slurm job {id} {how} ({state})"), was_preempted })
    };
    let state = match state {
        "RUNNING" => JobState::Running { time_left: parse_duration(time_left) },
        "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "SUSPENDED" | "STOPPED" | "RESIZING" => {
            JobState::Running { time_left: None }
        }
        "CANCELLED" => ended("was cancelled", true),
        "PREEMPTED" => ended("was preempted", true),
        "NODE_FAIL" | "BOOT_FAIL" => ended("lost its node", true),
        "TIMEOUT" => ended("reached its time limit", true),
        "DEADLINE" => ended("could not run before its deadline", false),
        "OUT_OF_MEMORY" => ended("ran out of memory; raise the provider's `memory`", false),
        "COMPLETED" => ended("ended", false),
        "FAILED" | "REVOKED" | "SPECIAL_EXIT" => ended(&describe_failure(status, reason), false),
        _ => JobState::Queued(format!("Slurm job {id} is {state}: {reason}")),
    };
    Some(JobStatus { name: name.to_owned(), id: id.to_owned(), state })
}

/// Slurm prints `CODE:SIGNAL` from 23.02 on, and before that the one number that `wait` gives.
fn exit_code_and_signal(status: &str) -> Option<(u32, u32)> {
    match status.split_once(':') {
        Some((code, signal)) => code.parse().ok().zip(signal.parse().ok()),
        None => status.parse::<u32>().ok().map(|status| (status >> 8, status & 0x7f)),
    }
}

fn describe_failure(status: &str, reason: &str) -> String {
    match exit_code_and_signal(status) {
        Some((126 | 127, 0)) => {
            "could not run its command on the node; check `program` or `command`".to_owned()
        }
        // Slurm reports a failure before the script has begun as this signal.
        Some((0, 53)) => {
            "could not be launched; check that its node can write the folder of `--output`".to_owned()
        }
        Some((code, 0)) => format!("exited with {code}; `options = [\"--output=FILE\"]` keeps its log"),
        Some((_, signal)) => format!("was ended by signal {signal}, for the reason {reason}"),
        None => format!("failed, for the reason {reason}"),
    }
}

/// Parses `[[DAYS-]HOURS:]MINUTES:SECONDS`. Returns `None` for a word such as UNLIMITED.
fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = text
        .rsplit([':', '-'])
        .zip([1, 60, 3600, 86_400])
        .map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(fields: &str) -> JobState {
        parse_squeue_line(&format!("7|{fields}|a|name")).unwrap().state
    }

    #[test]
    fn only_a_failure_of_the_job_itself_counts_against_its_provider() {
        for (name, words, is_taken) in [
            ("PREEMPTED", "was preempted", true),
            ("NODE_FAIL", "lost its node", true),
            ("TIMEOUT", "time limit", true),
            ("OUT_OF_MEMORY", "raise the provider's `memory`", false),
            ("FAILED", "exited with 3", false),
        ] {
            let JobState::Ended(JobExit { reason, was_preempted }) = state(&format!("{name}|768|0:00|None"))
            else {
                panic!("{name}")
            };
            assert!(reason.contains(words) && reason.contains(name) && was_preempted == is_taken, "{reason}");
        }
    }

    #[test]
    fn the_time_left_is_read_in_each_of_its_forms() {
        for (text, seconds) in
            [("0:07", Some(7)), ("1:02:03", Some(3723)), ("2-00:00:01", Some(172_801)), ("UNLIMITED", None)]
        {
            assert_eq!(
                state(&format!("RUNNING|0|{text}|None")),
                JobState::Running { time_left: seconds.map(Duration::from_secs) }
            );
        }
    }
}
