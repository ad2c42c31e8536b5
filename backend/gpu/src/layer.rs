//! One layer's buffers, and its forward and backward passes. Each queues a dispatch, which runs after `Gpu::submit`.

use shoal_kernels::{Dropout, ImageShape};
use shoal_model::Layer;
use wgpu::Buffer;

use crate::{
    Error, Gpu,
    rows::BatchRows,
    shaders::{Product, Shader, ShaderParams},
    sizes::LayerSizes,
};

pub struct LayerBuffers {
    pub layer: Layer,
    /// Its weights and then its bias: (fan_in + 1, units).
    pub parameters: Buffer,
    /// Its input: (rows, inputs).
    pub input: Buffer,
    /// For a convolution, which pixel of its pooling window each output came from, as a u32: (rows, outputs).
    pub pool_indices: Option<Buffer>,
}

/// Returns how many times a layer applies its weights to one row: once if it is dense, and otherwise at each
/// pixel that is in a pooling window.
pub fn positions(layer: &Layer) -> usize {
    layer.image.map_or(1, |image| 4 * image.pooled().pixels())
}

/// Returns the parameters of an (m, k) by (k, n) product.
pub fn product_params(layer: &Layer, [m, n, k]: [usize; 3]) -> ShaderParams {
    let ImageShape { height, width, channels } =
        layer.image.unwrap_or(ImageShape { height: 0, width: 0, channels: 0 });
    ShaderParams {
        k: k as u32,
        height: height as u32,
        width: width as u32,
        channels: channels as u32,
        units: layer.units as u32,
        ..ShaderParams::sized(m, n)
    }
}

impl LayerBuffers {
    pub fn new(gpu: &Gpu, layer: Layer, sizes: &LayerSizes) -> Result<Self, Error> {
        Ok(Self {
            layer,
            parameters: gpu.storage_buffer(sizes.parameters)?,
            input: gpu.storage_buffer(sizes.input)?,
            pool_indices: layer.image.map(|_| gpu.storage_buffer(sizes.pool_indices)).transpose()?,
        })
    }

    /// Computes the output: (rows, outputs). A convolution has its ReLU whatever `relu` says, and no dropout.
    pub fn forward(
        &self,
        gpu: &mut Gpu,
        rows: BatchRows,
        relu: bool,
        dropout: Option<Dropout>,
        output: &Buffer,
    ) {
        let Self { layer, parameters, input, pool_indices } = self;
        // A scale of zero tells the shader that there is no dropout.
        let dropout = dropout.unwrap_or(Dropout { threshold: 0, scale: 0.0, layer: 0 });
        let params = ShaderParams {
            relu: relu.into(),
            threshold: dropout.threshold,
            scale: dropout.scale,
            layer: dropout.layer,
            offset: rows.first as u32,
            ..product_params(layer, [rows.count * positions(layer), layer.units, layer.fan_in])
        };
        let product = layer.image.map_or(Product::DenseForward, |_| Product::ConvolutionForward);
        let inputs = [Some(input), Some(parameters), Some(&rows.buffers.metadata)];
        gpu.multiply(product, params, &inputs, &[Some(output), pool_indices.as_ref()]);
    }

    /// Carries `grad_output` back through the layer and through the ReLU that produced its input, and
    /// multiplies the result by the dropout's `scale`.
    pub fn backward(
        &self,
        gpu: &mut Gpu,
        rows: usize,
        grad_output: &Buffer,
        scale: f32,
        grad_input: &Buffer,
    ) {
        let Self { layer, parameters, input, pool_indices } = self;
        let (product, sizes) = match layer.image {
            Some(image) => {
                (Product::ConvolutionBackward, [rows * image.pixels(), image.channels, 9 * layer.units])
            }
            None => (Product::DenseBackward, [rows, layer.fan_in, layer.units]),
        };
        let inputs = [Some(grad_output), Some(parameters), Some(input), pool_indices.as_ref()];
        gpu.multiply(
            product,
            ShaderParams { scale, ..product_params(layer, sizes) },
            &inputs,
            &[Some(grad_input)],
        );
    }
}

/// Writes each row's score, and overwrites `outputs` with the gradient of its weighted loss. `classes` is 0 for a
/// regression.
pub fn compute_loss(gpu: &mut Gpu, rows: BatchRows, classes: usize, outputs: &Buffer) {
    let shader = if classes == 0 { Shader::SquaredError } else { Shader::CrossEntropy };
    let params =
        ShaderParams { k: classes as u32, offset: rows.first as u32, ..ShaderParams::sized(rows.count, 1) };
    let outputs = [Some(outputs), Some(&rows.buffers.scores)];
    gpu.commands.dispatch(shader, params, &[Some(&rows.buffers.metadata)], &outputs);
}
