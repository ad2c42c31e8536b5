//! Merges consecutive steps of a stream, for a subscriber that asks for fewer events with `every`.

use std::time::{Duration, Instant};

use shoal_protocol::{Event, LogEntry, StepReport};

/// Holds steps back, and releases them as one event for each interval of the run's time.
pub struct StepMerger {
    interval: Duration,
    pending: Option<PendingStep>,
}

struct PendingStep {
    /// The steps merged so far, with the time of the last one.
    entry: LogEntry,
    /// The sum of the times between the steps, so that a clock which is set back does not shorten it.
    span: Duration,
    last_pushed: Instant,
}

/// Returns the later step, with the rows of both, their mean loss and metrics, the higher staleness, and their combined speed.
fn merge_steps(earlier: &StepReport, later: &StepReport) -> StepReport {
    let earlier_rows = earlier.rows as f64;
    let later_rows = later.rows as f64;
    let mean =
        |first: f64, second: f64| (first * earlier_rows + second * later_rows) / (earlier_rows + later_rows);
    let mut metrics = later.metrics.clone();
    for (name, first) in &earlier.metrics {
        let merged = metrics.entry(name.clone()).or_default();
        *merged = first.zip(*merged).map(|(first, second)| mean(first, second)).or(*merged).or(*first);
    }
    StepReport {
        metrics,
        rows: earlier.rows + later.rows,
        staleness: earlier.staleness.max(later.staleness),
        loss: mean(earlier.loss, later.loss),
        samples_per_second: (earlier_rows + later_rows)
            / (earlier_rows / earlier.samples_per_second + later_rows / later.samples_per_second),
        ..*later
    }
}

impl StepMerger {
    pub fn new(interval: Duration) -> Self {
        Self { interval, pending: None }
    }

    /// Adds a step, and returns the merged step if that is due. Call `flush` before sending any other event, so that
    /// `seq` only rises.
    pub fn push(&mut self, mut entry: LogEntry) -> Option<LogEntry> {
        let Event::Step(step) = &mut entry.event else { return Some(entry) };
        let mut span = Duration::ZERO;
        if let Some(PendingStep {
            entry: LogEntry { event: Event::Step(earlier), time, .. },
            span: earlier_span,
            ..
        }) = self.pending.take()
        {
            *step = merge_steps(&earlier, step);
            span = earlier_span + entry.time.since(time);
        }
        let is_full = span >= self.interval;
        self.pending = Some(PendingStep { entry, span, last_pushed: Instant::now() });
        if is_full { self.flush() } else { None }
    }

    pub fn has_pending_step(&self) -> bool {
        self.pending.is_some()
    }

    /// Returns the steps that are held back, as one.
    pub fn flush(&mut self) -> Option<LogEntry> {
        self.pending.take().map(|pending| pending.entry)
    }

    /// Flushes if no step has come for a whole interval.
    pub fn flush_if_stale(&mut self) -> Option<LogEntry> {
        self.pending
            .take_if(|pending| pending.last_pushed.elapsed() >= self.interval)
            .map(|pending| pending.entry)
    }
}
