//! The weights and the optimizer's state of a range of blocks, and the update that a commit applies to them.

mod block;

use std::{ops::Range, sync::Arc};

use block::BlockState;
use shoal_buffers::Buffer;
use shoal_protocol::Step;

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
    pub lr: f64,
    pub clip: f64,
    pub forecast_steps: u64,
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
        self.states.push(BlockState::new(self.config.optimizer.rule, vectors));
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
        let SliceConfig { pool, helpers, .. } = &*self.config;
        let scale = clip as f32 / sum.loss.divisor() as f32;
        let update_block = move |(mut state, gradient): (BlockState, LazySum)| {
            let new_weights = state.optimize(step, lr, gradient, scale);
            (state, new_weights)
        };
        let max_helpers = self.config.useful_helpers(self.blocks.clone());
        let work = self.states.drain(..).zip(sum.gradients);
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
