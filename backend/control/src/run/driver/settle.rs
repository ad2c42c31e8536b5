//! Brings every part of the run up to date after a change, and decides when the run ends.

use std::time::Duration;

use shoal_coordinator::Activity;
use shoal_protocol::{NoticeKind, RunState};

use super::Driver;
use crate::run::{
    lifecycle::Outcome,
    status::{Conditions, Status, status},
};

/// How long a run that is ending waits for its state. A script's run also gets the time that its state, with the usual
/// optimizer, would take on a slow link.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(15);
const SCRIPT_BYTES_PER_PARAMETER: usize = 12;
const SLOW_LINK_BYTES_PER_SECOND: f64 = 10e6;

impl Driver {
    /// Runs each stage with no output of the engine pending. If a stage's outputs complete a save, the stages start again,
    /// since that one or an earlier one may be waiting for it.
    pub(super) fn settle(&mut self) {
        let stages: [fn(&mut Self); 6] = [
            Self::end_if_asked,
            Self::fill_vacancies,
            Self::apply_hold_and_pace,
            Self::show_status,
            Self::save_state,
            Self::unload_weights,
        ];
        self.drain_outputs();
        'restart: loop {
            self.lifecycle.track_replay(self.run.engine.status(), self.run.now);
            for stage in stages {
                if self.lifecycle.is_ending() {
                    return;
                }
                stage(self);
                let has_saved = self.drain_outputs();
                if has_saved {
                    continue 'restart;
                }
            }
            if !self.supervisor.is_vacancy_check_due() {
                return self.run.recorder.publish();
            }
        }
    }

    /// Takes no more steps. The run ends once its state has been saved.
    pub(super) fn begin_ending(&mut self, outcome: Outcome) {
        if !self.lifecycle.is_ending() {
            self.run.engine.halt();
            let last_save = self.run.engine.save(self.run.now);
            let bytes = if self.run.spec().is_external() {
                SCRIPT_BYTES_PER_PARAMETER * self.run.plan.model.parameters()
            } else {
                0
            };
            let transfer_time = Duration::from_secs_f64(bytes as f64 / SLOW_LINK_BYTES_PER_SECOND);
            let timeout =
                LAST_SAVE_TIMEOUT + transfer_time + self.run.engine.wait_for_trainer().unwrap_or_default();
            self.lifecycle.begin_ending(outcome, last_save, self.run.now + timeout);
        }
    }

    /// Returns the run's outcome once its last save is complete or has taken too long.
    pub(super) fn take_outcome(&mut self) -> Option<Outcome> {
        let engine = self.run.engine.status();
        let (outcome, has_last_save) = self.lifecycle.take_outcome(engine, self.run.now)?;
        if !has_last_save {
            let cause = if self.run.spec().is_external() {
                "no worker handed its state over"
            } else if self.run.engine.wait_for_trainer().is_some() {
                "its last step did not end"
            } else {
                "a parameter server did not hand its slice back"
            };
            self.run.recorder.warn(
                NoticeKind::Other,
                format!("{cause} in time, so the state is that of step {}", engine.saved_step),
            );
        }
        Some(outcome)
    }

    /// A run that is asked to stop first finishes its replay, if it can, so that its model has every step.
    fn end_if_asked(&mut self) {
        if self.run.context.closing.is_cancelled() {
            return self.begin_ending(Outcome::Suspended);
        }
        if !self.lifecycle.is_stopping() {
            return;
        }
        let can_stop = if self.run.engine.status().is_replaying {
            self.is_replay_stuck() || !self.supervisor.expects_servers()
        } else {
            // Threads are sure to hand their state over, so the run need not be paused until then. A worker may be lost
            // first, and another then repeats its steps.
            self.save_now() || self.run.engine.save_waits_for_threads()
        };
        let is_step_overdue = self.run.engine.must_finish_step()
            && self.lifecycle.track_stop_wait(self.run.now) >= self.run.context.settings.timeouts.lag;
        if can_stop || is_step_overdue {
            self.begin_ending(Outcome::Stopped);
        }
    }

    fn fill_vacancies(&mut self) {
        if !self.supervisor.take_vacancy_check() {
            return;
        }
        self.supervisor.renew_lease(&self.run);
        if self.supervisor.may_load_weights()
            && let Err(error) = self.run.load_weights()
        {
            return self.begin_ending(Outcome::Failed(error.to_string()));
        }
        self.supervisor.follow_grant(&mut self.run);
    }

    /// Frees the model's memory for other runs, once a checkpoint has its state.
    fn unload_weights(&mut self) {
        if self.run.has_weights_in_memory()
            && self.supervisor.should_unload_weights()
            && !self.run.engine.must_finish_step()
            && self.save_now()
            && self.checkpointer.is_idle_at(self.run.engine.status().step)
        {
            self.run.unload_weights();
            self.supervisor.request_vacancy_check();
        }
    }

    fn apply_hold_and_pace(&mut self) {
        let run = &mut self.run;
        let journal = &run.context.store.journal;
        let limit = run.context.settings.limits.history_queue;
        self.lifecycle.track_history_backlog(journal.backlog(), limit, || journal.write_failure());
        let view = run.recorder.run();
        let must_hold = self.lifecycle.hold_reason().is_some()
            || (run.has_weights_in_memory() && self.supervisor.shortage().is_some());
        let hold_at =
            if must_hold { Some(run.engine.status().last_recorded_step) } else { view.pause_at_step };
        run.engine.set_hold(hold_at, run.now);
        run.engine.set_pace(view.max_steps_per_second, run.now);
    }

    fn show_status(&mut self) {
        let Self { run, supervisor, lifecycle, .. } = self;
        let server_timeout = run.context.settings.timeouts.param_server;
        let conditions = Conditions {
            run: run.recorder.run(),
            activity: run.engine.activity(),
            last_recorded_step: run.engine.status().last_recorded_step,
            replay_start: lifecycle.replay_start(),
            hold: lifecycle.hold_reason().filter(|_| !run.engine.must_finish_step()),
            awaits_model: run.awaits_model() && !lifecycle.is_paused(),
            load_failure: run.load_failure(),
            is_stalled: run.engine.is_stalled(),
            availability: supervisor.availability(run),
            eviction_timeout: run.plan.tuning.timers.eviction,
            server_timeout,
        };
        let status = status(&conditions);
        let is_paused_by_user =
            (lifecycle.is_paused() || conditions.has_reached_pause()) && !lifecycle.is_stopping();
        supervisor.set_paused(is_paused_by_user && run.engine.activity() == Activity::Held);
        let is_waiting =
            matches!(status, Status::WaitingForServers { .. } | Status::Show(RunState::Waiting, _));
        let has_waited_long =
            lifecycle.track_wait(is_waiting, run.now) >= run.context.settings.timeouts.stalled;
        run.recorder.set_stalled(has_waited_long || supervisor.has_given_up_on_workers());
        run.recorder.set_lacks_slots(supervisor.shortage().is_some());
        run.recorder.set_notices(NoticeKind::LaunchesFailed, supervisor.describe_exhausted_pools());
        let lacks_servers = matches!(status, Status::WaitingForServers { .. });
        let waited = lifecycle.track_server_wait(lacks_servers, run.now);
        match status {
            Status::Finished => self.try_to_complete(),
            Status::WaitingForServers { failure, .. } if waited >= server_timeout => {
                self.begin_ending(Outcome::Failed(failure));
            }
            Status::WaitingForServers { reason, .. } => {
                run.recorder.set_state(RunState::Waiting, Some(reason))
            }
            Status::Show(state, reason) => {
                if state == RunState::Running && !run.recorder.is_running() {
                    // A paced run's first step starts at once, but its speed must not seem to be above the pace.
                    let interval = Duration::from_secs_f64(
                        run.recorder.run().max_steps_per_second.map_or(0.0, f64::recip),
                    );
                    run.engine.restart_step_timer(run.now.checked_sub(interval).unwrap_or(run.now));
                }
                run.recorder.set_state(state, reason);
            }
        }
    }

    /// The run completes only once its model is stored. Until then it can still be stopped or downloaded.
    fn try_to_complete(&mut self) {
        if !self.save_now() || !self.lifecycle.take_completion_attempt() {
            return;
        }
        match self.run.store_model(&self.run.model_state()) {
            Ok(()) => self.begin_ending(Outcome::Completed),
            Err(error) if error.is_permanent() => self.begin_ending(Outcome::Failed(error.to_string())),
            Err(error) => {
                let reason =
                    format!("its model cannot be stored ({}); it completes when it can", error.stable_text());
                self.run.recorder.set_state(RunState::Paused, Some(reason));
            }
        }
    }

    /// Serves the downloads and the checkpoints, which both need the engine's saved state.
    fn save_state(&mut self) {
        let is_replay_stuck = self.is_replay_stuck();
        let run = &mut self.run;
        if self.downloads.needs_save(run.engine.status()) {
            let save = run.engine.save(run.now);
            self.downloads.wait_for(save);
        }
        self.downloads.answer(run.engine.status(), is_replay_stuck, || run.model_state());
        self.checkpointer.advance(run, is_replay_stuck, self.lifecycle.is_disk_low());
    }

    /// Starts a save if the saved state is behind. Returns whether it is up to date.
    fn save_now(&mut self) -> bool {
        let save = self.run.engine.save(self.run.now);
        !self.run.engine.status().is_saving(save)
    }

    /// Whether the run has steps to repeat, and lacks the workers for that or has stopped making progress.
    fn is_replay_stuck(&self) -> bool {
        self.lifecycle.replay_start().is_some()
            && (self.lifecycle.has_replay_timed_out(self.run.now)
                || !self.supervisor.expects_workers(&self.run))
    }
}
