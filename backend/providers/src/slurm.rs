//! Slurm, through `sbatch`, `squeue` and `scancel`.

use std::{process::Stdio, time::Duration};

use shoal_control::Exit;
use tokio::process::Command;

use crate::{
    cluster::{Engine, Sighting, State},
    config::Table,
    job::{Job, TOKEN},
};

/// With no widths, so that nothing is cut. Other people's names may hold anything, so the name comes last.
const FORMAT: &str = "--Format=JobID:|,State:|,exit_code:|,TimeLeft:|,Reason:|,Name:";

pub struct Slurm(pub Table);

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_remove(TOKEN).stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn output(command: &mut Command) -> Result<String, String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.output().await.map_err(|error| format!("cannot run {program}: {error}"))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(format!(
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ")
        )),
    }
}

impl Engine for Slurm {
    const NAME: &str = "Slurm";
    const POLL: Duration = Duration::from_secs(5);

    async fn submit(&self, job: &Job) -> Result<String, String> {
        let Table { partition, time, options, .. } = &self.0;
        let wishes = [
            Some(format!("--comment={}", job.description)),
            Some(format!("--cpus-per-task={}", job.cpus)),
            (job.gpus > 0).then(|| format!("--gres=gpu:{}", job.gpus)),
            job.memory.map(|memory| format!("--mem={}M", memory.as_u64().div_ceil(1 << 20))),
            partition.as_ref().map(|partition| format!("--partition={partition}")),
            time.as_ref().map(|time| format!("--time={time}")),
        ];
        let mut sbatch = command("sbatch");
        sbatch.env(TOKEN, &job.ticket).args([
            "--nodes=1",
            "--ntasks=1",
            "--output=/dev/null",
            "--export=ALL",
        ]);
        sbatch.args(wishes.into_iter().flatten()).args(options.iter().flatten());
        // Last, so that no option overrides them. A requeued job would find its ticket used.
        sbatch.args(["--parsable", "--no-requeue", "--job-name", &job.name, "--wrap", &job.shell_line()?]);
        Ok(output(&mut sbatch).await?.trim().split(';').next().unwrap_or_default().to_owned())
    }

    async fn list(&self) -> Result<Vec<Sighting>, String> {
        let listing =
            output(command("squeue").args(["--me", "--all", "--states=all", "--noheader", FORMAT])).await?;
        Ok(listing.lines().filter_map(sighting).collect())
    }

    async fn cancel(&self, id: &str) -> Result<(), String> {
        output(command("scancel").arg(id)).await.map(drop)
    }
}

fn sighting(line: &str) -> Option<Sighting> {
    let [id, state, status, left, reason, name] = line.splitn(6, '|').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let ended =
        |how: &str, taken| State::Ended(Exit { how: format!("Slurm job {id} {how} ({state})"), taken });
    let state = match state {
        "RUNNING" => State::Running { time_left: duration(left) },
        "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "SUSPENDED" | "STOPPED" | "RESIZING" => {
            State::Running { time_left: None }
        }
        "CANCELLED" => ended("was cancelled", true),
        "PREEMPTED" => ended("was preempted", true),
        "NODE_FAIL" | "BOOT_FAIL" => ended("lost its node", true),
        "TIMEOUT" => ended("reached its time limit", true),
        "DEADLINE" => ended("could not run before its deadline", false),
        "OUT_OF_MEMORY" => ended("ran out of memory; raise the provider's `memory`", false),
        "COMPLETED" => ended("ended", false),
        "FAILED" | "REVOKED" | "SPECIAL_EXIT" => ended(&failure(status, reason), false),
        _ => State::Queued(format!("Slurm job {id} is {state}: {reason}")),
    };
    Some(Sighting { name: name.to_owned(), id: id.to_owned(), state })
}

/// `status` is as `wait` gives it.
fn failure(status: &str, reason: &str) -> String {
    match status.parse::<u32>().map(|status| (status >> 8, status & 0x7f)) {
        Ok((126 | 127, 0)) => {
            "could not run its command on the node; check `program` or `command`".to_owned()
        }
        Ok((code, 0)) => format!("exited with {code}; `options = [\"--output=FILE\"]` keeps its log"),
        Ok((_, signal)) => format!("was ended by signal {signal}, for the reason {reason}"),
        Err(_) => format!("failed, for the reason {reason}"),
    }
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`. None for a word such as UNLIMITED.
fn duration(text: &str) -> Option<Duration> {
    let seconds = text
        .rsplit([':', '-'])
        .zip([1, 60, 3600, 86_400])
        .map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(fields: &str) -> State {
        sighting(&format!("7|{fields}|a|name")).unwrap().state
    }

    #[test]
    fn only_what_is_the_jobs_own_fault_counts_against_its_pool() {
        for (name, words, is_taken) in [
            ("PREEMPTED", "was preempted", true),
            ("NODE_FAIL", "lost its node", true),
            ("TIMEOUT", "time limit", true),
            ("OUT_OF_MEMORY", "raise the provider's `memory`", false),
            ("FAILED", "exited with 3", false),
        ] {
            let State::Ended(Exit { how, taken }) = state(&format!("{name}|768|0:00|None")) else {
                panic!("{name}")
            };
            assert!(how.contains(words) && how.contains(name) && taken == is_taken, "{how}");
        }
    }

    #[test]
    fn the_time_left_is_read_in_each_of_its_forms() {
        for (text, seconds) in
            [("0:07", Some(7)), ("1:02:03", Some(3723)), ("2-00:00:01", Some(172_801)), ("UNLIMITED", None)]
        {
            assert_eq!(
                state(&format!("RUNNING|0|{text}|None")),
                State::Running { time_left: seconds.map(Duration::from_secs) }
            );
        }
    }
}
