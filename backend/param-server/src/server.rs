//! The weights, the optimizer's state, and the round that is being summed.

use std::sync::Arc;

use shoal_kernels::{Update, all_finite};
use shoal_model::Optimizer;
use shoal_protocol::{Pass, Plan, Score, Stamp, Step, Summation, Task};
use shoal_wire::{Buffer, Pool};

use crate::merge::{Merge, Piece};

pub struct ParamServer {
    summation: Summation,
    pool: Pool,
    weights: Arc<Buffer>,
    optimizer: Optimizer,
    round: Option<(Plan, Merge)>,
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
    pub fn new(summation: Summation, weights: &[f32], optimizer: Optimizer) -> Self {
        let pool = Pool::new(weights.len());
        Self { summation, weights: Arc::new(pool.copy(weights)), pool, optimizer, round: None }
    }

    pub fn weights(&self) -> &Arc<Buffer> {
        &self.weights
    }

    pub fn optimizer(&self) -> &Optimizer {
        &self.optimizer
    }

    pub fn open(&mut self, plan: Plan) {
        self.round = Some((plan, Merge::new(self.summation)));
    }

    /// Takes a score for each piece of the task's shards and, in training, a gradient for each.
    pub fn push(
        &mut self,
        task: Task,
        scores: &[Score],
        gradients: Vec<Buffer>,
    ) -> Result<Pushed, PushError> {
        let Some((plan, merge)) = self.round.as_mut().filter(|(plan, _)| plan.stamp == task.plan.stamp)
        else {
            return Ok(Pushed::Stale);
        };
        let pieces = self.summation.pieces(task.shards);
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

    /// Applies a ready round, once, and gives its score.
    pub fn commit(&mut self, stamp: Stamp, lr: f64) -> Result<Score, CommitError> {
        let ready = self.round.take_if(|(plan, merge)| plan.stamp == stamp && merge.total().is_some());
        let (plan, merge) = ready.ok_or(CommitError::NotReady)?;
        let total = merge.total().ok_or(CommitError::NotReady)?;
        if let Some(gradient) = &total.gradient {
            let (step, mut new) = (plan.version.next(), self.pool.take());
            let update =
                Update { gradient, scale: (plan.rows as f32).recip(), old: &self.weights, new: &mut new };
            if !self.optimizer.apply(step, lr, update) {
                return Err(CommitError::NonFinite(step));
            }
            self.weights = Arc::new(new);
        }
        Ok(total.score)
    }
}
