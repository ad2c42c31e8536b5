//! Decides when a run is checkpointed, which checkpoints are kept, and who is waiting for one. It does no I/O.

use std::time::{Duration, Instant};

use shoal_engine::EngineStatus;
use shoal_protocol::{CheckpointInfo, RequestId, Step};
use shoal_store::COMPACTION_STEPS;

use crate::{CheckpointFailure, run::inbox::Reply};

/// At most this many steps are compacted at once, so that no transaction is long.
const MAX_COMPACTION: u64 = 64 * COMPACTION_STEPS;

#[derive(Clone, Copy)]
pub struct RunActivity {
    pub engine: EngineStatus,
    pub is_running: bool,
    pub is_disk_low: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Idle,
    /// The state of `step` is coming from the parameter servers.
    Saving {
        save: RequestId,
        step: Step,
    },
    Writing,
    Pruning,
}

pub struct CheckpointSchedule {
    interval: Duration,
    max_kept: usize,
    /// The steps of the checkpoints that count, oldest first.
    kept: Vec<Step>,
    compacted_through: Step,
    phase: Phase,
    last_attempt: Instant,
    /// A run that stands still at this step is not checkpointed again before the interval, even if that attempt failed.
    last_attempted_step: Option<Step>,
    last_unscheduled: Step,
    /// Each request is answered by the first checkpoint at or after its step.
    requests: Vec<(Step, Reply<CheckpointInfo>)>,
}

impl CheckpointSchedule {
    pub fn new(
        interval: Duration,
        max_kept: usize,
        kept: Vec<Step>,
        compacted_through: Step,
        now: Instant,
    ) -> Self {
        Self {
            interval,
            max_kept,
            last_attempted_step: kept.last().copied(),
            kept,
            compacted_through,
            phase: Phase::Idle,
            last_attempt: now,
            last_unscheduled: Step(0),
            requests: Vec::new(),
        }
    }

    pub fn newest(&self) -> Option<Step> {
        self.kept.last().copied()
    }

    pub fn is_newer_than_kept(&self, step: Step) -> bool {
        step > self.newest().unwrap_or_default()
    }

    /// A checkpoint is due on request, as soon as the run stands still, and otherwise by the interval.
    pub fn next_due(
        &self,
        RunActivity { engine, is_running, is_disk_low }: RunActivity,
        now: Instant,
    ) -> Option<Instant> {
        if self.phase != Phase::Idle {
            return None;
        }
        if self.has_requests() && !engine.is_replaying {
            return Some(now);
        }
        if is_disk_low || !self.is_newer_than_kept(engine.step) {
            return None;
        }
        let stands_still = !is_running && !engine.is_replaying;
        if stands_still && self.last_attempted_step != Some(engine.step) {
            return Some(now);
        }
        Some(self.last_attempt + self.interval)
    }

    pub fn begin_saving(&mut self, save: RequestId, step: Step, now: Instant) {
        self.phase = Phase::Saving { save, step };
        self.last_attempt = now;
        self.last_attempted_step = Some(step);
    }

    /// Returns whether the state has just been saved, and should now be written. If the save was lost with a parameter
    /// server, the attempt is forgotten.
    pub fn take_saved(&mut self, engine: EngineStatus) -> bool {
        let Phase::Saving { save, step } = self.phase else { return false };
        if engine.is_saving(save) {
            return false;
        }
        self.phase = Phase::Idle;
        if engine.saved_step < step {
            self.last_attempted_step = None;
        }
        engine.saved_step >= step
    }

    /// Returns whether a saved state that is worth keeping for the sake of `step` should now be written, ahead of the
    /// interval. That is tried once.
    pub fn take_unscheduled(&mut self, step: Step) -> bool {
        let is_due =
            self.phase == Phase::Idle && self.is_newer_than_kept(step) && step > self.last_unscheduled;
        if is_due {
            self.last_unscheduled = step;
        }
        is_due
    }

    pub fn begin_writing(&mut self) {
        self.phase = Phase::Writing;
    }

    /// Adds a checkpoint that has been written, and returns the steps of those that are no longer kept.
    pub fn begin_pruning(&mut self, written: Step) -> Vec<Step> {
        self.phase = Phase::Pruning;
        self.kept.push(written);
        let surplus = self.kept.len().saturating_sub(self.max_kept);
        self.kept.drain(..surplus).collect()
    }

