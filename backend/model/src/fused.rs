//! The fused step: a whole training step in one process, on parameters that stay packed beside the optimizer's state.
//!
//! It does the same arithmetic in the same order as workers and a parameter server do together, so a reproducible
//! run gets the same bits. A dense layer is updated as soon as the backward pass has gone through it, and its gradient
//! is never written. Clipping needs the whole gradient's norm first, so with clipping the gradient is written after all.

use shoal_kernels::{
    BLOCK_VALUES, GradientBlocks, KernelThreads, PackedLayer, ParameterBlocks, Values, squared_norm,
};
use shoal_protocol::{LossSum, OptimizerSpec, Step};

use crate::{
    CpuWorkspace, Layer, Network, Optimizer,
    optimizer::optimizer_step,
    workspace::{LayerWeights, WORKER_VECTORS},
};

/// A model's weights and its optimizer's state, for each layer.
pub struct PackedState {
    layers: Vec<PackedLayer>,
}

impl PackedState {
    pub fn zeros(layers: &[Layer], optimizer: &OptimizerSpec) -> Self {
        let state_vectors = Optimizer::state_vectors(&optimizer.rule);
        Self { layers: layers.iter().map(|layer| PackedLayer::new(layer.dense(), state_vectors)).collect() }
    }

    /// Overwrites one layer's part of a vector. Vector 0 is the weights, and the optimizer's follow it.
    pub fn write(&mut self, layer: usize, vector: usize, from: ParameterBlocks) {
        self.layers[layer].write(vector, from);
    }

    pub fn read(&self, layer: usize, vector: usize, to: GradientBlocks) {
        self.layers[layer].read(vector, to);
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.layers.iter_mut().zip(&other.layers).for_each(|(layer, other)| layer.copy_from(other));
    }
}

/// The loss, a weight or the optimizer's state was not finite. The state is left partly updated.
#[derive(Debug)]
pub struct NonFiniteStep;

/// The buffers of the fused step.
pub struct FusedWorkspace {
    pub workspace: CpuWorkspace,
    layers: Vec<Layer>,
    optimizer: OptimizerSpec,
    /// The weights of the convolutions, which come first in the flat buffer. Their kernels read them row by row.
    convolution_weights: Vec<f32>,
    /// The start of the flat gradient: that of the convolutions or, with clipping, all of it.
    gradient: Values,
    /// The gradient at a dense layer's output, packed.
    panels: Values,
}

impl FusedWorkspace {
    /// `rows` is the most that the workspace was made for.
    pub fn new(workspace: CpuWorkspace, optimizer: OptimizerSpec, rows: usize) -> Self {
        let network = workspace.network();
        let layers = network.layers.clone();
        let (convolutions, dense) = layers.split_at(layers.partition_point(|layer| layer.image.is_some()));
        let convolution_values = convolutions.last().map_or(0, |layer| layer.range().end);
        let panels_len =
            dense.iter().map(|layer| PackedLayer::panels_len(layer.dense(), rows)).fold(0, usize::max);
        Self {
            convolution_weights: vec![0.0; convolution_values],
            gradient: Values::zeros(optimizer.clip_norm.map_or(convolution_values, |_| network.parameters())),
            panels: Values::zeros(panels_len),
            workspace,
            layers,
            optimizer,
        }
    }

    /// Estimates what fused steps add to the memory of a run's workers. Their workspace has a worker's activations. Two
    /// copies of the state and a gradient take the place of one worker's tensors in transit, as far as those reach.
    pub fn added_bytes(network: &Network, optimizer: &OptimizerSpec, rows: usize, threads: u32) -> u64 {
        let matrix: usize = network.layers.iter().map(|layer| PackedLayer::matrix_len(layer.dense())).sum();
        let vectors = 2 * (1 + Optimizer::state_vectors(&optimizer.rule)) + 1;
        let panels = rows * network.widest_output();
        let in_transit = WORKER_VECTORS * network.parameters();
        let workspace = CpuWorkspace::worker_bytes(network, rows, threads) - 4 * in_transit as u64;
        workspace + 4 * ((vectors * matrix).saturating_sub(in_transit) + panels) as u64
    }

    /// Turns `state` into that of `step`, by the whole batch that is loaded. Returns the batch's loss.
    pub fn step(&mut self, state: &mut PackedState, step: Step, lr: f64) -> Result<LossSum, NonFiniteStep> {
        let loss = self.forward(state);
        if !loss.loss.is_finite() {
            return Err(NonFiniteStep);
        }
        let Self { workspace, layers, optimizer, convolution_weights, gradient, panels } = self;
        let update = optimizer_step(optimizer.rule, step, lr);
        let scale = |clip: f64| clip as f32 / loss.divisor() as f32;
        let is_stored = |layer: &Layer| layer.range().end <= gradient.len();
        let stored_layers = layers.partition_point(is_stored);

        let mut is_finite = true;
        for (index, packed) in state.layers.iter_mut().enumerate().rev() {
            if index >= stored_layers {
                is_finite &= workspace.backward_and_learn(index, packed, panels, update, scale(1.0));
                continue;
            }
            let range = layers[index].range();
            let mut blocks: Vec<_> = gradient[range.clone()].chunks_mut(BLOCK_VALUES).collect();
            workspace.gradient(index, workspace.batch.shards, &mut blocks);
            match convolution_weights.get(range) {
                Some(weights) => {
                    workspace.backward_layer(index, &weights.chunks(BLOCK_VALUES).collect::<Vec<_>>())
                }
                None => workspace.backward_with(index, LayerWeights::Packed(packed)),
            }
        }

        let threads = &mut workspace.threads;
        let clip = optimizer.clip_factor(|| norm(layers, gradient, threads) / loss.divisor());
        for (layer, packed) in layers[..stored_layers].iter().zip(&mut state.layers) {
            is_finite &= packed.apply(&gradient[layer.range()], update, scale(clip), threads);
        }
        if is_finite { Ok(loss) } else { Err(NonFiniteStep) }
    }

    fn forward(&mut self, state: &PackedState) -> LossSum {
        for (index, (layer, packed)) in self.layers.iter().zip(&state.layers).enumerate() {
            match self.convolution_weights.get_mut(layer.range()) {
                Some(weights) => {
                    packed.read(0, &mut weights.chunks_mut(BLOCK_VALUES).collect::<Vec<_>>());
                    self.workspace.forward_layer(index, &weights.chunks(BLOCK_VALUES).collect::<Vec<_>>());
                }
                None => self.workspace.forward_with(index, LayerWeights::Packed(packed)),
            }
        }
        self.workspace.compute_loss();
        self.workspace.batch.piece_scores().next().expect("a whole batch is one piece")
    }
}

/// Returns the norm of a flat gradient. Like the parameter servers, it adds the blocks' squared norms in their order.
fn norm(layers: &[Layer], gradient: &[f32], threads: &mut KernelThreads) -> f64 {
    let blocks: Vec<&[f32]> =
        layers.iter().flat_map(|layer| gradient[layer.range()].chunks(BLOCK_VALUES)).collect();
    let mut squared_norms = vec![0.0; blocks.len()];
    threads.run_parts(blocks.into_iter().zip(&mut squared_norms), |(block, norm), _| {
        *norm = squared_norm(block)
    });
    squared_norms.iter().sum::<f64>().sqrt()
}
