//! How many values each array of a workspace has.

use shoal_model::{Layer, Network};
use shoal_protocol::Summation;

use crate::kernels::{MOST_SHARDS, run};

pub struct Sizes {
    /// For each layer: its parameters, its input, and a convolution's winners.
    pub stages: Vec<[usize; 3]>,
    pub delta: usize,
    pub shards_at_once: usize,
    pub runs: usize,
    pub totals: usize,
    /// One layer of each piece of a task.
    pub transfer: usize,
}

impl Sizes {
    /// For batches of up to `rows` rows, on a GPU whose arrays have up to `largest` values.
    pub fn new(network: &Network, summation: Summation, rows: usize, largest: usize) -> Self {
        let most = |of: &dyn Fn(&Layer) -> usize| network.layers.iter().map(of).fold(0, usize::max);
        let shards = if summation.along_tree { summation.shards as usize } else { 1 };
        let a_shard = most(&|layer| layer.range().len() * rows.div_ceil(shards).div_ceil(run(layer)));
        let shards_at_once = (largest / a_shard.max(1)).clamp(1, MOST_SHARDS.min(shards));
        let (layer, depth) =
            (most(&|layer| layer.range().len()), shards.next_power_of_two().ilog2() as usize);
        let stage = |layer: &Layer| {
            [layer.range().len(), rows * layer.inputs(), layer.image.map_or(0, |_| rows * layer.outputs())]
        };
        Self {
            stages: network.layers.iter().map(stage).collect(),
            delta: rows * network.widest_output(),
            shards_at_once,
            runs: shards_at_once * a_shard,
            totals: (1 + depth - shards_at_once.ilog2() as usize) * layer,
            // A range climbs the tree and comes down again, with at most one piece a level each way.
            transfer: (2 * depth).saturating_sub(2).max(1) * layer,
        }
    }

    /// With a record and two copies of a score for each row.
    pub fn bytes(&self, rows: usize, transfers: usize) -> u64 {
        let stages: usize = self.stages.iter().flatten().sum();
        4 * (stages + 2 * self.delta + self.runs + self.totals + transfers * self.transfer + 8 * rows) as u64
    }
}
