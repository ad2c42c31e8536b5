//! Saving the model's state, and going back to the saved state when a parameter server or a fused trainer is lost.
//!
//! After going back, a reproducible run *replays*: it repeats the steps since the saved state without reporting them,
//! and checks that each gives the loss that it gave before. Any other run is *rewound*: those steps no longer count.

use std::time::Instant;

use shoal_param_server::SavedBlock;
use shoal_protocol::{ParamServerAddress, RequestId, ToParamServer};
use shoal_store::Checkpoint;

use super::BuiltinEngine;
use crate::{EngineOutput, RewindReason};

impl BuiltinEngine {
    /// Gives the engine the checkpoint that it was created from, now with its vectors.
    pub fn supply_weights(&mut self, checkpoint: Checkpoint, now: Instant) {
        self.saves.supply_weights(checkpoint);
        self.load_servers_if_ready(now);
    }

    /// Frees the weights and the optimizer's state, until `supply_weights`. The saved state must be up to date.
    pub fn unload_weights(&mut self, now: Instant) {
        self.take_state_from_trainer(now);
        self.saves.drop_weights();
        if self.servers.embedded().is_some() {
            self.servers.assign_slices(self.config.incarnation, self.position.step, &mut self.outputs);
        }
        self.go_back_to_saved_state(now);
    }

    /// Starts bringing `saved` up to the current position, without holding up a step. `EngineStatus::is_saving` says
    /// when that is over.
    pub(crate) fn save(&mut self, now: Instant) -> RequestId {
        // A burst cannot be abandoned, so a save waits for its end and includes its steps.
        let is_in_burst = self.coordinator.is_in_burst();
        let is_behind = is_in_burst || self.saves.newest_position() != self.position;
        if is_behind && self.servers.are_loaded() && self.fused.waiting_save.is_none() {
            let request = self.saves.begin(self.checkpoint_header(), self.validator.best().cloned());
            if is_in_burst || self.coordinator.is_server_behind() {
                self.fused.waiting_save = Some(request);
                self.fetch_state(now);
            } else {
                self.servers.broadcast(ToParamServer::Save(request), &mut self.outputs);
            }
        }
        self.saves.last_request()
    }

    /// Returns the checkpoint of the present position, without its vectors.
    pub(super) fn checkpoint_header(&self) -> Checkpoint {
        Checkpoint {
            position: self.position,
            unfinished: self.coordinator.unfinished_batches(),
            latest: self.validator.latest().cloned(),
            ..Checkpoint::default()
        }
    }

    /// When the last slot is filled, every server is loaded with the saved state.
    pub(crate) fn handle_server_joined(&mut self, slot: usize, address: ParamServerAddress, now: Instant) {
        self.servers.fill(slot, address);
        self.load_servers_if_ready(now);
    }

    /// Holds training and saves, so that this server can leave. Once the returned save is over, losing the server costs
    /// no step.
    pub(crate) fn drain_server(&mut self, slot: usize, now: Instant) -> RequestId {
        self.servers.mark_leaving(slot);
        self.report_server_count(now);
        self.save(now)
    }

    /// Goes back to the saved state. Training goes on when the slot is filled again.
    pub(crate) fn handle_server_lost(&mut self, slot: usize, now: Instant) {
        self.servers.vacate(slot);
        if self.servers.are_loaded() {
            self.go_back_to_saved_state(now);
        }
        self.report_server_count(now);
    }

    /// No step follows until the servers are loaded again.
    pub(super) fn go_back_to_saved_state(&mut self, now: Instant) {
        self.unload_servers();
        self.config.incarnation = self.config.incarnation.next();
        self.restore_saved_state(now);
    }

    pub(crate) fn mark_irreproducible(&mut self) {
        self.is_reproducible = false;
    }

    pub(crate) fn rewind(&mut self, reason: RewindReason) {
        let step = self.position.step;
        if self.replay.forget_after(step) {
            self.outputs.push_back(EngineOutput::Rewound { step, reason });
        }
    }

    pub(super) fn handle_saved_block(&mut self, slot: usize, block: SavedBlock) {
        let vectors = 1 + self.saves.latest().optimizer.len();
        if block.vectors.len() != vectors || !self.servers.owns(slot, &block) {
            return self.outputs.push_back(EngineOutput::MalformedSave { slot });
        }
        if let Some(previous) = self.saves.add_block(block, self.servers.blocks()) {
            self.replay.forget_before(self.saves.latest().position.step);
            self.outputs.push_back(EngineOutput::Saved { previous });
        }
    }

    pub(super) fn restore_saved_state(&mut self, now: Instant) {
        let saved = self.saves.latest();
        self.position = saved.position;
        self.has_forecast = false;
        self.coordinator.restore(self.config.incarnation, saved.position, &saved.unfinished);
        self.validator.restore(saved);
        self.rounds.clear();
        self.tasks.reset();
        self.report_server_count(now);
        if !self.is_reproducible {
            self.rewind(RewindReason::NotReproducible);
        }
    }

    pub(super) fn unload_servers(&mut self) {
        self.saves.cancel_pending();
        self.servers.unload(self.position.step, &mut self.outputs);
    }

    pub(super) fn load_servers_if_ready(&mut self, now: Instant) {
        if self.saves.has_weights() && self.servers.serving() == self.servers.slots() {
            self.servers.load(self.saves.latest(), self.config.incarnation, &mut self.outputs);
            for worker in self.tasks.workers() {
                self.servers.send_addresses(worker, self.config.incarnation, &mut self.outputs);
            }
        }
        self.report_server_count(now);
    }

    fn report_server_count(&mut self, now: Instant) {
        let serving = if self.saves.has_weights() { self.servers.serving() } else { 0 };
        self.coordinator.handle_server_count(serving as u32, self.servers.slots() as u32, now);
    }
}
