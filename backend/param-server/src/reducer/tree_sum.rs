//! Adds pieces as they arrive, so that each shard counts once whatever the order and however often it is sent.
//!
//! With four shards the sum is always (g0+g1)+(g2+g3). If g1 and g2+g3 arrive first, they are both held, since they
//! are not siblings. When g0 arrives it is added to g1, and that sum to g2+g3.

use std::collections::BTreeMap;

use shoal_protocol::{ShardRange, Summation};

pub struct TreeSum<Value> {
    summation: Summation,
    /// The disjoint pieces that have no sibling yet, by their first shard.
    pieces: BTreeMap<u32, (ShardRange, Value)>,
}

impl<Value> TreeSum<Value> {
    pub fn new(summation: Summation) -> Self {
        Self { summation, pieces: BTreeMap::new() }
    }

    pub fn from_total(summation: Summation, total: Value) -> Self {
        Self { summation, pieces: BTreeMap::from([(0, (summation.root(), total))]) }
    }

    /// Inserts a piece, and adds it to its siblings. It is ignored if it lies within a piece that is held, and it
    /// replaces the held pieces that lie within it.
    pub fn insert(&mut self, mut shards: ShardRange, mut value: Value, add: impl Fn(Value, Value) -> Value) {
        let starting_before_end = self.pieces.range(..shards.end).rev().map(|(_, (held, _))| *held);
        let mut overlapping = starting_before_end.take_while(|held| held.end > shards.start);
        if overlapping.any(|held| held == shards || !shards.contains(held)) {
            return;
        }
        self.pieces.extract_if(shards.start..shards.end, |_, _| true).for_each(drop);

        while let Some((sibling, parent)) = self.find_sibling(shards) {
            let (_, other) = self.pieces.remove(&sibling.start).expect("it was just found");
            // Addition commutes, so it does not matter which of the two is on the left.
            value = add(value, other);
            shards = parent;
        }
        self.pieces.insert(shards.start, (shards, value));
    }

    /// Returns a held piece that `shards` may be added to, and the piece that their sum makes.
    fn find_sibling(&self, shards: ShardRange) -> Option<(ShardRange, ShardRange)> {
        if let Some((_, (left, _))) = self.pieces.range(..shards.start).next_back()
            && let Some(parent) = self.summation.join(*left, shards)
        {
            return Some((*left, parent));
        }
        let (right, _) = self.pieces.get(&shards.end)?;
        Some((*right, self.summation.join(shards, *right)?))
    }

    /// Removes and returns the held pieces for which `is_wanted` is true.
    pub fn extract(
        &mut self,
        is_wanted: impl Fn(ShardRange) -> bool,
    ) -> impl Iterator<Item = (ShardRange, Value)> {
        self.pieces.extract_if(.., move |_, (piece, _)| is_wanted(*piece)).map(|(_, held)| held)
    }

    pub fn contains(&self, piece: ShardRange) -> bool {
        self.pieces.range(..=piece.start).next_back().is_some_and(|(_, (held, _))| held.contains(piece))
    }

    pub fn received_shards(&self) -> u32 {
        self.pieces.values().map(|(shards, _)| shards.len()).sum()
    }

    /// Returns the sum over every shard, once they have all arrived.
    pub fn total(&self) -> Option<&Value> {
        let (shards, value) = self.pieces.get(&0)?;
        (*shards == self.summation.root()).then_some(value)
    }

    /// Panics unless there is a `total`.
    pub fn into_total(mut self) -> Value {
        let root = self.pieces.remove(&0).filter(|(shards, _)| *shards == self.summation.root());
        root.expect("every shard has arrived").1
    }
}
