//! Whether a run may take steps, how its replay is going, and how it ends. This part does no I/O and reads no clock.

use std::{
    fmt, mem,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use shoal_engine::EngineStatus;
use shoal_protocol::{RequestId, Step};
use shoal_store::{RunIntent, WriteFailure};

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Completed,
    Stopped,
    Failed(String),
    /// The server is shutting down, and its next start goes on with the run.
    Suspended,
}

enum Phase {
    Training,
    /// A user has asked the run to stop, and it is finishing its replay or saving its state.
    Stopping,
    /// The engine has halted, and the run waits for its last save.
    Ending {
        outcome: Outcome,
        last_save: RequestId,
        deadline: Instant,
    },
}

/// Why a run takes no new step, apart from `pause_at_step`.
#[derive(Clone, Copy, Debug)]
pub enum HoldReason<'a> {
    Stopping,
    LowDisk {
        reserve: ByteSize,
    },
    /// Too many records are waiting for the database, which fails in this way or is only slow.
    HistoryBacklog(Option<&'a WriteFailure>),
    Paused,
}

impl fmt::Display for HoldReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopping => f.write_str("it is stopping"),
            // The free space is left out, since the reason would otherwise change, and be logged, every second.
            Self::LowDisk { reserve } => {
                write!(
                    f,
                    "free disk space is below the reserve of {reserve}; the run goes on when space is freed"
                )
            }
            Self::HistoryBacklog(failure) => {
                let cause =
                    failure.map_or("the database is slow or locked".to_owned(), WriteFailure::to_string);
                write!(f, "history cannot be written ({cause}); the run goes on when it can")
            }
            Self::Paused => f.write_str("it was paused on request"),
        }
    }
}

struct HistoryBacklog {
    failure: Option<WriteFailure>,
}

struct ReplayProgress {
    /// The step of the saved state that the replay began from.
    start: Step,
    step: Step,
    /// When the replay reached `step`.
    since: Instant,
}

pub struct Lifecycle {
    phase: Phase,
    is_paused: bool,
    /// The reserve, while free disk space is below it.
    low_disk: Option<ByteSize>,
    history_backlog: Option<HistoryBacklog>,
    replay: Option<ReplayProgress>,
    /// When a stop first had to wait for a step that has begun.
    stop_wait_start: Option<Instant>,
    /// How long a replay may go without a step before requests stop waiting for it.
    replay_timeout: Duration,
    lacks_servers_since: Option<Instant>,
    waiting_since: Option<Instant>,
    may_attempt_completion: bool,
}

/// Returns for how long a condition has held.
fn track(since: &mut Option<Instant>, holds: bool, now: Instant) -> Duration {
    *since = holds.then(|| since.unwrap_or(now));
    since.map_or(Duration::ZERO, |since| now - since)
}

impl Lifecycle {
    pub fn new(intent: &RunIntent, replay_timeout: Duration) -> Self {
        Self {
            phase: if intent.stopping { Phase::Stopping } else { Phase::Training },
            stop_wait_start: None,
            is_paused: intent.paused,
            low_disk: None,
            history_backlog: None,
            replay: None,
            replay_timeout,
            lacks_servers_since: None,
            waiting_since: None,
            may_attempt_completion: true,
        }
    }

