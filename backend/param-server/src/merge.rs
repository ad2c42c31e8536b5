//! Adds pieces up as they come, so that each shard counts once whatever the order and the repeats.

use std::collections::BTreeMap;

use shoal_protocol::{Score, ShardRange, Summation};
use shoal_wire::Buffer;

pub struct Piece {
    pub shards: ShardRange,
    pub score: Score,
    /// None in validation.
    pub gradient: Option<Buffer>,
}

pub struct Merge {
    summation: Summation,
    /// Disjoint, by their first shard.
    held: BTreeMap<u32, Piece>,
}

impl Merge {
    pub fn new(summation: Summation) -> Self {
        Self { summation, held: BTreeMap::new() }
    }

    /// A piece inside a held one is ignored, a piece that contains held ones replaces them, and
    /// only siblings are added.
    pub fn add(&mut self, mut piece: Piece) {
        let ShardRange { start, end } = piece.shards;
        let overlapping = self.held.range(..end).rev().take_while(|(_, held)| held.shards.end > start);
        if overlapping
            .into_iter()
            .any(|(_, held)| held.shards == piece.shards || !piece.shards.contains(held.shards))
        {
            return;
        }
        self.held.extract_if(start..end, |_, _| true).for_each(drop);

        loop {
            let left = self.held.range(..piece.shards.start).next_back().map(|(_, left)| left.shards);
            let right = self.held.get(&piece.shards.end).map(|right| right.shards);
            let joined = (left.and_then(|left| Some((left, self.summation.join(left, piece.shards)?))))
                .or_else(|| right.and_then(|right| Some((right, self.summation.join(piece.shards, right)?))));
            let Some((sibling, both)) = joined else { break };
            let sibling = self.held.remove(&sibling.start).expect("it was just found");
            // Addition commutes, so it does not matter which of the two holds the sum.
            piece.shards = both;
            piece.score += sibling.score;
            if let (Some(sum), Some(other)) = (&mut piece.gradient, &sibling.gradient) {
                shoal_kernels::add(sum, other);
            }
        }
        self.held.insert(piece.shards.start, piece);
    }

    /// The sum over every shard, once they have all come.
    pub fn total(&self) -> Option<&Piece> {
        self.held.get(&0).filter(|piece| piece.shards == self.summation.root())
    }
}
