//! Writes a run's checkpoints and removes the old ones, on other threads. `schedule.rs` decides when.
//!
//! A checkpoint goes through four steps. The engine saves its state. A thread writes that to a file. A `checkpoint` event
//! is recorded, which follows the checkpoint's steps through the journal, so the file counts only once they are durable.
//! Last, the files of older checkpoints are removed, once the database no longer lists them.

mod schedule;

use std::{
    io,
    thread::{self, JoinHandle},
    time::Instant,
};

use schedule::{CheckpointSchedule, RunActivity};
use shoal_protocol::{CheckpointInfo, Event, NoticeKind, Step};
use shoal_store::{JournalRecord, RunFolder, checkpoint_file_bytes};
use tokio::runtime::Handle;

use super::{
    inbox::{Input, Reply},
    live_run::{AWAITING_MODEL, LiveRun},
};
use crate::{
    Blob, CheckpointFailure, Error,
    context::Context,
    models::{ModelState, StateContents},
};

pub struct Checkpointer {
    schedule: CheckpointSchedule,
    /// The step that is being written, and the thread that returns its file's size.
    writing: Option<(Step, JoinHandle<Result<u64, Error>>)>,
    pruning: Option<tokio::task::JoinHandle<()>>,
}

impl Checkpointer {
    /// `kept` has the steps of the run's checkpoints, oldest first.
    pub fn new(run: &LiveRun, kept: Vec<Step>, compacted_through: Step) -> Self {
        let interval = run.plan.tuning.checkpoint_interval;
        let max_kept = run.context.settings.checkpoints.keep;
        let schedule = CheckpointSchedule::new(interval, max_kept, kept, compacted_through, run.now);
        Self { schedule, writing: None, pruning: None }
    }

    pub fn request(&mut self, run: &LiveRun, reply: Reply<CheckpointInfo>) {
        if run.awaits_model() {
            reply
                .send(Err(Error::Conflict(format!("the run has nothing to checkpoint: {AWAITING_MODEL}"))))
                .ok();
        } else {
            self.schedule.add_request(run.engine.status().last_recorded_step, reply);
        }
    }

    /// Whether the run could go on from this step after a restart, and no checkpoint is under way.
    pub fn is_idle_at(&self, step: Step) -> bool {
        self.writing.is_none() && self.pruning.is_none() && self.schedule.newest().unwrap_or_default() == step
    }

    /// Returns when `advance` will next start a checkpoint, unless something changes.
    pub fn next_due(&self, run: &LiveRun, is_disk_low: bool) -> Option<Instant> {
        let activity =
            RunActivity { engine: run.engine.status(), is_running: run.recorder.is_running(), is_disk_low };
        self.schedule.next_due(activity, run.now)
    }

    /// Starts a checkpoint that is due, and starts writing one whose state has been saved.
    pub fn advance(&mut self, run: &mut LiveRun, is_replay_stuck: bool, is_disk_low: bool) {
        if self.schedule.has_requests() {
            self.answer_without_writing(run, is_replay_stuck);
        }
        if self.next_due(run, is_disk_low).is_some_and(|due| due <= run.now) {
            self.schedule.begin_saving(run.engine.save(run.now), run.engine.status().step, run.now);
        }
        // A script's best weights could not be had again from a replica, so they are written as soon as they are saved.
        let best_step = run.state_store().and_then(|store| Some(store.saved().header.best.as_ref()?.step));
        let has_new_best = !is_disk_low && best_step.is_some_and(|step| self.schedule.take_unscheduled(step));
        if has_new_best || self.schedule.take_saved(run.engine.status()) {
            self.start_writing(run);
        }
    }

    fn answer_without_writing(&mut self, run: &LiveRun, is_replay_stuck: bool) {
        let engine = run.engine.status();
        self.schedule.limit_requests_to(engine.last_recorded_step);
        if is_replay_stuck {
            self.schedule.refuse_requests(&CheckpointFailure::other(Error::ReplayStuck));
        } else if let Some(failure) = run.context.store.journal.write_failure() {
            self.schedule.refuse_requests(&CheckpointFailure::HistoryUnwritable(failure));
        } else if self.schedule.newest() == Some(engine.step) {
            // A step is never written twice, since the new file would count before the events that it reflects.
            let step = engine.step;
            let file = run.folder.checkpoint(step).metadata().map_err(CheckpointFailure::other);
            self.schedule.answer_requests(step, &file.map(|file| CheckpointInfo { step, bytes: file.len() }));
        }
    }

