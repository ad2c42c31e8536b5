//! Counts what a run's time is spent on, for its report.

use shoal_engine::AnsweredTask;
use shoal_protocol::{Run, RunState};
use shoal_store::TimeSpent;

use super::timeline::{compute_ms, transfer_ms};

/// Adds seconds in which the run was as `run` shows it.
pub fn add_elapsed(spent: &mut TimeSpent, run: &Run, lacks_slots: bool, seconds: f64) {
    match run.state {
        RunState::Running => spent.of_members += seconds * f64::from(run.world_size),
        RunState::Paused => spent.paused += seconds,
        _ if lacks_slots || run.step == run.inherited_step() => spent.queued += seconds,
        _ => spent.stalled += seconds,
    }
}

pub fn add_task(spent: &mut TimeSpent, task: &AnsweredTask) {
    spent.computing += compute_ms(task) / 1e3;
    spent.transferring += transfer_ms(task) / 1e3;
}
