//! The settings that all of a run's parameter servers share.

use std::ops::Range;

use shoal_buffers::{BufferPool, HelperPool};
use shoal_protocol::{BLOCK_VALUES, BlockLayout, Codec, OptimizerSpec, ParameterGroups, UpdateRule};

#[derive(Clone)]
pub struct SliceConfig {
    pub layout: BlockLayout,
    pub optimizer: OptimizerSpec,
    pub groups: ParameterGroups,
    pub codec: Codec,
    pub pool: BufferPool,
    /// The threads in this process that share the sums and the update while they wait for them.
    pub helpers: HelperPool,
}

impl SliceConfig {
    pub(crate) fn update_rule(&self, block: usize) -> UpdateRule {
        let group = match &self.groups {
            ParameterGroups::Single => None,
            ParameterGroups::PerLayer(groups) => groups.get(self.layout.layer_of(block)),
        };
        group.unwrap_or(&self.optimizer).rule
    }

    /// Returns the number of blocks, from the first, that hold trained parameters and not running statistics.
    pub(crate) fn trained_blocks(&self) -> usize {
        match &self.groups {
            ParameterGroups::Single => self.layout.blocks(),
            ParameterGroups::PerLayer(groups) => {
                groups.len().checked_sub(1).map_or(0, |last| self.layout.blocks_of(last).end)
            }
        }
    }

    /// Returns the number of helpers that are worth waking for the arithmetic on these blocks.
    pub(crate) fn useful_helpers(&self, blocks: Range<usize>) -> usize {
        self.layout.span(blocks).len() / BLOCK_VALUES
    }
}
