//! One round's sums on one server: the scores, and the gradient of each of its blocks.

use shoal_kernels::squared_norm;
use shoal_protocol::{Pass, Plan, Score, ShardRange};
use shoal_wire::{Buffer, Crew};

use crate::{merge::Merge, sum::Sum};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    NonFinite,
}

pub struct Round {
    pub plan: Plan,
    scores: Merge<Score>,
    /// Empty in validation.
    pub blocks: Vec<Merge<Sum>>,
    /// How many blocks still await some shard.
    unfinished: usize,
    pub reported: bool,
}

impl Round {
    pub fn new(plan: Plan, blocks: usize) -> Self {
        let unfinished = if plan.pass == Pass::Validate { 0 } else { blocks };
        let blocks = (0..unfinished).map(|_| Merge::new(plan.summation)).collect();
        Self { plan, scores: Merge::new(plan.summation), blocks, unfinished, reported: false }
    }

    /// Takes one block, by its place in the slice, of each piece of `shards`. It leaves up to
    /// `unadded` buffers of a sum for later.
    pub fn push(
        &mut self,
        shards: ShardRange,
        place: usize,
        mut gradients: Vec<Buffer>,
        unadded: usize,
    ) -> Result<(), Refusal> {
        let pieces = self.plan.summation.pieces(shards);
        let merge = self.blocks.get_mut(place).filter(|_| gradients.len() == pieces.clone().count());
        let merge = merge.ok_or(Refusal::Malformed)?;
        if !gradients.iter_mut().all(Buffer::is_finite) {
            return Err(Refusal::NonFinite);
        }
        // A sum that is whole stays as it is, since its norm may have been reported.
        if merge.total().is_none() {
            for (piece, gradient) in pieces.zip(gradients) {
                merge.insert(piece, Sum::Whole(gradient), |sum, other| sum.plus(other, unadded));
            }
            self.unfinished -= usize::from(merge.total().is_some());
        }
        Ok(())
    }

    /// Takes the score of each piece of `shards`, whose blocks must all have come.
    pub fn answer(&mut self, shards: ShardRange, scores: &[Score]) -> Result<(), Refusal> {
        let pieces = self.plan.summation.pieces(shards);
        if !scores.iter().all(|score| score.loss.is_finite()) {
            return Err(Refusal::NonFinite);
        }
        let whole = self.blocks.iter().all(|merge| pieces.clone().all(|piece| merge.holds(piece)));
        if !whole || scores.len() != pieces.clone().count() {
            return Err(Refusal::Malformed);
        }
        for (piece, score) in pieces.zip(scores) {
            self.scores.insert(piece, *score, |mut sum, other| {
                sum += other;
                sum
            });
        }
        Ok(())
    }

    /// Some once every shard is in, for every block.
    pub fn score(&self) -> Option<Score> {
        self.scores.total().filter(|_| self.unfinished == 0).copied()
    }

    /// Each block's, once there is a `score`.
    pub fn squared_norms(&mut self, crew: &Crew, helpers: usize) -> Vec<f64> {
        let summation = self.plan.summation;
        let measure = move |merge: Merge<Sum>| {
            let (gradient, mut merge) = (merge.into_total().settle(), Merge::new(summation));
            let norm = squared_norm(&gradient);
            merge.insert(summation.root(), Sum::Whole(gradient), |_, _| unreachable!("it was empty"));
            (merge, norm)
        };
        let norms;
        (self.blocks, norms) = crew.map(helpers, self.blocks.drain(..), measure).into_iter().unzip();
        norms
    }
}
