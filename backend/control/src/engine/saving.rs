//! Gathering the servers' slices into one whole state, and going back to the latest such state.

use std::{sync::Arc, time::Instant};

use shoal_protocol::{Ticket, ToServer, Validation};
use shoal_store::Checkpoint;
use shoal_wire::Buffer;

use super::Engine;

pub struct Save {
    ticket: Ticket,
    /// Its vectors are filled in as their blocks come.
    checkpoint: Checkpoint,
    best: Option<Validation>,
    missing: usize,
}

impl Engine {
    pub fn saved(&self) -> &Arc<Checkpoint> {
        &self.saved
    }

    /// Has `saved` catch up with the position, without holding up a step. It has, or a server has been lost,
    /// once the ticket is no longer awaited.
    pub fn save(&mut self) -> Ticket {
        let newest = self.saves.back().map_or(&*self.saved, |save| &save.checkpoint);
        if newest.position != self.position && self.servers.are_loaded() {
            let (zeros, ticket) = (|| vec![0.0; self.saved.weights.len()], Ticket(self.ticket.0 + 1));
            let checkpoint = Checkpoint {
                position: self.position,
                unfinished: self.coordinator.unfinished(),
                weights: zeros(),
                optimizer: self.saved.optimizer.iter().map(|_| zeros()).collect(),
                latest: self.latest.clone(),
                best: None,
            };
            let missing = self.servers.layout().blocks();
            self.saves.push_back(Save { ticket, checkpoint, best: self.best.clone(), missing });
            self.ticket = ticket;
            self.order_all(ToServer::Save(ticket));
        }
        self.ticket
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.saves.front().is_some_and(|save| save.ticket.0 <= ticket.0)
    }

    pub(super) fn gather(&mut self, ticket: Ticket, block: usize, tensors: &[Buffer]) {
        let Some(save) = self.saves.iter_mut().find(|save| save.ticket == ticket) else { return };
        let Checkpoint { weights, optimizer, .. } = &mut save.checkpoint;
        for (vector, tensor) in [weights].into_iter().chain(optimizer).zip(tensors) {
            vector[self.servers.layout().values(block)].copy_from_slice(tensor);
        }
        save.missing -= 1;
        if let Some(Save { mut checkpoint, best, .. }) = self.saves.pop_front_if(|save| save.missing == 0) {
            // Each new best validation starts a save, so its weights are these or were saved before.
            let earlier = self.saved.best.clone().filter(|(earlier, _)| Some(earlier) == best.as_ref());
            checkpoint.best = earlier.or_else(|| Some((best?, checkpoint.weights.clone())));
            self.replay.trim(checkpoint.position.step);
            self.saved = Arc::new(checkpoint);
        }
    }

    /// A reproducible run computes the steps since the saved state again, in silence. Any other is rewound.
    pub(super) fn restore(&mut self, now: Instant) {
        let Checkpoint { position, unfinished, latest, best, .. } = &*self.saved;
        (self.position, self.latest, self.best) =
            (*position, latest.clone(), best.as_ref().map(|(best, _)| best.clone()));
        self.forecasts = false;
        self.coordinator.restore(self.config.incarnation, *position, unfinished);
        self.clear_validation();
        self.saves.clear();
        self.sums.clear();
        self.ledgers.values_mut().for_each(|ledger| *ledger = Default::default());
        self.count_servers(now);
        if !self.reproducible {
            self.rewind("the run is not reproducible, so its steps since the checkpoint cannot be repeated");
        }
    }
}
