//! How the flat vector of parameters is cut into blocks, and how the blocks are divided among parameter servers.
//!
//! A block is the unit in which weights and gradients are sent. A slice is the range of blocks that one parameter
//! server owns.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Step;

/// The maximum number of values in a block. The gradient's norm is summed block by block, so changing this changes a
/// run's results.
pub const BLOCK_VALUES: usize = 16_384;

/// The name and size of a layer: a group of parameters that the forward pass needs together, and that the backward
/// pass finishes together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerSize {
    pub name: String,
    /// The number of parameters in the layer.
    pub values: usize,
}

/// The division of a model's parameters into layers and blocks.
///
/// Blocks are numbered from the model's input to its output, which is also the order in which they are sent. No
/// block spans two layers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<LayerSize>", into = "Vec<LayerSize>")]
pub struct BlockLayout {
    layers: Vec<LayerSize>,
    /// The end of each layer.
    ends: Vec<LayerBoundary>,
}

/// A boundary between two layers, as the number of blocks and of values that come before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct LayerBoundary {
    blocks: usize,
    values: usize,
}

impl From<Vec<LayerSize>> for BlockLayout {
    fn from(layers: Vec<LayerSize>) -> Self {
        let ends = layers.iter().scan(LayerBoundary::default(), |end, layer| {
            end.blocks += layer.values.div_ceil(BLOCK_VALUES);
            end.values += layer.values;
            Some(*end)
        });
        Self { ends: ends.collect(), layers }
    }
}

impl From<BlockLayout> for Vec<LayerSize> {
    fn from(layout: BlockLayout) -> Self {
        layout.layers
    }
}

impl BlockLayout {
    /// Returns the number of layers.
    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    /// Returns the number of blocks.
    pub fn blocks(&self) -> usize {
        self.layer_start(self.layers()).blocks
    }

    /// Returns the number of parameters.
    pub fn parameters(&self) -> usize {
        self.layer_start(self.layers()).values
    }

    /// Returns the number of values in the largest block.
    pub fn largest_block(&self) -> usize {
        self.layers.iter().map(|layer| layer.values.min(BLOCK_VALUES)).max().unwrap_or_default()
    }

    fn layer_start(&self, layer: usize) -> LayerBoundary {
        layer.checked_sub(1).map_or(LayerBoundary::default(), |previous| self.ends[previous])
    }

    /// Returns the indices of a layer's blocks.
    pub fn blocks_of(&self, layer: usize) -> Range<usize> {
        self.layer_start(layer).blocks..self.ends[layer].blocks
    }

    /// Returns a layer's range in the flat vector.
    pub fn values_of(&self, layer: usize) -> Range<usize> {
        self.layer_start(layer).values..self.ends[layer].values
    }

    /// Returns the index of the layer that holds a block.
    pub fn layer_of(&self, block: usize) -> usize {
        self.ends.partition_point(|end| end.blocks <= block)
    }

    /// Returns where a block starts in the flat vector. The index one past the last block gives the vector's length.
    fn start(&self, block: usize) -> usize {
        let layer_start = self.layer_start(self.layer_of(block));
        layer_start.values + (block - layer_start.blocks) * BLOCK_VALUES
    }

    /// Returns a block's range in the flat vector.
    pub fn values(&self, block: usize) -> Range<usize> {
        self.span(block..block + 1)
    }

    /// Returns the range of the flat vector that these blocks cover.
    pub fn span(&self, blocks: Range<usize>) -> Range<usize> {
        self.start(blocks.start)..self.start(blocks.end)
    }

    /// Returns each parameter server's blocks. The slices are contiguous and as even in size as whole blocks allow.
    /// None is empty unless there are more servers than blocks.
    pub fn slices(&self, servers: usize) -> Vec<Range<usize>> {
        let blocks = self.blocks();
        let mut start = 0;
        let slice = |server: usize| {
            let later_servers = servers - 1 - server;
            let mut end = (start + 1).min(blocks);
            let ideal_end = self.parameters() * (server + 1) / servers;
            while end + later_servers < blocks && self.start(end).midpoint(self.start(end + 1)) < ideal_end {
                end += 1;
            }
            std::mem::replace(&mut start, end)..end
        };
        (0..servers).map(slice).collect()
    }

    /// Returns `idle_block` for every block.
    pub fn idle_blocks(&self, step: Step) -> Vec<Block> {
        (0..self.blocks()).map(|block| self.idle_block(block, step)).collect()
    }

    /// Returns a block as the API shows it while no step is being summed.
    pub fn idle_block(&self, block: usize, step: Step) -> Block {
        let layer = self.layer_of(block);
        Block {
            name: format!("{}/{}", self.layers[layer].name, block - self.layer_start(layer).blocks),
            step,
            priority: block,
            size: self.values(block).len(),
            expected: 0,
            received: 0,
        }
    }
}

/// A block of the model's parameters: the unit in which weights and gradients are sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Block {
    /// The name of the block's layer, followed by the block's number within that layer.
    pub name: String,
    /// The version of the block's weights.
    pub step: Step,
    /// The block's place in the order of sending. Block 0 is nearest the model's input, and is sent first.
    pub priority: usize,
    /// The number of parameters in the block.
    pub size: usize,
    /// The number of shards in the oldest step under way, or 0 if no step is under way.
    pub expected: u32,
    /// The number of those shards whose gradient for this block has arrived.
    pub received: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(sizes: &[usize]) -> BlockLayout {
        sizes
            .iter()
            .map(|values| LayerSize { name: values.to_string(), values: *values })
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
        assert_eq!(layout.idle_block(1, Step(0)).name, "16389/1");
    }

    #[test]
    fn slices_are_contiguous_and_balanced_and_split_a_huge_layer() {
        for sizes in [&[1_000_000, 10][..], &[520, 779, 60], &[1], &[200_960, 32_896, 12_900, 1010]] {
            for servers in 1..=8 {
                let layout = layout(sizes);
                let mut edge = 0;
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
