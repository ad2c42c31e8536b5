//! A run's last acts: letting its workers go, and storing its model or a checkpoint.

use std::{io, path::Path};

use sha2::{Digest, Sha256};
use shoal_protocol::{RunState, Time};
use shoal_store::write_atomically;

use super::{departures::Departure, driver::Driver, servers::End};

pub enum Ending {
    Completed,
    Stopped,
    Failed(String),
    /// The server is shutting down, and the next one goes on with the run.
    Suspended,
}

impl Driver<'_> {
    /// Takes no more steps. The run ends once its state has come from the parameter servers.
    pub fn conclude(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.engine.coordinator.halt();
            self.ending = Some((ending, self.engine.save()));
        }
    }

    /// A replay is finished first if there are workers for it, so that the model has every step.
    pub fn try_to_stop(&mut self) {
        let staffed = self.headcount() >= self.recorder.run.spec.workers.min.max(1)
            && self.pools.given_up("workers").is_none()
            && self.servers.are_coming()
            && self.lease.is_granted();
        if !(self.engine.is_replaying() && staffed) {
            self.conclude(Ending::Stopped);
        }
    }

    /// The run completes only once its model is stored. Until then it can still be stopped or downloaded.
    pub fn try_to_complete(&mut self) {
        let ticket = self.engine.save();
        self.drain_outputs();
        if self.engine.awaits(ticket) || std::mem::replace(&mut self.tried_to_complete, true) {
            return;
        }
        match self.store_models() {
            Ok(()) => self.conclude(Ending::Completed),
            Err(error) => {
                let reason =
                    format!("its model cannot be stored ({}); it completes when it can", error.kind());
                self.recorder.set_state(RunState::Paused, Some(reason));
            }
        }
    }

    pub fn end(mut self, ending: Ending) {
        let (state, reason, farewell) = match ending {
            Ending::Completed => (RunState::Completed, None, "the run has completed"),
            Ending::Stopped => {
                self.engine.rewind("it was stopped before it could repeat its steps since the checkpoint");
                self.drain_outputs();
                (RunState::Stopped, Some("it was stopped on request".to_owned()), "the run was stopped")
            }
            Ending::Failed(mut reason) => {
                let step = self.engine.saved().position.step;
                if step < self.engine.frontier() {
                    reason += &format!("; its model is that of step {step}");
                }
                (RunState::Failed, Some(reason), "the run has failed")
            }
            Ending::Suspended => return self.suspend(),
        };
        self.let_go(|| Departure::RunEnded(farewell.to_owned()));
        self.end_servers(|| End::RunEnded(farewell.to_owned()));
        self.settle_checkpoints();
        if state != RunState::Completed
            && let Err(error) = self.store_models()
        {
            // A stop may be the user's way to free the disk, so it does not wait for space.
            self.recorder.warn(format!("the model was not stored: {error}"));
        }
        (self.recorder.run.bytes, self.recorder.run.finished_at) = (self.folder.bytes(), Some(Time::now()));
        self.recorder.set_state(state, reason);
    }

    fn suspend(mut self) {
        self.checkpoint_now();
        self.let_go(|| Departure::ServerClosing);
        self.end_servers(|| End::ServerClosing);
        if self.recorder.run.state != RunState::Paused {
            self.recorder.set_state(RunState::Waiting, Some("the server has shut down".to_owned()));
        }
        self.recorder.save();
    }

    fn let_go(&mut self, how: impl Fn() -> Departure) {
        while let Some(worker) = self.roster.keys().next().copied() {
            self.part(worker, how());
        }
    }

    fn store_models(&mut self) -> io::Result<()> {
        let saved = self.engine.saved();
        if let Some((_, best)) = &saved.best {
            self.store_model(&self.folder.best_model(), best)?;
        }
        self.recorder.run.weights_sha256 = Some(self.store_model(&self.folder.last_model(), &saved.weights)?);
        self.recorder.run.best_validation = saved.best.as_ref().map(|(best, _)| *best);
        Ok(())
    }

    /// Gives the file's hash.
    fn store_model(&self, path: &Path, weights: &[f32]) -> io::Result<String> {
        let file = self.blueprint.network.to_safetensors(weights);
        write_atomically(&self.folder.scratch, path, |out| out.write_all(&file))?;
        Ok(hex::encode(Sha256::digest(&file)))
    }
}
