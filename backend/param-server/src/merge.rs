//! Adds pieces up as they come, so that each shard counts once whatever the order and the repeats.

use std::collections::BTreeMap;

use shoal_protocol::{ShardRange, Summation};

pub struct Merge<Sum> {
    summation: Summation,
    /// Disjoint, by their first shard.
    held: BTreeMap<u32, (ShardRange, Sum)>,
}

impl<Sum> Merge<Sum> {
    pub fn new(summation: Summation) -> Self {
        Self { summation, held: BTreeMap::new() }
    }

    /// A piece inside a held one is ignored, a piece that contains held ones replaces them, and
    /// only siblings are added.
    pub fn insert(&mut self, mut shards: ShardRange, mut sum: Sum, add: impl Fn(Sum, Sum) -> Sum) {
        let before = self.held.range(..shards.end).rev().map(|(_, (held, _))| *held);
        if before
            .take_while(|held| held.end > shards.start)
            .any(|held| held == shards || !shards.contains(held))
        {
            return;
        }
        self.held.extract_if(shards.start..shards.end, |_, _| true).for_each(drop);

        loop {
            let left = self.held.range(..shards.start).next_back().map(|(_, (left, _))| *left);
            let right = self.held.get(&shards.end).map(|(right, _)| *right);
            let joined = (left.and_then(|left| Some((left, self.summation.join(left, shards)?))))
                .or_else(|| right.and_then(|right| Some((right, self.summation.join(shards, right)?))));
            let Some((sibling, both)) = joined else { break };
            // Addition commutes, so it does not matter which of the two holds the sum.
            sum = add(sum, self.held.remove(&sibling.start).expect("it was just found").1);
            shards = both;
        }
        self.held.insert(shards.start, (shards, sum));
    }

    pub fn holds(&self, piece: ShardRange) -> bool {
        self.held.range(..=piece.start).next_back().is_some_and(|(_, (held, _))| held.contains(piece))
    }

    /// How many shards have come.
    pub fn received(&self) -> u32 {
        self.held.values().map(|(shards, _)| shards.len()).sum()
    }

    /// The sum over every shard, once they have all come.
    pub fn total(&self) -> Option<&Sum> {
        self.held.get(&0).filter(|(shards, _)| *shards == self.summation.root()).map(|(_, sum)| sum)
    }

    /// Panics unless there is a `total`.
    pub fn into_total(mut self) -> Sum {
        let total = self.held.remove(&0).filter(|(shards, _)| *shards == self.summation.root());
        total.expect("every shard has come").1
    }
}
