//! Follows a run until it ends, and shows its progress and its warnings.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use indicatif::HumanDuration;
use shoal_protocol::{Run, RunId};
use shoal_wire::dial::Endpoint;

use super::{
    progress_bar::{set_fraction, training_bar},
    report::status_line,
};
use crate::{
    client::{poll_run, printable},
    console::print_note,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The time between two lines of progress, where there is no terminal to draw a bar on.
const STATUS_LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Returns the run once it has ended.
pub async fn follow_run(endpoint: &Endpoint, id: &RunId) -> anyhow::Result<Run> {
    let bar = training_bar();
    let mut shown_warnings = HashSet::new();
    let mut last_printed = Instant::now();
    loop {
        let run = poll_run(endpoint, id, POLL_INTERVAL, |error| bar.set_message(error.to_string())).await?;
        for warning in run.warnings.iter().filter(|warning| shown_warnings.insert(warning.to_string())) {
            bar.suspend(|| print_note(format_args!("warning: {}", printable(warning))));
        }
        if run.state.has_ended() {
            return Ok(run);
        }
        let by_epochs = f64::from(run.epoch) / f64::from(run.spec.epochs);
        let is_first = bar.position() == 0;
        set_fraction(&bar, run.total_steps.map_or(by_epochs, |total| run.step.0 as f64 / total.0 as f64));
        if is_first {
            // The steps before a resumption took no time that the bar has seen, and would distort its estimate.
            bar.reset_eta();
        }
        bar.set_prefix(if run.spec.early_stopping.is_some() { "at most " } else { "" });
        bar.set_message(status_line(&run));
        if bar.is_hidden() && last_printed.elapsed() >= STATUS_LINE_INTERVAL {
            print_note(format_args!(
                "{}; ETA {}{}",
                status_line(&run),
                bar.prefix(),
                HumanDuration(bar.eta())
            ));
            last_printed = Instant::now();
        }
    }
}
