//! A run's last steps: dismissing its workers and servers, and storing its model and a checkpoint.

use std::sync::Arc;

use shoal_protocol::{NoticeKind, RunState};
use tokio::runtime::Handle;

use super::{
    checkpoints::Checkpointer,
    live_run::LiveRun,
    supervisor::{Departure, Supervisor},
};
use crate::{
    models::{ModelState, StateContents, UnstoredModels},
    stored_events::finish_validation,
};

/// Ends the run in a final state. A run that has completed has stored its model already.
pub fn end_run(
    run: &mut LiveRun,
    supervisor: &mut Supervisor,
    checkpointer: &mut Checkpointer,
    unstored: &UnstoredModels,
    state: RunState,
    mut reason: Option<String>,
) {
    let position = run.engine.position();
    let engine = run.engine.status();
    if state == RunState::Completed && run.plan.schedule.stops_early(position) {
        run.recorder.run_mut().total_steps = Some(position.step);
        let validations = position.plateau.length;
        reason = Some(format!("it stopped early, after {validations} validations without an improvement"));
    }
    let model_step = Some(engine.saved_step)
        .filter(|step| state != RunState::Completed && *step < engine.last_recorded_step);
    if let (RunState::Failed, Some(step)) = (state, model_step) {
        reason = reason.map(|reason| format!("{reason}; its model is that of step {step}"));
    }
    run.recorder.intent_mut().timeline = run.recorder.timeline(supervisor.workers(), &run.engine, true);
    supervisor.dismiss_all(run, &Departure::RunEnded(state));
    if state == RunState::Failed && run.spec().is_external() {
        // A script's run can be resumed from there.
        checkpointer.write_now(run);
    }
    checkpointer.wait_until_idle(run);

    if state != RunState::Completed && !run.awaits_model() {
        let model = final_model_state(run);
        if let Err(error) = run.store_model(&model) {
            run.recorder.warn(NoticeKind::ModelNotStored, format!("the model was not stored: {error}"));
            // Stopping a run may be the user's way to free the disk, so its end does not wait for space.
            if !error.is_permanent() {
                let lease = supervisor.take_lease().filter(|_| run.has_weights());
                unstored.store_later(run.handle.key(), model, lease);
            }
        }
    }
    // A fork can go on from there. The model comes first, if the disk has room for only one of them.
    if run.has_weights() && run.context.disk.usable_bytes().is_ok() {
        checkpointer.write_now(run);
    }
    checkpointer.compact_history(run);
    run.recorder.run_mut().bytes = run.folder.bytes();
    run.recorder.end(state, reason, model_step);
}

/// Leaves the run so that the server's next start can go on with it.
pub fn suspend_run(run: &mut LiveRun, supervisor: &mut Supervisor, checkpointer: &mut Checkpointer) {
    checkpointer.write_now(run);
    supervisor.dismiss_all(run, &Departure::ServerShutdown);
    if run.recorder.run().state != RunState::Paused {
        run.recorder.set_state(RunState::Waiting, Some("the server has shut down".to_owned()));
    }
    run.recorder.store_view_and_intent();
}

/// Returns the saved state, with its step's validation if the history has that and the run could not repeat it.
fn final_model_state(run: &mut LiveRun) -> ModelState {
    let mut state = run.model_state();
    if let StateContents::Builtin(builtin) = &mut state.contents
        && builtin.checkpoint.position.validation_due
    {
        let checkpoint = Arc::make_mut(&mut builtin.checkpoint);
        let store = &run.context.store;
        Handle::current().block_on(async {
            store.journal.catch_up().await;
            finish_validation(store, run.handle.key(), checkpoint).await.ok();
        });
        run.recorder.run_mut().validation = checkpoint.latest.clone();
    }
    state
}
