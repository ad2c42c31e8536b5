//! One round's sums on one server: the scores, and the gradient of each of its blocks.

use shoal_kernels::{add, all_finite};
use shoal_protocol::{Pass, Plan, Score, ShardRange};
use shoal_wire::Buffer;

use crate::merge::Merge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    NonFinite,
}

pub struct Round {
    pub plan: Plan,
    scores: Merge<Score>,
    /// Empty in validation.
    pub blocks: Vec<Merge<Buffer>>,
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

    /// Takes one block, by its place in the slice, of each piece of `shards`.
    pub fn push(&mut self, shards: ShardRange, place: usize, gradients: Vec<Buffer>) -> Result<(), Refusal> {
        let pieces = self.plan.summation.pieces(shards);
        let merge = self.blocks.get_mut(place).filter(|_| gradients.len() == pieces.clone().count());
        let merge = merge.ok_or(Refusal::Malformed)?;
        if !gradients.iter().all(|values| all_finite(values)) {
            return Err(Refusal::NonFinite);
        }
        // A sum that is whole stays as it is, since its norm may have been reported.
        if merge.total().is_none() {
            for (piece, gradient) in pieces.zip(gradients) {
                merge.insert(piece, gradient, |sum, other| add(sum, &other));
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
            self.scores.insert(piece, *score, |sum, other| *sum += other);
        }
        Ok(())
    }

    /// The score and each block's gradient, once every shard is in.
    pub fn total(&self) -> Option<(Score, impl Iterator<Item = &Buffer>)> {
        let score = self.scores.total().filter(|_| self.unfinished == 0)?;
        Some((*score, self.blocks.iter().filter_map(Merge::total)))
    }
}