    pub fn finish(&mut self) {
        self.phase = Phase::Idle;
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn add_request(&mut self, step: Step, reply: Reply<CheckpointInfo>) {
        self.requests.push((step, reply));
    }

    /// After a rewind, a request needs no later step than the history still has.
    pub fn limit_requests_to(&mut self, last_recorded_step: Step) {
        self.requests.iter_mut().for_each(|(step, _)| *step = last_recorded_step.min(*step));
    }

    /// Gives the outcome of the checkpoint of `step` to the requests that it satisfies.
    pub fn answer_requests(&mut self, step: Step, outcome: &Result<CheckpointInfo, CheckpointFailure>) {
        for (_, reply) in self.requests.extract_if(.., |(requested, _)| *requested <= step) {
            reply.send(outcome.clone().map_err(Into::into)).ok();
        }
    }

    pub fn refuse_requests(&mut self, failure: &CheckpointFailure) {
        self.answer_requests(Step(u64::MAX), &Err(failure.clone()));
    }

    /// Returns the step through which the history should be compacted next, if any. The latest `keep_steps` steps stay,
    /// and so do those after the oldest checkpoint, since a replay is checked against them.
    pub fn next_compaction(&mut self, last_recorded_step: Step, keep_steps: u64) -> Option<Step> {
        let oldest_checkpoint = self.kept.first().copied().unwrap_or_default();
        let limit = last_recorded_step.0.saturating_sub(keep_steps).min(oldest_checkpoint.0);
        let through =
            Step(limit.min(self.compacted_through.0 + MAX_COMPACTION) / COMPACTION_STEPS * COMPACTION_STEPS);
        if through <= self.compacted_through {
            return None;
        }
        self.compacted_through = through;
        Some(through)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    fn schedule(kept: &[u64], now: Instant) -> CheckpointSchedule {
        CheckpointSchedule::new(INTERVAL, 2, kept.iter().copied().map(Step).collect(), Step(0), now)
    }

    fn running_at(step: u64) -> RunActivity {
        let engine =
            EngineStatus { step: Step(step), last_recorded_step: Step(step), ..EngineStatus::default() };
        RunActivity { engine, is_running: true, is_disk_low: false }
    }

    fn paused_at(step: u64) -> RunActivity {
        RunActivity { is_running: false, ..running_at(step) }
    }

    #[test]
    fn a_checkpoint_is_due_by_the_interval_and_at_once_when_the_run_stands_still() {
        let now = Instant::now();
        let schedule = schedule(&[5], now);
        assert_eq!(schedule.next_due(running_at(9), now), Some(now + INTERVAL));
        assert_eq!(schedule.next_due(paused_at(9), now), Some(now));
        assert_eq!(schedule.next_due(paused_at(5), now), None);
        assert_eq!(schedule.next_due(RunActivity { is_disk_low: true, ..paused_at(9) }, now), None);
    }

    #[test]
    fn a_failed_write_is_retried_by_the_interval_and_a_lost_save_at_once() {
        let now = Instant::now();
        for (saved_step, next_due) in [(9, now + INTERVAL), (5, now)] {
            let mut schedule = schedule(&[5], now);
            schedule.begin_saving(RequestId(1), Step(9), now);
            assert_eq!(schedule.next_due(paused_at(9), now), None);
            assert!(
                !schedule.take_saved(EngineStatus {
                    oldest_pending_save: Some(RequestId(1)),
                    ..paused_at(9).engine
                })
            );
            let is_saved =
                schedule.take_saved(EngineStatus { saved_step: Step(saved_step), ..paused_at(9).engine });
            assert_eq!(is_saved, saved_step == 9);
            assert_eq!(schedule.next_due(paused_at(9), now), Some(next_due));
        }
    }

    #[test]
    fn a_request_is_not_answered_by_an_earlier_checkpoint() {
        let now = Instant::now();
        let mut schedule = schedule(&[], now);
        let (reply, mut answer) = oneshot::channel();
        schedule.add_request(Step(9), reply);
        assert_eq!(schedule.next_due(running_at(9), now), Some(now));
        schedule.answer_requests(Step(8), &Ok(CheckpointInfo { step: Step(8), bytes: 1 }));
        assert!(answer.try_recv().is_err());
        schedule.answer_requests(Step(10), &Ok(CheckpointInfo { step: Step(10), bytes: 1 }));
        assert!(matches!(answer.try_recv(), Ok(Ok(CheckpointInfo { step: Step(10), .. }))));
    }

    #[test]
    fn only_the_newest_checkpoints_are_kept() {
        let mut schedule = schedule(&[1], Instant::now());
        assert_eq!(schedule.begin_pruning(Step(2)), []);
        assert_eq!(schedule.begin_pruning(Step(3)), [Step(1)]);
    }

    #[test]
    fn no_step_after_the_oldest_checkpoint_is_compacted() {
        let oldest = 3 * COMPACTION_STEPS + 1;
        let mut schedule = schedule(&[oldest, 10 * oldest], Instant::now());
        assert_eq!(schedule.next_compaction(Step(20 * oldest), 1), Some(Step(3 * COMPACTION_STEPS)));
        assert_eq!(schedule.next_compaction(Step(30 * oldest), 1), None);
    }
}
