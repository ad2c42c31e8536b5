//! When a run is checkpointed, and which checkpoints stay. Files are written on another thread.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Instant,
};

use shoal_protocol::{CheckpointInfo, Event, RunState, Step, Ticket};
use shoal_store::{Checkpoint, FOLD, Record, write_atomically};
use tokio::{runtime::Handle, sync::oneshot};

use super::{driver::Driver, inbox::Input};
use crate::Error;

type Outcome = Result<CheckpointInfo, String>;
type State = Result<Arc<Checkpoint>, Error>;

pub struct Checkpoints {
    /// The steps of those that count, oldest first.
    kept: Vec<Step>,
    /// The last step that is folded. None that a checkpoint may have to repeat is.
    folded: Step,
    /// When the latest attempt began, and at which step.
    attempted: (Instant, Option<Step>),
    /// The state that is coming from the parameter servers, and its step.
    gathering: Option<(Ticket, Step)>,
    writing: Option<(Step, JoinHandle<io::Result<u64>>)>,
    /// Each is answered by the first checkpoint at or past its step.
    requests: Vec<(Step, oneshot::Sender<Outcome>)>,
    /// Who waits for the weights of which step.
    downloads: Vec<(Ticket, Step, oneshot::Sender<State>)>,
    /// Removes pruned files. No file is written meanwhile, since it would be taken for one of them.
    pruning: Option<tokio::task::JoinHandle<()>>,
}

impl Checkpoints {
    pub fn new(kept: Vec<Step>, folded: Step, now: Instant) -> Self {
        Self {
            attempted: (now, kept.last().copied()),
            kept,
            folded,
            gathering: None,
            downloads: Vec::new(),
            writing: None,
            requests: Vec::new(),
            pruning: None,
        }
    }

    fn is_busy(&self) -> bool {
        self.gathering.is_some() || self.writing.is_some() || self.pruning.is_some()
    }
}

