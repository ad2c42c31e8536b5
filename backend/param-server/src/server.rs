//! The weights, the optimizer's state, and the rounds that are being summed.

use std::{collections::HashMap, sync::Arc};

use shoal_kernels::{Update, all_finite, extrapolate, squared_norm};
use shoal_model::Optimizer;
use shoal_protocol::{Pass, Plan, Score, Stamp, Step, Task};
use shoal_wire::{Buffer, Pool};

use crate::merge::{Merge, Piece};

pub struct ParamServer {
    pool: Pool,
    weights: Arc<Buffer>,
    optimizer: Optimizer,
    rounds: HashMap<Stamp, (Plan, Merge)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// It belongs to another round or incarnation, and was dropped.
    Stale,
    Held,
    /// Every shard is in, and the round can be committed.
    Ready,
}

/// None of a refused push is merged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PushError {
    #[error("its pieces do not match its shards")]
    Malformed,
    #[error("it is not finite")]
    NonFinite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    #[error("the round is not ready, or was committed already")]
    NotReady,
    /// The old weights are kept, but the optimizer's state is spoilt.
    #[error("the update of step {0} is not finite")]
    NonFinite(Step),
}

impl ParamServer {
    pub fn new(weights: &[f32], optimizer: Optimizer) -> Self {
        let pool = Pool::new(weights.len());
        Self { weights: Arc::new(pool.copy(weights)), pool, optimizer, rounds: HashMap::new() }
    }

    pub fn weights(&self) -> &Arc<Buffer> {
        &self.weights
    }

    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    /// The weights after `steps` more updates that repeat the one since `before`, as far as momentum makes them.
    pub fn forecast(&self, before: &[f32], steps: u64) -> Arc<Buffer> {
        let (momentum, mut ahead) = (self.optimizer.momentum(), self.pool.take());
        let reach: f64 = (1..=steps as i32).map(|step| momentum.powi(step)).sum();
        extrapolate(before, &self.weights, reach as f32, &mut ahead);
        Arc::new(ahead)
    }

    pub fn open(&mut self, plan: Plan) {
        self.rounds.insert(plan.stamp, (plan, Merge::new(plan.summation)));
    }

    pub fn close(&mut self, stamp: Stamp) {
        self.rounds.remove(&stamp);
    }

    /// Takes a score for each piece of the task's shards and, in training, a gradient for each.
    pub fn push(
        &mut self,
        task: Task,
        scores: &[Score],
        gradients: Vec<Buffer>,
    ) -> Result<Pushed, PushError> {
        let Some((plan, merge)) = self.rounds.get_mut(&task.plan.stamp) else {
            return Ok(Pushed::Stale);
        };
        let pieces = plan.summation.pieces(task.shards);
        let expected = if plan.pass == Pass::Validate { 0 } else { scores.len() };
        if scores.len() != pieces.clone().count() || gradients.len() != expected {
            return Err(PushError::Malformed);
        }
        if !scores.iter().all(|score| score.loss.is_finite())
            || !gradients.iter().all(|values| all_finite(values))
        {
            return Err(PushError::NonFinite);
        }
        let mut gradients = gradients.into_iter();
        for (shards, &score) in pieces.zip(scores) {
            merge.add(Piece { shards, score, gradient: gradients.next() });
        }
        Ok(if merge.total().is_some() { Pushed::Ready } else { Pushed::Held })
    }

    /// Of a ready round's summed gradient. Zero if there is none.
    pub fn squared_norm(&self, stamp: Stamp) -> f64 {
        let gradient = self.rounds.get(&stamp).and_then(|(_, merge)| merge.total()?.gradient.as_deref());
        gradient.map_or(0.0, squared_norm)
    }

    /// Applies a ready round, once, to make the weights of `step`. Gives its score.
    pub fn commit(&mut self, stamp: Stamp, step: Step, lr: f64, clip: f64) -> Result<Score, CommitError> {
        let ready = self.rounds.get(&stamp).is_some_and(|(_, merge)| merge.total().is_some());
        let (plan, merge) =
            ready.then(|| self.rounds.remove(&stamp)).flatten().ok_or(CommitError::NotReady)?;
        let total = merge.total().ok_or(CommitError::NotReady)?;
        if let Some(gradient) = &total.gradient {
            let mut new = self.pool.take();
            let update =
                Update { gradient, scale: clip as f32 / plan.rows as f32, old: &self.weights, new: &mut new };
            if !self.optimizer.apply(step, lr, update) {
                return Err(CommitError::NonFinite(step));
            }
            self.weights = Arc::new(new);
        }
        Ok(total.score)
    }
}
