//! The settings that all of a run's parameter servers share.

use std::ops::Range;

use shoal_buffers::{BufferPool, HelperPool};
use shoal_protocol::{BLOCK_VALUES, BlockLayout, Codec, OptimizerSpec};

use crate::BlockCodec;

#[derive(Clone)]
pub struct SliceConfig {
    pub layout: BlockLayout,
    pub optimizer: OptimizerSpec,
    /// Whether the workers are a script's replicas, which keep the weights and the optimizer themselves.
    pub is_for_replicas: bool,
    pub codec: Codec,
    pub pool: BufferPool,
    /// The threads in this process that share the sums and the update while they wait for them.
    pub helpers: HelperPool,
}

impl SliceConfig {
    /// Returns the codec of a script's passes.
    pub fn block_codec(&self) -> BlockCodec {
        BlockCodec { codec: self.codec, pool: self.pool.clone() }
    }

    /// Returns the number of helpers that are worth waking for the arithmetic on these blocks.
    pub(crate) fn useful_helpers(&self, blocks: Range<usize>) -> usize {
        self.layout.span(blocks).len() / BLOCK_VALUES
    }
}
