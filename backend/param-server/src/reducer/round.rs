//! One round's sums on one server: the loss, and the gradient of each of the server's blocks.

use shoal_buffers::{Buffer, HelperPool};
use shoal_kernels::squared_norm;
use shoal_protocol::{LossSum, Pass, RoundPlan, ShardRange};

use super::{lazy_sum::LazySum, tree_sum::TreeSum};

/// Why a worker's result was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Malformed,
    NonFinite,
}

/// The sums over every shard of a training round.
pub struct RoundSum {
    pub loss: LossSum,
    /// The gradient of each of the server's blocks, in order.
    pub gradients: Vec<LazySum>,
}

pub struct Round {
    plan: RoundPlan,
    loss: TreeSum<LossSum>,
    /// A validation round has no gradients, so this is empty in one.
    gradients: Vec<TreeSum<LazySum>>,
    /// The number of blocks that still lack some shard.
    incomplete_blocks: usize,
    is_ready: bool,
}

impl Round {
    pub fn new(plan: RoundPlan, blocks: usize) -> Self {
        let blocks = if plan.pass == Pass::Validate { 0 } else { blocks };
        Self {
            plan,
            loss: TreeSum::new(plan.summation),
            gradients: (0..blocks).map(|_| TreeSum::new(plan.summation)).collect(),
            incomplete_blocks: blocks,
            is_ready: false,
        }
    }

    pub fn plan(&self) -> RoundPlan {
        self.plan
    }

    /// Whether the round was reported ready. Other servers may have committed it by now, so nothing more may be added.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Adds one gradient for each piece of `shards` to the block at `index` in the slice. Up to `max_unadded` buffers
    /// of a sum are left to be added later.
    pub fn add_gradients(
        &mut self,
        shards: ShardRange,
        index: usize,
        mut gradients: Vec<Buffer>,
        max_unadded: usize,
    ) -> Result<(), Rejection> {
        let pieces = self.plan.summation.pieces(shards);
        let sum = self.gradients.get_mut(index).ok_or(Rejection::Malformed)?;
        if gradients.len() != pieces.clone().count() {
            return Err(Rejection::Malformed);
        }
        if !gradients.iter_mut().all(Buffer::is_finite) {
            return Err(Rejection::NonFinite);
        }
        if sum.total().is_some() {
            return Ok(());
        }
        for (piece, gradient) in pieces.zip(gradients) {
            sum.insert(piece, LazySum::Value(gradient), |left, right| left.plus(right, max_unadded));
        }
        if sum.total().is_some() {
            self.incomplete_blocks -= 1;
        }
        Ok(())
    }

    /// Adds the loss of each piece of `shards`. Their gradients must all have arrived before.
    pub fn add_losses(&mut self, shards: ShardRange, losses: &[LossSum]) -> Result<(), Rejection> {
        let pieces = self.plan.summation.pieces(shards);
        if !losses.iter().all(|sum| sum.loss.is_finite()) {
            return Err(Rejection::NonFinite);
        }
        let has_gradients = self.gradients.iter().all(|sum| pieces.clone().all(|piece| sum.contains(piece)));
        if !has_gradients || losses.len() != pieces.clone().count() {
            return Err(Rejection::Malformed);
        }
        for (piece, loss) in pieces.zip(losses) {
            self.loss.insert(piece, *loss, |mut left, right| {
                left += right;
                left
            });
        }
        Ok(())
    }

    /// Returns the round's loss the first time that it is called with every shard's gradients and loss in.
    pub fn mark_ready_if_complete(&mut self) -> Option<LossSum> {
        if self.is_ready || self.incomplete_blocks > 0 {
            return None;
        }
        let loss = *self.loss.total()?;
        self.is_ready = true;
        Some(loss)
    }

    pub fn received_shards(&self, index: usize) -> u32 {
        self.gradients[index].received_shards()
    }

    /// Returns the squared norm of each block's gradient. The round must be ready.
    pub fn squared_norms(&mut self, helpers: &HelperPool, max_helpers: usize) -> Vec<f64> {
        let summation = self.plan.summation;
        let measure = move |sum: TreeSum<LazySum>| {
            let gradient = sum.into_total().evaluate();
            let norm = squared_norm(&gradient);
            (TreeSum::from_total(summation, LazySum::Value(gradient)), norm)
        };
        let (gradients, norms) =
            helpers.map(max_helpers, self.gradients.drain(..), measure).into_iter().unzip();
        self.gradients = gradients;
        norms
    }

    /// Returns `None` for a validation round, and for a round that is not ready.
    pub fn into_sum(self) -> Option<RoundSum> {
        if self.plan.pass == Pass::Validate || !self.is_ready {
            return None;
        }
        let gradients = self.gradients.into_iter().map(TreeSum::into_total).collect();
        Some(RoundSum { loss: self.loss.into_total(), gradients })
    }
}
