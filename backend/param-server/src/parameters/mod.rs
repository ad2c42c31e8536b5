//! The weights and the optimizer's state of a range of blocks, and the update that a commit applies to them.

mod block;
mod external;

use std::{ops::Range, sync::Arc};

use block::BlockState;
pub use block::SharedValues;
use shoal_buffers::Buffer;
use shoal_protocol::{LearningRate, Step};

use crate::{
    SliceConfig,
    reducer::{LazySum, RoundSum},
};

/// The update of this step is not finite. The old weights are kept, but the optimizer's state can no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NonFiniteUpdate(pub Step);

/// The fields of `ToParamServer::Commit` that say how to apply a gradient.
pub struct UpdateSettings {
    pub step: Step,
    pub lr: LearningRate,
    pub clip: f64,
    pub forecast_steps: u64,
}

#[derive(Clone, Copy)]
enum BlockUpdate {
    Optimize {
        lr: f64,
    },
    /// A script's parameters are optimized only where some row used them.
    OptimizeUsed {
        lr: f64,
    },
    /// A script's running statistics are averaged over the shards.
    Average,
}

pub struct Parameters {
    config: Arc<SliceConfig>,
    blocks: Range<usize>,
    /// The state of each block that has been loaded, in order.
    states: Vec<BlockState>,
    step: Step,
}

impl Parameters {
    pub fn new(config: Arc<SliceConfig>) -> Self {
        Self { config, blocks: 0..0, states: Vec::new(), step: Step(0) }
    }

    /// Drops all state. Call `load_next_block` for each of `blocks` after this.
    pub fn reset(&mut self, blocks: Range<usize>, step: Step) {
        self.blocks = blocks;
        self.step = step;
        self.states.clear();
    }

    /// Takes the next block's vectors, in the order of `BlockState::vectors`.
    pub fn load_next_block(&mut self, vectors: Vec<Buffer>) {
        let rule = self.config.update_rule(self.blocks.start + self.states.len());
        self.states.push(BlockState::new(rule, vectors));
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// Returns each block's number in the model, with its state.
    pub fn blocks(&self) -> impl Iterator<Item = (usize, &BlockState)> {
        self.blocks.clone().zip(&self.states)
    }

    /// Makes the weights of the next step. If any block's are not finite, every block keeps its old weights.
    pub fn apply(&mut self, sum: RoundSum, settings: UpdateSettings) -> Result<(), NonFiniteUpdate> {
        let UpdateSettings { step, lr, clip, forecast_steps } = settings;
        let SliceConfig { layout, pool, helpers, .. } = &*self.config;
        let kinds = self.blocks.clone().map(|block| match &lr {
            LearningRate::Single(lr) => BlockUpdate::Optimize { lr: *lr },
            LearningRate::PerLayer(rates) => match rates.get(layout.layer_of(block)) {
                Some(lr) => BlockUpdate::OptimizeUsed { lr: *lr },
                None => BlockUpdate::Average,
            },
        });
        let total_weight = sum.loss.divisor() as f32;
        let scale = clip as f32 / total_weight;
        let update_block = move |((mut state, gradient), kind): ((BlockState, LazySum), BlockUpdate)| {
            let new_weights = match kind {
                BlockUpdate::Optimize { lr } => state.optimize(step, lr, gradient, scale),
                BlockUpdate::OptimizeUsed { lr } => state.optimize_used(step, lr, gradient, scale),
                BlockUpdate::Average => external::average_statistics(state.weights(), gradient, total_weight),
            };
            (state, new_weights)
        };
        let max_helpers = self.config.useful_helpers(self.blocks.clone());
        let work = self.states.drain(..).zip(sum.gradients).zip(kinds);
        let (states, new_weights): (_, Vec<_>) =
            helpers.map(max_helpers, work, update_block).into_iter().unzip();
        self.states = states;

        let new_weights: Vec<Buffer> =
            new_weights.into_iter().collect::<Option<_>>().ok_or(NonFiniteUpdate(step))?;
        for (state, weights) in self.states.iter_mut().zip(new_weights) {
            state.replace_weights(weights, forecast_steps, pool);
        }
        self.step = step;
        Ok(())
    }
}
