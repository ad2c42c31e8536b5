//! A script's code that raises. Its shards are computed once more, as those that are not finite are, so either
//! the worker is at fault or the run fails.

use shoal_coordinator::Eviction;
use shoal_protocol::{ToWorker, WorkerId};

use super::{departures::Departure, driver::Driver, roster::clipped};

/// Of a traceback, from its end.
const LONGEST: usize = 8000;

impl Driver<'_> {
    pub fn raised(&mut self, worker: WorkerId, traceback: &str) {
        let traceback = &traceback[traceback.ceil_char_boundary(traceback.len().saturating_sub(LONGEST))..];
        traceback.lines().for_each(|line| self.log(worker, line.to_owned()));
        self.raised.insert(worker, traceback.trim_end().to_owned());
    }

    /// Why the run fails, if a script's code is the cause.
    pub fn traceback(&self) -> Option<String> {
        let step = self.engine.position().step;
        self.raised
            .values()
            .next()
            .map(|text| format!("the script raised twice on the same rows, after step {step}:\n{text}\n"))
    }

    pub fn evicted(&mut self, worker: WorkerId, why: Eviction) {
        let (Some(traceback), Eviction::NonFinite(shards)) = (self.raised.remove(&worker), why) else {
            return self.part(worker, Departure::Evicted(why));
        };
        let error = traceback.lines().last().unwrap_or_default();
        let reason = clipped(format!(
            "its script raised on shards {shards}, which did not raise when computed again: {error}"
        ));
        self.tell(worker, ToWorker::Expelled { reason: reason.clone() }.into());
        self.part(worker, Departure::Failed(reason));
    }
}
