//! Ranges of shards, and the fixed binary tree that their gradients are summed along.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Part `index` of `total` things cut into `parts` contiguous parts. The first `total % parts` get one more.
pub fn balanced(total: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |part: usize| part * (total / parts) + part.min(total % parts);
    edge(index)..edge(index + 1)
}

/// The shards from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct ShardRange {
    pub start: u32,
    pub end: u32,
}

impl ShardRange {
    pub fn new(start: u32, end: u32) -> Self {
        Self { start, end }
    }

    pub fn len(self) -> u32 {
        self.end.saturating_sub(self.start)
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The children of a node of the tree.
    pub fn halves(self) -> (Self, Self) {
        let middle = self.start + self.len().next_power_of_two() / 2;
        (Self::new(self.start, middle), Self::new(middle, self.end))
    }

    /// Part `index` of this range cut into `parts` balanced parts.
    pub fn part(self, parts: usize, index: usize) -> Self {
        let part = balanced(self.len() as usize, parts, index);
        Self::new(self.start + part.start as u32, self.start + part.end as u32)
    }
}

impl fmt::Display for ShardRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// How a step's shards are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summation {
    pub shards: u32,
    /// Follow the tree that splits each node at the largest power of two below its length.
    /// Otherwise any adjacent ranges may be added.
    pub along_tree: bool,
}

impl Summation {
    pub fn root(self) -> ShardRange {
        ShardRange::new(0, self.shards)
    }

    /// The rows of a batch of `rows` that belong to `range`.
    pub fn rows(self, rows: usize, range: ShardRange) -> Range<usize> {
        let edge = |shard: u32| balanced(rows, self.shards as usize, shard as usize).start;
        edge(range.start)..edge(range.end)
    }

    /// Whether the sum over `range` may be formed: any range, or only a node of the tree.
    pub fn is_piece(self, range: ShardRange) -> bool {
        if range.is_empty() || range.end > self.shards {
            return false;
        }
        // A node is an aligned power of two, cut short only by the last shard.
        let span = range.len().next_power_of_two();
        !self.along_tree
            || (range.start.is_multiple_of(span) && (range.len() == span || range.end == self.shards))
    }

    /// The fewest pieces that cover `range`, in order.
    pub fn pieces(self, range: ShardRange) -> impl Iterator<Item = ShardRange> + Clone {
        let mut start = range.start;
        std::iter::from_fn(move || {
            let mut piece = ShardRange::new(start, range.end.min(self.shards));
            while !piece.is_empty() && !self.is_piece(piece) {
                piece = piece.halves().0;
            }
            start = piece.end;
            (!piece.is_empty()).then_some(piece)
        })
    }

    /// The piece that `left + right` makes, if they may be added.
    pub fn join(self, left: ShardRange, right: ShardRange) -> Option<ShardRange> {
        let both = ShardRange::new(left.start, right.end);
        (left.end == right.start && self.is_piece(both)).then_some(both)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(shards: u32) -> Summation {
        Summation { shards, along_tree: true }
    }

    /// Every node with its children, from the tree's recursive definition.
    fn nodes(node: ShardRange, found: &mut Vec<(ShardRange, Option<(ShardRange, ShardRange)>)>) {
        let middle = node.start + node.len().next_power_of_two() / 2;
        let children = (node.len() > 1)
            .then(|| (ShardRange::new(node.start, middle), ShardRange::new(middle, node.end)));
        found.push((node, children));
        if let Some((left, right)) = children {
            nodes(left, found);
            nodes(right, found);
        }
    }

    #[test]
    fn only_nodes_are_pieces_and_only_siblings_join() {
        for shards in 1..=33 {
            let (sum, mut all) = (tree(shards), Vec::new());
            nodes(sum.root(), &mut all);
            for range in (0..=shards).flat_map(|a| (a..=shards + 1).map(move |b| ShardRange::new(a, b))) {
                assert_eq!(sum.is_piece(range), all.iter().any(|(node, _)| *node == range), "{range}");
            }
            for (left, _) in &all {
                for (right, _) in &all {
                    let parent = all.iter().find(|(_, children)| *children == Some((*left, *right)));
                    assert_eq!(sum.join(*left, *right), parent.map(|(node, _)| *node));
                }
            }
        }
    }

    #[test]
    fn pieces_cover_a_range_and_no_two_could_be_one() {
        for shards in 1..=33 {
            for range in (0..shards).flat_map(|a| (a + 1..=shards).map(move |b| ShardRange::new(a, b))) {
                let pieces: Vec<_> = tree(shards).pieces(range).collect();
                assert_eq!((pieces[0].start, pieces[pieces.len() - 1].end), (range.start, range.end));
                assert!(pieces.iter().all(|piece| tree(shards).is_piece(*piece)));
                for pair in pieces.windows(2) {
                    assert_eq!(pair[0].end, pair[1].start);
                    assert_eq!(tree(shards).join(pair[0], pair[1]), None);
                }
            }
        }
    }

    #[test]
    fn three_workers_on_eight_shards_push_five_pieces_or_three_sums() {
        let count = |sum: Summation| (0..3).flat_map(|i| sum.pieces(sum.root().part(3, i))).count();
        assert_eq!(count(tree(8)), 5);
        assert_eq!(count(Summation { shards: 8, along_tree: false }), 3);
    }

    #[test]
    fn the_first_parts_take_the_remainder() {
        let parts: Vec<_> = (0..4).map(|i| balanced(6, 4, i)).collect();
        assert_eq!(parts, [0..2, 2..4, 4..5, 5..6]);
        assert_eq!(balanced(2, 3, 2), 2..2);
    }
}
