//! How the flat vector of parameters is cut into blocks, and the blocks into the servers' slices.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Step;

/// The most values in a block. A norm is summed block by block, so this is part of a run's arithmetic.
pub const BLOCK_VALUES: usize = 16_384;

/// Parameters that the forward pass needs together, and that the backward pass finishes together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub name: String,
    pub values: usize,
}

/// Blocks are numbered from the input on, which is also their priority. None spans two layers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Layer>", into = "Vec<Layer>")]
pub struct Layout {
    layers: Vec<Layer>,
    /// For each layer, the blocks and the values up to its end.
    ends: Vec<(usize, usize)>,
}

impl From<Vec<Layer>> for Layout {
    fn from(layers: Vec<Layer>) -> Self {
        let ends = layers.iter().scan((0, 0), |end, layer| {
            *end = (end.0 + layer.values.div_ceil(BLOCK_VALUES), end.1 + layer.values);
            Some(*end)
        });
        Self { ends: ends.collect(), layers }
    }
}

impl From<Layout> for Vec<Layer> {
    fn from(layout: Layout) -> Self {
        layout.layers
    }
}

impl Layout {
    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn blocks(&self) -> usize {
        self.before(self.layers()).0
    }

    pub fn parameters(&self) -> usize {
        self.before(self.layers()).1
    }

    pub fn largest_block(&self) -> usize {
        self.layers.iter().map(|layer| layer.values.min(BLOCK_VALUES)).max().unwrap_or_default()
    }

    fn before(&self, layer: usize) -> (usize, usize) {
        layer.checked_sub(1).map_or((0, 0), |previous| self.ends[previous])
    }

    pub fn blocks_of(&self, layer: usize) -> Range<usize> {
        self.before(layer).0..self.ends[layer].0
    }

    pub fn values_of(&self, layer: usize) -> Range<usize> {
        self.before(layer).1..self.ends[layer].1
    }

    pub fn layer_of(&self, block: usize) -> usize {
        self.ends.partition_point(|(end, _)| *end <= block)
    }

    /// Where a block starts in the flat vector. The one past the last starts at its end.
    fn start(&self, block: usize) -> usize {
        let (first, offset) = self.before(self.layer_of(block));
        offset + (block - first) * BLOCK_VALUES
    }

    pub fn values(&self, block: usize) -> Range<usize> {
        self.span(block..block + 1)
    }

    pub fn span(&self, blocks: Range<usize>) -> Range<usize> {
        self.start(blocks.start)..self.start(blocks.end)
    }

    /// Each server's blocks: contiguous, as even in size as whole blocks allow, and none empty if there are enough.
    pub fn slices(&self, servers: usize) -> Vec<Range<usize>> {
        let (blocks, mut start) = (self.blocks(), 0);
        let slice = |server: usize| {
            let (later, mut end) = (servers - 1 - server, (start + 1).min(blocks));
            let edge = self.parameters() * (server + 1) / servers;
            while end + later < blocks && self.start(end).midpoint(self.start(end + 1)) < edge {
                end += 1;
            }
            std::mem::replace(&mut start, end)..end
        };
        (0..servers).map(slice).collect()
    }

    pub fn idle_blocks(&self, step: Step) -> Vec<Block> {
        (0..self.blocks()).map(|block| self.describe(block, step)).collect()
    }

    /// A block as the API shows it while no step is being summed.
    pub fn describe(&self, block: usize, step: Step) -> Block {
        let layer = self.layer_of(block);
        Block {
            name: format!("{}/{}", self.layers[layer].name, block - self.before(layer).0),
            step,
            priority: block,
            size: self.values(block).len(),
            expected: 0,
            received: 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Block {
    /// Its layer, and its number within that.
    pub name: String,
    /// The version of its weights.
    pub step: Step,
    /// 0 is nearest the input, and goes first.
    pub priority: usize,
    /// Its number of parameters.
    pub size: usize,
    /// The shards of the oldest step under way. 0 if there is none.
    pub expected: u32,
    /// Those of them whose gradient it holds.
    pub received: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(sizes: &[usize]) -> Layout {
        sizes
            .iter()
            .map(|values| Layer { name: values.to_string(), values: *values })
            .collect::<Vec<_>>()
            .into()
    }

    #[test]
    fn blocks_cover_the_vector_and_end_with_their_layer() {
        let layout = layout(&[BLOCK_VALUES + 5, 7, BLOCK_VALUES]);
        let sizes: Vec<_> = (0..layout.blocks()).map(|block| layout.values(block).len()).collect();
        assert_eq!(sizes, [BLOCK_VALUES, 5, 7, BLOCK_VALUES]);
        assert_eq!((layout.blocks_of(0), layout.blocks_of(2)), (0..2, 3..4));
        assert_eq!(layout.span(0..4), 0..layout.parameters());
        assert_eq!(layout.describe(1, Step(0)).name, "16389/1");
    }

    #[test]
    fn slices_are_contiguous_and_balanced_and_split_a_huge_layer() {
        for sizes in [&[1_000_000, 10][..], &[520, 779, 60], &[1], &[200_960, 32_896, 12_900, 1010]] {
            for servers in 1..=8 {
                let (layout, mut edge) = (layout(sizes), 0);
                for slice in layout.slices(servers) {
                    assert_eq!(std::mem::replace(&mut edge, slice.end), slice.start);
                    assert!(!slice.is_empty() || servers > layout.blocks());
                    let share = layout.parameters() / servers;
                    assert!(
                        layout.span(slice).len().abs_diff(share) <= BLOCK_VALUES,
                        "{sizes:?} on {servers}"
                    );
                }
                assert_eq!(edge, layout.blocks());
            }
        }
    }
}