    fn start_writing(&mut self, run: &mut LiveRun) {
        let state = run.checkpoint_state();
        let step = state.step();
        self.schedule.begin_writing();
        run.recorder.intent_mut().unlisted_checkpoint = Some(step);
        run.recorder.store_view_and_intent();
        let context = run.context.clone();
        let folder = run.folder.clone();
        let inbox = run.handle.inbox().clone();
        let runtime = Handle::current();
        let writer = thread::spawn(move || {
            let outcome = write_file(&context, &folder, &state, &runtime);
            drop(state);
            inbox.send(Input::CheckpointWritten);
            outcome
        });
        self.writing = Some((step, writer));
    }

    /// Waits for the writing thread, if there is one, and records its checkpoint.
    pub fn finish_writing(&mut self, run: &mut LiveRun) {
        let Some((step, writer)) = self.writing.take() else { return };
        let written = writer.join().unwrap_or_else(|_| Err(io::Error::other("its writer panicked").into()));
        let outcome = written.map(|bytes| CheckpointInfo { step, bytes }).map_err(CheckpointFailure::other);
        match &outcome {
            Ok(checkpoint) => {
                run.recorder.record_event(Event::Checkpoint(*checkpoint));
                run.recorder.end_notices(NoticeKind::CheckpointFailed);
                let dropped = self.schedule.begin_pruning(step);
                self.start_pruning(run, dropped);
            }
            Err(failure) => {
                run.recorder
                    .warn(NoticeKind::CheckpointFailed, format!("a checkpoint was not written: {failure}"));
                self.schedule.finish();
            }
        }
        self.schedule.answer_requests(step, &outcome);
    }

    fn start_pruning(&mut self, run: &LiveRun, dropped: Vec<Step>) {
        dropped.iter().for_each(|step| run.recorder.record(JournalRecord::DropCheckpoint(*step)));
        let journal = run.context.store.journal.clone();
        let position = journal.position();
        let folder = run.folder.clone();
        let handle = run.handle.clone();
        self.pruning = Some(tokio::spawn(async move {
            journal.wait_until_durable(position).await;
            if journal.rejection(handle.key()).is_none() {
                tokio::task::spawn_blocking(move || folder.remove_checkpoints(&dropped)).await.ok();
            }
            handle.inbox().send(Input::CheckpointsPruned);
        }));
    }

    pub fn finish_pruning(&mut self, run: &mut LiveRun) {
        self.pruning = None;
        self.schedule.finish();
        run.recorder.run_mut().bytes = run.folder.bytes();
    }

    /// Waits for the checkpoint under way. It gives up the pruning if the database cannot be written.
    pub fn wait_until_idle(&mut self, run: &mut LiveRun) {
        self.finish_writing(run);
        let Some(pruning) = self.pruning.take() else { return };
        let journal = &run.context.store.journal;
        Handle::current().block_on(async {
            journal.catch_up().await;
            if journal.write_failure().is_some() {
                pruning.abort();
            }
            pruning.await.ok();
        });
    }

    /// Writes the engine's saved state unless a checkpoint has it already, and waits for that.
    pub fn write_now(&mut self, run: &mut LiveRun) {
        self.wait_until_idle(run);
        if self.schedule.is_newer_than_kept(run.engine.status().saved_step) {
            self.start_writing(run);
            self.wait_until_idle(run);
        }
    }

    /// Has the database compact some of the steps that no checkpoint can have to repeat.
    pub fn compact_history(&mut self, run: &mut LiveRun) {
        let keep_steps = run.context.settings.history.keep_steps;
        if let Some(step) = self.schedule.next_compaction(run.engine.status().last_recorded_step, keep_steps)
        {
            run.recorder.record(JournalRecord::Compact(step));
        }
    }
}

/// Returns the file's size.
fn write_file(
    context: &Context,
    folder: &RunFolder,
    state: &ModelState,
    runtime: &Handle,
) -> Result<u64, Error> {
    let weights_lock = state.needs_loading().then(|| context.weights_lock.blocking_lock());
    let staged = folder.stage(|out| Ok::<_, Error>(state.load()?.write_checkpoint(out)?));
    drop(weights_lock);
    let (file, body) = staged.inspect_err(|_| context.store.folder.disk.check_quota())?;
    // Once `unlisted_checkpoint` is stored, a restart can tell that this file is the run's own.
    runtime.block_on(context.store.journal.catch_up());
    let path = folder.checkpoint(state.step());
    folder.place(file, &path)?;
    if let StateContents::Script(script) = &state.contents {
        script.move_to_checkpoint(&Blob::open(&path)?, &body);
    }
    Ok(checkpoint_file_bytes(&body))
}
