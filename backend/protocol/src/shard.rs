//! Ranges of shards, and the fixed binary tree along which their gradients are summed.
//!
//! With four shards the sum is always (g0+g1)+(g2+g3). A *piece* is a range of shards whose sum may be formed, which
//! is a node of that tree. A worker that holds shards 1 to 3 sends two pieces, g1 and g2+g3, so the result does not
//! depend on who computed what.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Cuts `total` items into `parts` contiguous ranges, and returns the one at `index`. The first `total % parts`
/// ranges have one item more than the rest.
pub fn balanced_part(total: usize, parts: usize, index: usize) -> Range<usize> {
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

    /// Returns the two children of this node of the tree.
    pub fn halves(self) -> (Self, Self) {
        let middle = self.start + self.len().next_power_of_two() / 2;
        (Self::new(self.start, middle), Self::new(middle, self.end))
    }

    /// Cuts this range into `parts` balanced ranges, and returns the one at `index`.
    pub fn part(self, parts: usize, index: usize) -> Self {
        let part = balanced_part(self.len() as usize, parts, index);
        Self::new(self.start + part.start as u32, self.start + part.end as u32)
    }
}

impl fmt::Display for ShardRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// How the gradients of a step's shards are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summation {
    /// The number of shards in the step.
    pub shards: u32,
    /// Whether sums follow the tree that splits each node at the largest power of two below its length. If not, any
    /// adjacent ranges may be added.
    pub along_tree: bool,
}

impl Summation {
    /// Returns the range of all shards, which is the tree's root.
    pub fn root(self) -> ShardRange {
        ShardRange::new(0, self.shards)
    }

    /// Returns the rows that belong to `range`, in a batch of `rows` rows.
    pub fn rows(self, rows: usize, range: ShardRange) -> Range<usize> {
        let edge = |shard: u32| balanced_part(rows, self.shards as usize, shard as usize).start;
        edge(range.start)..edge(range.end)
    }

    /// Returns whether the sum over `range` may be formed. Along the tree only a node qualifies, and otherwise any
    /// range does.
    pub fn is_piece(self, range: ShardRange) -> bool {
        if range.is_empty() || range.end > self.shards {
            return false;
        }
        // A node is an aligned power of two, cut short only by the last shard.
        let span = range.len().next_power_of_two();
        !self.along_tree
            || (range.start.is_multiple_of(span) && (range.len() == span || range.end == self.shards))
    }

    /// Returns the fewest pieces that cover `range`, in order.
    pub fn pieces(self, range: ShardRange) -> impl Iterator<Item = ShardRange> + Clone {
        let mut start = range.start;
        std::iter::from_fn(move || {
            let mut piece = ShardRange::new(start, range.end.min(self.shards));
            while !piece.is_empty() && !self.is_piece(piece) {
                piece = piece.halves().0;
            }
            start = piece.end;
            if piece.is_empty() { None } else { Some(piece) }
        })
    }

    /// Returns the piece that `left + right` makes, or `None` if they may not be added.
    pub fn join(self, left: ShardRange, right: ShardRange) -> Option<ShardRange> {
        let both = ShardRange::new(left.start, right.end);
        if left.end == right.start && self.is_piece(both) { Some(both) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(shards: u32) -> Summation {
        Summation { shards, along_tree: true }
    }

    /// Collects every node with its children, by the tree's recursive definition.
    fn nodes(node: ShardRange, found: &mut Vec<(ShardRange, Option<(ShardRange, ShardRange)>)>) {
        let middle = node.start + node.len().next_power_of_two() / 2;
        let children = if node.len() > 1 {
            Some((ShardRange::new(node.start, middle), ShardRange::new(middle, node.end)))
        } else {
            None
        };
        found.push((node, children));
        if let Some((left, right)) = children {
            nodes(left, found);
            nodes(right, found);
        }
    }

    #[test]
    fn only_nodes_are_pieces_and_only_siblings_join() {
        for shards in 1..=33 {
            let sum = tree(shards);
            let mut all = Vec::new();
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
        let parts: Vec<_> = (0..4).map(|i| balanced_part(6, 4, i)).collect();
        assert_eq!(parts, [0..2, 2..4, 4..5, 5..6]);
        assert_eq!(balanced_part(2, 3, 2), 2..2);
    }
}
