//! `shoal watch`, `shoal wait` and `shoal logs`, which can follow a run to its end.

use std::{collections::HashMap, time::Duration};

use anyhow::ensure;
use serde_json::json;
use shoal_protocol::{Run, RunId, RunState, Time, Worker, WorkerId};

use super::{
    Client, ServerArgs, poll_run, printable,
    runs::{RunArgs, figure, progress},
    steer::state_line,
    table::to_second,
};
use crate::console::{is_output_closed, print_note};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// A request that waits for a run's end is shorter than the timeout of a typical proxy.
const LONG_POLL: Duration = Duration::from_secs(30);

async fn poll(client: &Client, id: &RunId, wait: Duration) -> anyhow::Result<Run> {
    let mut is_reported = false;
    poll_run(&client.endpoint, id, wait, |error| {
        if !std::mem::replace(&mut is_reported, true) {
            print_note(format_args!("{error}; trying again"));
        }
    })
    .await
}

/// Prints a line each second in which the run has changed, until it ends.
pub async fn watch(RunArgs { run: id, server }: RunArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let mut run: Run = client.get(&format!("runs/{id}")).await?;
    let mut shown = String::new();
    loop {
        let reason = run.reason.as_ref().map(|reason| format!("  {}", printable(reason))).unwrap_or_default();
        let (state, workers) = (run.state.to_string(), run.world_size);
        let line = format!(
            "{state:9}  step {}  workers {workers}  loss {}{reason}",
            progress(&run),
            figure(run.loss)
        );
        if line != shown {
            client.print(&run, |_| format!("{}  {line}", to_second(Time::now())))?;
            shown = line;
        }
        ensure!(run.state != RunState::Failed, "the run {id} failed");
        if run.state.has_ended() || is_output_closed() {
            return Ok(());
        }
        run = poll(&client, &id, REFRESH_INTERVAL).await?;
    }
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The runs' ids
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<RunId>,
    #[command(flatten)]
    server: ServerArgs,
}

pub async fn wait(WaitArgs { runs: ids, server }: WaitArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    // A mistyped id is reported before any waiting.
    let mut runs: Vec<Run> = Vec::new();
    for id in ids {
        runs.push(client.get(&format!("runs/{id}")).await?);
    }
    let mut failed = Vec::new();
    for mut run in runs {
        while !run.state.has_ended() {
            run = poll(&client, &run.id, LONG_POLL).await?;
        }
        client.print(&run, state_line)?;
        if run.state == RunState::Failed {
            failed.push(run.id.to_string());
        }
    }
    ensure!(failed.is_empty(), "{} failed", failed.join(", "));
    Ok(())
}

#[derive(clap::Args)]
pub struct LogsArgs {
    #[command(flatten)]
    run: RunArgs,
    /// One worker's id [default: every worker, with its id before each line]
    worker: Option<u32>,
    /// Go on printing new lines until the run ends, or the worker does
    #[arg(short, long)]
    follow: bool,
}

/// Returns the lines of `now` that follow those of `before`. Both are the last lines of one log.
fn new_lines<'a>(before: &[String], now: &'a [String]) -> &'a [String] {
    let overlap = (0..=now.len()).rfind(|length| before.ends_with(&now[..*length]));
    &now[overlap.unwrap_or_default()..]
}

/// Prints the lines of a run's logs that it has not printed before.
struct LogPrinter {
    client: Client,
    run: RunId,
    only: Option<WorkerId>,
    /// Each worker's last lines, and whether it had ended when those were read.
    seen: HashMap<WorkerId, (Vec<String>, bool)>,
}

impl LogPrinter {
    /// Returns whether every worker had ended.
    async fn print_new_lines(&mut self) -> anyhow::Result<bool> {
        let route = format!("runs/{}/workers", self.run);
        let workers: Vec<Worker> = match self.only {
            Some(id) => vec![self.client.get(&format!("{route}/{id}")).await?],
            None => self.client.list(&route, &()).await?,
        };
        for worker in &workers {
            let (before, had_ended) = self.seen.entry(worker.id).or_default();
            if *had_ended {
                continue;
            }
            let now: Vec<String> = self.client.list(&format!("{route}/{}/logs", worker.id), &()).await?;
            let lines = new_lines(before, &now);
            if !before.is_empty() && lines.len() == now.len() {
                print_note(format_args!(
                    "warning: worker {} may have written more than the server keeps",
                    worker.id
                ));
            }
            if !lines.is_empty() {
                let prefix = if self.only.is_some() { String::new() } else { format!("[{}] ", worker.id) };
                let show = |line: &String| format!("{prefix}{}", printable(&line.replace('\t', "    ")));
                let answer = json!({"worker": worker.id, "items": lines, "next": null});
                self.client.print(&answer, |_| lines.iter().map(show).collect::<Vec<_>>().join("\n"))?;
            }
            // A process writes its last lines just after its run has seen it leave.
            *had_ended = worker.ended_at.is_some_and(|end| Time::now().since(end) > LONG_POLL);
            *before = now;
        }
        Ok(workers.iter().all(|worker| worker.state.has_ended()))
    }
}

pub async fn logs(LogsArgs { run: RunArgs { run, server }, worker, follow }: LogsArgs) -> anyhow::Result<()> {
    let mut printer =
        LogPrinter { client: Client::new(server)?, run, only: worker.map(WorkerId), seen: HashMap::new() };
    let mut have_workers_ended = printer.print_new_lines().await?;
    while follow && !is_output_closed() {
        let run = poll(&printer.client, &printer.run, REFRESH_INTERVAL).await?;
        let is_last = run.state.has_ended() || (worker.is_some() && have_workers_ended);
        have_workers_ended = printer.print_new_lines().await?;
        if is_last {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::new_lines;

    #[test]
    fn only_the_lines_after_the_longest_overlap_are_new() {
        let lines = |text: &str| text.chars().map(String::from).collect::<Vec<_>>();
        for (before, now, new) in [
            ("", "ab", "ab"),
            ("ab", "ab", ""),
            ("aa", "aaab", "ab"),
            ("abc", "cde", "de"),
            ("ab", "cd", "cd"),
        ] {
            assert_eq!(new_lines(&lines(before), &lines(now)), lines(new));
        }
    }
}