    /// Records what users have asked for, so that it still holds after a restart.
    pub fn write_intent(&self, intent: &mut RunIntent) {
        intent.paused = self.is_paused;
        intent.stopping |= self.is_stopping();
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping)
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending { .. })
    }

    pub fn is_disk_low(&self) -> bool {
        self.low_disk.is_some()
    }

    /// Returns the most important reason for taking no new step.
    pub fn hold_reason(&self) -> Option<HoldReason<'_>> {
        if self.is_stopping() {
            Some(HoldReason::Stopping)
        } else if let Some(reserve) = self.low_disk {
            Some(HoldReason::LowDisk { reserve })
        } else if let Some(backlog) = &self.history_backlog {
            Some(HoldReason::HistoryBacklog(backlog.failure.as_ref()))
        } else {
            self.is_paused.then_some(HoldReason::Paused)
        }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn set_low_disk(&mut self, reserve: Option<ByteSize>) {
        self.low_disk = reserve;
    }

    /// Holds the run from when the backlog reaches `limit` until it is below half of that.
    pub fn track_history_backlog(
        &mut self,
        backlog: u64,
        limit: u64,
        failure: impl FnOnce() -> Option<WriteFailure>,
    ) {
        if backlog >= limit {
            self.history_backlog.get_or_insert_with(|| HistoryBacklog { failure: failure() });
        } else if backlog < limit / 2 {
            self.history_backlog = None;
        }
    }

    /// A replay that is under way gets its whole timeout again, however long it has been stuck.
    pub fn request_stop(&mut self, now: Instant) {
        if let Phase::Training = self.phase {
            self.phase = Phase::Stopping;
            if let Some(replay) = &mut self.replay {
                replay.since = now;
            }
        }
    }

    pub fn begin_ending(&mut self, outcome: Outcome, last_save: RequestId, deadline: Instant) {
        self.phase = Phase::Ending { outcome, last_save, deadline };
    }

    /// Returns the outcome once the last save is over or has taken too long, and whether it is over.
    pub fn take_outcome(&mut self, engine: EngineStatus, now: Instant) -> Option<(Outcome, bool)> {
        let Phase::Ending { outcome, last_save, deadline } = &mut self.phase else { return None };
        let has_last_save = !engine.is_saving(*last_save);
        if !has_last_save && now < *deadline {
            return None;
        }
        Some((mem::replace(outcome, Outcome::Suspended), has_last_save))
    }

    pub fn track_replay(&mut self, engine: EngineStatus, now: Instant) {
        if !engine.is_replaying {
            self.replay = None;
            return;
        }
        let step = engine.step;
        let replay = self.replay.get_or_insert(ReplayProgress { start: step, step, since: now });
        if step < replay.step {
            // Another parameter server was lost, so the replay has begun again.
            replay.start = step;
        }
        if step != replay.step {
            replay.step = step;
            replay.since = now;
        }
    }

    /// During a replay, returns the step that it began from.
    pub fn replay_start(&self) -> Option<Step> {
        self.replay.as_ref().map(|replay| replay.start)
    }

    pub fn has_replay_timed_out(&self, now: Instant) -> bool {
        self.replay.as_ref().is_some_and(|replay| now - replay.since >= self.replay_timeout)
    }

    /// Returns how long a stop has been waiting for a step that has begun.
    pub fn track_stop_wait(&mut self, now: Instant) -> Duration {
        now - *self.stop_wait_start.get_or_insert(now)
    }

    /// Returns how long the run has been waiting for parameter servers without a break.
    pub fn track_server_wait(&mut self, is_waiting: bool, now: Instant) -> Duration {
        track(&mut self.lacks_servers_since, is_waiting, now)
    }

    /// Returns how long the run has been waiting for anything without a break.
    pub fn track_wait(&mut self, is_waiting: bool, now: Instant) -> Duration {
        track(&mut self.waiting_since, is_waiting, now)
    }

    /// Returns true at most once between two calls to `allow_completion_attempt`, so that a model which cannot be stored
    /// is not written again at every input.
    pub fn take_completion_attempt(&mut self) -> bool {
        mem::take(&mut self.may_attempt_completion)
    }

    pub fn allow_completion_attempt(&mut self) {
        self.may_attempt_completion = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lifecycle() -> Lifecycle {
        Lifecycle::new(&RunIntent::default(), 60 * SECOND)
    }

    fn replaying_at(step: u64) -> EngineStatus {
        EngineStatus {
            step: Step(step),
            last_recorded_step: Step(100),
            is_replaying: true,
            ..EngineStatus::default()
        }
    }

    #[test]
    fn a_stop_outranks_a_low_disk_which_outranks_a_pause() {
        let mut lifecycle = lifecycle();
        assert!(lifecycle.hold_reason().is_none());
        lifecycle.set_paused(true);
        assert!(matches!(lifecycle.hold_reason(), Some(HoldReason::Paused)));
        lifecycle.set_low_disk(Some(ByteSize::mib(1)));
        assert!(matches!(lifecycle.hold_reason(), Some(HoldReason::LowDisk { .. })));
        lifecycle.request_stop(Instant::now());
        assert!(matches!(lifecycle.hold_reason(), Some(HoldReason::Stopping)));
    }

    #[test]
    fn a_pause_and_a_stop_outlast_a_restart() {
        let mut before = lifecycle();
        before.set_paused(true);
        before.request_stop(Instant::now());
        let mut intent = RunIntent::default();
        before.write_intent(&mut intent);
        let after = Lifecycle::new(&intent, SECOND);
        assert!(after.is_paused() && after.is_stopping());
    }

    #[test]
    fn a_full_history_queue_holds_the_run_until_it_is_half_empty() {
        let mut lifecycle = lifecycle();
        for (backlog, is_held) in [(99, false), (100, true), (50, true), (49, false), (99, false)] {
            lifecycle.track_history_backlog(backlog, 100, || None);
            assert_eq!(lifecycle.hold_reason().is_some(), is_held, "{backlog}");
        }
    }

    #[test]
    fn a_replay_times_out_only_without_progress() {
        let mut lifecycle = lifecycle();
        let start = Instant::now();
        lifecycle.track_replay(replaying_at(10), start);
        lifecycle.track_replay(replaying_at(11), start + 50 * SECOND);
        lifecycle.track_replay(replaying_at(11), start + 100 * SECOND);
        assert!(!lifecycle.has_replay_timed_out(start + 100 * SECOND));
        assert!(lifecycle.has_replay_timed_out(start + 110 * SECOND));
        assert_eq!(lifecycle.replay_start(), Some(Step(10)));

        lifecycle.request_stop(start + 110 * SECOND);
        assert!(!lifecycle.has_replay_timed_out(start + 120 * SECOND));
        lifecycle.track_replay(EngineStatus::default(), start + 120 * SECOND);
        assert_eq!(lifecycle.replay_start(), None);
    }

    #[test]
    fn an_ending_run_waits_for_its_last_save_but_not_for_ever() {
        let now = Instant::now();
        let saving = EngineStatus { oldest_pending_save: Some(RequestId(1)), ..EngineStatus::default() };
        for (engine, waited, expected) in [
            (saving, SECOND, None),
            (saving, 15 * SECOND, Some((Outcome::Stopped, false))),
            (EngineStatus::default(), SECOND, Some((Outcome::Stopped, true))),
        ] {
            let mut lifecycle = lifecycle();
            lifecycle.begin_ending(Outcome::Stopped, RequestId(1), now + 15 * SECOND);
            assert_eq!(lifecycle.take_outcome(engine, now + waited), expected);
        }
    }

    #[test]
    fn the_wait_for_servers_starts_again_after_a_break() {
        let mut lifecycle = lifecycle();
        let start = Instant::now();
        for (second, is_waiting, waited) in
            [(0, true, 0), (5, true, 5), (6, false, 0), (7, true, 0), (9, true, 2)]
        {
            assert_eq!(lifecycle.track_server_wait(is_waiting, start + second * SECOND), waited * SECOND);
        }
    }
}
