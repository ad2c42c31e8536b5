//! A network's weights and activations on the GPU, and its passes, which both sharded and fused steps queue.

use shoal_kernels::Dropout;
use shoal_model::{BatchState, Network};
use shoal_protocol::ShardRange;
use wgpu::Buffer;

use crate::{
    Error, Gpu,
    gradient::{GradientBuffers, GradientOperands, GradientTarget},
    layer::{LayerBuffers, compute_loss},
    rows::BatchRows,
    sizes::BufferSizes,
};

pub struct NetworkBuffers {
    pub network: Network,
    pub layers: Vec<LayerBuffers>,
    /// The gradients at the outputs of the even layers and of the odd ones: (rows, the layer's outputs). Between the
    /// forward pass and the loss, the last layer's holds the network's output.
    grad_outputs: [Buffer; 2],
    sums: GradientBuffers,
}

impl NetworkBuffers {
    pub fn new(gpu: &Gpu, network: Network, sizes: &BufferSizes) -> Result<Self, Error> {
        let layers = network.layers.iter().zip(&sizes.layers);
        let activation_gradient = || gpu.storage_buffer(sizes.activation_gradient);
        Ok(Self {
            layers: layers
                .map(|(layer, sizes)| LayerBuffers::new(gpu, *layer, sizes))
                .collect::<Result<_, _>>()?,
            grad_outputs: [activation_gradient()?, activation_gradient()?],
            sums: GradientBuffers::new(gpu, sizes)?,
            network,
        })
    }

    fn grad_output(&self, index: usize) -> &Buffer {
        &self.grad_outputs[index % 2]
    }

    fn dropout_after(&self, index: usize, batch: &BatchState) -> Option<Dropout> {
        batch.training.and(self.network.dropout_after(index))
    }

    pub fn forward(&self, gpu: &mut Gpu, index: usize, batch: &BatchState, rows: BatchRows) {
        let next = self.layers.get(index + 1);
        let output = next.map_or(self.grad_output(index), |next| &next.input);
        self.layers[index].forward(gpu, rows, next.is_some(), self.dropout_after(index, batch), output);
    }

    pub fn compute_loss(&self, gpu: &mut Gpu, rows: BatchRows) {
        compute_loss(gpu, rows, self.network.classes, self.grad_output(self.layers.len() - 1));
    }

    /// Carries the backward pass from this layer to the one before, if there is one. It reads this layer's weights.
    pub fn backward(&self, gpu: &mut Gpu, index: usize, batch: &BatchState) {
        let Some(previous) = index.checked_sub(1) else { return };
        let scale = self.dropout_after(previous, batch).map_or(1.0, |dropout| dropout.scale);
        let rows = batch.targets.len();
        self.layers[index].backward(gpu, rows, self.grad_output(index), scale, self.grad_output(previous));
    }

    /// Sums a layer's gradient. The backward pass must have reached that layer, and may have gone on to the one before.
    pub fn gradient(
        &self,
        gpu: &mut Gpu,
        index: usize,
        batch: &BatchState,
        piece: ShardRange,
        target: GradientTarget,
    ) {
        let operands =
            GradientOperands { layer: &self.layers[index], grad_output: self.grad_output(index), batch };
        self.sums.sum(gpu, operands, piece, target);
    }
}
