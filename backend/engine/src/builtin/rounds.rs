//! What the servers have reported of each open round.

use std::collections::{BTreeMap, HashMap};

use shoal_protocol::{LossSum, RoundId, RowOutcome, Task, TaskAnswer};

/// The results of a round that every server has reported ready.
#[derive(Default)]
pub struct RoundResults {
    pub loss: LossSum,
    /// The outcome of each validated row, by its index in the batch, so that a row that is computed twice counts once.
    pub outcomes: BTreeMap<usize, RowOutcome>,
}

#[derive(Default)]
pub struct OpenRounds {
    rounds: HashMap<RoundId, OpenRound>,
}

#[derive(Default)]
struct OpenRound {
    results: RoundResults,
    /// For each slot that is ready, the squared norm of each of its blocks' gradients.
    squared_norms: BTreeMap<usize, Vec<f64>>,
}

impl OpenRounds {
    pub fn open(&mut self, round_id: RoundId) {
        self.rounds.insert(round_id, OpenRound::default());
    }

    pub fn close(&mut self, round_id: RoundId) {
        self.rounds.remove(&round_id);
    }

    pub fn clear(&mut self) {
        self.rounds.clear();
    }

    pub fn add_validation_results(&mut self, answer: &TaskAnswer) {
        let Task { plan, shards } = answer.task;
        let Some(OpenRound { results, .. }) = self.rounds.get_mut(&plan.round_id) else { return };
        let rows = plan.summation.rows(plan.rows as usize, shards);
        results.outcomes.extend(rows.zip(answer.outcomes.iter().copied()));
    }

    /// Records that the sum of the server in `slot` is complete. Once that holds for all `slots`, returns the norm of the
    /// mean gradient, which is 0 for a run that does not clip it.
    pub fn add_server_sum(
        &mut self,
        round_id: RoundId,
        slot: usize,
        loss: LossSum,
        squared_norms: Vec<f64>,
        slots: usize,
    ) -> Option<f64> {
        let round = self.rounds.get_mut(&round_id)?;
        // Every server sums the loss. With the tree turned off, their sums may differ in the last bits, so one slot's is used.
        if slot == 0 {
            round.results.loss = loss;
        }
        round.squared_norms.insert(slot, squared_norms);
        if round.squared_norms.len() < slots {
            return None;
        }
        // This adds in the order of the blocks, so the result does not depend on the number of servers.
        let squared_norm: f64 = round.squared_norms.values().flatten().sum();
        Some(squared_norm.sqrt() / round.results.loss.divisor())
    }

    /// Closes a round that is being committed.
    pub fn take_results(&mut self, round_id: RoundId) -> RoundResults {
        self.rounds.remove(&round_id).expect("only an open round is committed").results
    }
}