impl Driver<'_> {
    fn has_unsaved_steps(&self) -> bool {
        self.is_past_kept(self.engine.position().step)
    }

    fn is_past_kept(&self, step: Step) -> bool {
        step > self.checkpoints.kept.last().copied().unwrap_or_default()
    }

    /// The whole state, as of the history's last step.
    pub fn request_state(&mut self) -> oneshot::Receiver<State> {
        let (reply, state) = oneshot::channel();
        self.checkpoints.downloads.push((self.engine.save(), self.engine.frontier(), reply));
        state
    }

    pub fn request_checkpoint(&mut self) -> Result<oneshot::Receiver<Outcome>, Error> {
        self.control.disk_room()?;
        let (reply, written) = oneshot::channel();
        self.checkpoints.requests.push((self.engine.position().step, reply));
        Ok(written)
    }

    /// When the next checkpoint should start: on request, by the interval, or as soon as the run is idle.
    pub fn checkpoint_due(&self) -> Option<Instant> {
        let (began, step) = self.checkpoints.attempted;
        let standing = self.recorder.run.state != RunState::Running && !self.engine.is_replaying();
        let idle = standing && step != Some(self.engine.position().step);
        match () {
            () if self.checkpoints.is_busy() => None,
            () if !self.checkpoints.requests.is_empty() => Some(self.now),
            () if !self.has_unsaved_steps() || self.low_disk.is_some() => None,
            () if idle => Some(self.now),
            () => Some(began + self.blueprint.tuning.checkpoint_interval),
        }
    }

    pub fn tend_checkpoints(&mut self) {
        if !self.checkpoints.requests.is_empty() {
            self.answer_requests_without_writing();
        }
        if self.checkpoint_due().is_some_and(|due| due <= self.now) {
            let step = self.engine.position().step;
            self.checkpoints.attempted = (self.now, Some(step));
            self.checkpoints.gathering = Some((self.engine.save(), step));
            self.drain_outputs();
        }
        if let Some((_, step)) =
            self.checkpoints.gathering.take_if(|(ticket, _)| !self.engine.awaits(*ticket))
        {
            match self.engine.saved().position.step >= step {
                true => self.start_checkpoint(),
                false => self.checkpoints.attempted.1 = None,
            }
        }
        let saved = self.engine.saved();
        for (_, step, reply) in
            self.checkpoints.downloads.extract_if(.., |(ticket, ..)| !self.engine.awaits(*ticket))
        {
            let behind = || {
                Error::Conflict(
                    "the run has yet to repeat its steps since the checkpoint; ask again after that"
                        .to_owned(),
                )
            };
            reply.send((saved.position.step >= step).then(|| saved.clone()).ok_or_else(behind)).ok();
        }
    }

    fn answer_requests_without_writing(&mut self) {
        let step = self.engine.position().step;
        if self.checkpoints.requests.iter().any(|(asked_at, _)| *asked_at > step) {
            self.answer_requests(Step(u64::MAX), &Err("a parameter server was lost; ask again".to_owned()));
        } else if let Some(trouble) = self.control.store.journal.trouble() {
            self.answer_requests(step, &Err(format!("the history before it cannot be written ({trouble})")));
        } else if self.checkpoints.kept.last() == Some(&step) {
            // Never written again, since the new file would count before the events that it reflects.
            let bytes = self.folder.checkpoint(step).metadata().map(|about| about.len());
            self.answer_requests(
                step,
                &bytes.map(|bytes| CheckpointInfo { step, bytes }).map_err(|error| error.to_string()),
            );
        }
    }

    fn start_checkpoint(&mut self) {
        let (checkpoint, folder, run) =
            (self.engine.saved().clone(), self.folder.clone(), self.handle.clone());
        let step = checkpoint.position.step;
        let writer = thread::spawn(move || {
            let written =
                write_atomically(&folder.scratch, &folder.checkpoint(step), |out| checkpoint.write(out));
            run.send(Input::Call(Box::new(|driver| driver.finish_checkpoint())));
            written
        });
        self.checkpoints.writing = Some((step, writer));
    }

    /// Its event follows its steps through the journal, so it counts only once they are durable.
    fn finish_checkpoint(&mut self) {
        let Some((step, writer)) = self.checkpoints.writing.take() else { return };
        let written = writer.join().unwrap_or_else(|_| Err(io::Error::other("its writer panicked")));
        let outcome = written.map(|bytes| CheckpointInfo { step, bytes }).map_err(|error| error.to_string());
        match &outcome {
            Ok(checkpoint) => {
                self.checkpoints.kept.push(step);
                self.recorder.event(Event::Checkpoint(*checkpoint));
                self.prune();
            }
            Err(error) => self.recorder.warn(format!("a checkpoint was not written: {error}")),
        }
        self.answer_requests(step, &outcome);
    }

    fn answer_requests(&mut self, step: Step, outcome: &Outcome) {
        for (_, reply) in self.checkpoints.requests.extract_if(.., |(asked_at, _)| *asked_at <= step) {
            reply.send(outcome.clone()).ok();
        }
    }

    /// Old files go only once the database has the new checkpoint, and no longer has them.
    fn prune(&mut self) {
        let surplus = self.checkpoints.kept.len().saturating_sub(self.control.settings.checkpoints.keep);
        self.checkpoints
            .kept
            .drain(..surplus)
            .for_each(|step| self.recorder.record(Record::DropCheckpoint(step)));
        let (journal, kept) = (self.control.store.journal.clone(), self.checkpoints.kept.clone());
        let (folder, run, mark) = (self.folder.clone(), self.handle.clone(), journal.mark());
        self.checkpoints.pruning = Some(tokio::spawn(async move {
            journal.durable(mark).await;
            tokio::task::spawn_blocking(move || folder.keep_checkpoints(&kept)).await.ok();
            run.send(Input::Call(Box::new(|driver| {
                driver.checkpoints.pruning = None;
                driver.recorder.run.bytes = driver.folder.bytes();
            })));
        }));
    }

    /// A little at a time, so that no one transaction is long.
    pub fn fold_history(&mut self) {
        let Checkpoints { kept, folded, .. } = &mut self.checkpoints;
        let old = self.engine.frontier().0.saturating_sub(self.control.settings.history.keep_steps);
        let through =
            old.min(kept.first().map_or(0, |oldest| oldest.0)).min(folded.0 + 64 * FOLD) / FOLD * FOLD;
        if through > folded.0 {
            *folded = Step(through);
            self.recorder.record(Record::Fold(*folded));
        }
    }

    /// Waits for the work under way, for as long as the database can be written.
    pub fn settle_checkpoints(&mut self) {
        self.finish_checkpoint();
        if let Some(pruning) = self.checkpoints.pruning.take() {
            let journal = &self.control.store.journal;
            Handle::current().block_on(async {
                journal.catch_up().await;
                if journal.trouble().is_some() {
                    pruning.abort();
                }
                pruning.await.ok();
            });
        }
    }

    /// Writes the saved state, and waits for that.
    pub fn checkpoint_now(&mut self) {
        self.settle_checkpoints();
        if self.is_past_kept(self.engine.saved().position.step) {
            self.start_checkpoint();
            self.settle_checkpoints();
        }
    }
}
