//! Merges a stream's steps, for a subscriber that wants fewer of them.

use std::time::Duration;

use shoal_protocol::{Event, LogEntry, StepReport, Time};

pub struct Thinning {
    every: Duration,
    /// The steps merged so far, and the time of the first of them.
    held: Option<(LogEntry, Time)>,
}

/// The later step, with the rows of both, their mean loss, the worse staleness, and their speed together.
fn merged(earlier: &StepReport, later: &StepReport) -> StepReport {
    let [a, b] = [earlier, later].map(|step| step.rows as f64);
    StepReport {
        rows: earlier.rows + later.rows,
        staleness: earlier.staleness.max(later.staleness),
        loss: (earlier.loss * a + later.loss * b) / (a + b),
        samples_per_second: (a + b) / (a / earlier.samples_per_second + b / later.samples_per_second),
        ..*later
    }
}

impl Thinning {
    pub fn new(every: Duration) -> Self {
        Self { every, held: None }
    }

    /// Gives what should be sent now. Any other event ends a merge, so that `seq` only rises.
    pub fn take(&mut self, mut entry: LogEntry) -> impl Iterator<Item = LogEntry> + use<> {
        let Event::Step(step) = &mut entry.event else { return self.flush().into_iter().chain(Some(entry)) };
        let mut first = entry.time;
        if let Some((LogEntry { event: Event::Step(earlier), .. }, since)) = self.held.take() {
            (*step, first) = (merged(&earlier, step), since);
        }
        let full = entry.time.since(first) >= self.every;
        self.held = Some((entry, first));
        (if full { self.flush() } else { None }).into_iter().chain(None)
    }

    pub fn holds_a_step(&self) -> bool {
        self.held.is_some()
    }

    pub fn flush(&mut self) -> Option<LogEntry> {
        self.held.take().map(|(entry, _)| entry)
    }

    /// Flushes if no step has come for a whole interval.
    pub fn flush_if_stale(&mut self) -> Option<LogEntry> {
        self.held.take_if(|(entry, _)| Time::now().since(entry.time) >= self.every).map(|(entry, _)| entry)
    }
}
