//! Works out how many values each buffer of a workspace holds, so that its memory is known before it is
//! allocated.

use shoal_model::{Layer, Network};
use shoal_protocol::Summation;

use crate::gradient::{MAX_SHARDS_AT_ONCE, chunks_in_shard};

/// The numbers of values in one layer's `LayerBuffers`.
pub struct LayerSizes {
    pub parameters: usize,
    pub input: usize,
    pub pool_indices: usize,
}

/// The numbers of values in a workspace's buffers.
pub struct BufferSizes {
    pub layers: Vec<LayerSizes>,
    /// The size of each of the two buffers of activations' gradients.
    pub activation_gradient: usize,
    /// The size of a buffer that holds any one layer's gradient.
    pub largest_layer: usize,
    /// This and the next two describe the fields of `GradientBuffers` that have their names.
    pub shards_at_once: usize,
    pub chunks: usize,
    pub halves: usize,
    /// The size of one readback, which holds one layer's gradient for each piece of a task.
    pub transfer: usize,
}

impl BufferSizes {
    /// Sizes the buffers for batches of up to `rows` rows, on a GPU whose buffers hold up to
    /// `max_buffer_values`.
    pub fn new(network: &Network, summation: Summation, rows: usize, max_buffer_values: usize) -> Self {
        let max_over_layers =
            |of: &dyn Fn(&Layer) -> usize| network.layers.iter().map(of).fold(0, usize::max);
        let shards = if summation.along_tree { summation.shards as usize } else { 1 };
        let values_per_shard =
            max_over_layers(&|layer| layer.range().len() * chunks_in_shard(layer, rows.div_ceil(shards)));
        let shards_at_once =
            (max_buffer_values / values_per_shard.max(1)).clamp(1, MAX_SHARDS_AT_ONCE.min(shards));
        let largest_layer = max_over_layers(&|layer| layer.range().len());
        let depth = shards.next_power_of_two().ilog2() as usize;
        let layer_sizes = |layer: &Layer| LayerSizes {
            parameters: layer.range().len(),
            input: rows * layer.inputs(),
            pool_indices: layer.image.map_or(0, |_| rows * layer.outputs()),
        };
        Self {
            layers: network.layers.iter().map(layer_sizes).collect(),
            activation_gradient: rows * network.widest_output(),
            largest_layer,
            shards_at_once,
            chunks: shards_at_once * values_per_shard,
            halves: if shards > shards_at_once { depth - shards_at_once.ilog2() as usize } else { 0 },
            // A range's pieces grow and then shrink, with at most one for each level of the tree each way.
            transfer: (2 * depth).saturating_sub(2).max(1) * largest_layer,
        }
    }

    /// Returns the memory of all buffers. It includes each row's metadata, and two copies of its score.
    pub fn bytes(&self, rows: usize, transfers: usize) -> u64 {
        let layers: usize =
            self.layers.iter().map(|layer| layer.parameters + layer.input + layer.pool_indices).sum();
        let sums = self.chunks + (1 + 2 * self.halves) * self.largest_layer + transfers * self.transfer;
        4 * (layers + 2 * self.activation_gradient + sums + 10 * rows) as u64
    }
}
