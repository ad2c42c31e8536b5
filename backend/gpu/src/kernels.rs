//! Each kernel is a method that queues its dispatches. Nothing runs until the next `Gpu::submit`.

use bytemuck::{Pod, Zeroable};
use shoal_kernels::{Dropout, ImageShape};
use shoal_model::{BatchState, Layer};
use shoal_protocol::ShardRange;
use wgpu::Buffer;

use crate::{
    Gpu,
    device::Bindings,
    shaders::{Shader, ShaderParams},
};

/// The most shards that the shader `tree_sum` adds in one dispatch.
pub const MAX_SHARDS_AT_ONCE: usize = 8;
/// A gradient's sum over rows is split into chunks of about this many terms (split-K), so that a small layer
/// still keeps many threads busy.
const CHUNK_TERMS: usize = 1024;

/// What the shaders know of a row, apart from its features. `elementwise.wgsl` reads the fields by their
/// order.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowMetadata {
    /// The row's index in the data that is cached on the GPU.
    pub source: u32,
    pub target: f32,
    /// The weight of the row's class in the loss.
    pub weight: f32,
    /// The seed of the row's dropout masks.
    pub seed: u32,
}

/// A layer and its buffers on the GPU.
pub struct LayerBuffers {
    pub layer: Layer,
    /// Its weights and then its bias: (fan_in + 1, units).
    pub parameters: Buffer,
    /// Its input: (rows, inputs).
    pub input: Buffer,
    /// For a convolution, which pixel of its pooling window each output came from, as a u32: (rows, outputs).
    pub pool_indices: Option<Buffer>,
}

/// The buffers in which one layer's gradient is summed.
pub struct GradientBuffers {
    /// Each chunk's partial gradient: (shards_at_once, chunks in a shard, fan_in + 1, units).
    pub chunks: Buffer,
    /// A subtotal for each level of the tree above those shards: (levels, fan_in + 1, units). The first ends
    /// up with the piece's sum.
    pub totals: Buffer,
    /// How many shards one dispatch computes. The result's bits do not depend on it.
    pub shards_at_once: usize,
}

/// Returns how many times a layer applies its weights to one row: once if it is dense, and otherwise at each
/// pixel that is in a pooling window.
fn positions(layer: &Layer) -> usize {
    layer.image.map_or(1, |image| 4 * image.pooled().pixels())
}

/// Returns the number of rows in one chunk of a layer's gradient.
pub fn chunk_rows(layer: &Layer) -> usize {
    CHUNK_TERMS.div_ceil(positions(layer))
}

/// Returns the parameters of an (m, k) by (k, n) product that is not split into chunks.
fn product_params(layer: &Layer, [m, n, k]: [usize; 3]) -> ShaderParams {
    let ImageShape { height, width, channels } =
        layer.image.unwrap_or(ImageShape { height: 0, width: 0, channels: 0 });
    ShaderParams {
        m: m as u32,
        n: n as u32,
        k: k as u32,
        height: height as u32,
        width: width as u32,
        channels: channels as u32,
        units: layer.units as u32,
        shard_rows: 1,
        shards: 1,
        chunk_rows: 1,
        chunks: 1,
        ..ShaderParams::default()
    }
}

/// Returns the parameters of a shader that has one thread for each of `rows` × `width` values.
fn elementwise_params(rows: usize, width: usize) -> ShaderParams {
    ShaderParams { m: rows as u32, n: width as u32, ..ShaderParams::default() }
}

impl Gpu {
    /// Copies a batch's rows from the cached data into the first layer's input.
    pub(crate) fn gather(
        &mut self,
        cached_data: &Buffer,
        row_metadata: &Buffer,
        rows: usize,
        to: &LayerBuffers,
    ) {
        let bindings = Bindings {
            a: Some(cached_data),
            aux_in: Some(row_metadata),
            out: Some(&to.input),
            ..Bindings::default()
        };
        self.dispatch(Shader::Elementwise("gather"), elementwise_params(rows, to.layer.inputs()), bindings);
    }

    /// Computes a layer's output: (rows, outputs). A convolution has its ReLU whatever `relu` says.
    pub(crate) fn forward(&mut self, buffers: &LayerBuffers, rows: usize, relu: bool, output: &Buffer) {
        let LayerBuffers { layer, parameters, input, pool_indices } = buffers;
        let shader = layer.image.map_or(Shader::DenseForward, |_| Shader::ConvolutionForward);
        let params = ShaderParams {
            relu: relu.into(),
            ..product_params(layer, [rows * positions(layer), layer.units, layer.fan_in])
        };
        let bindings = Bindings {
            a: Some(input),
            b: Some(parameters),
            out: Some(output),
            aux_out: pool_indices.as_ref(),
            ..Bindings::default()
        };
        self.dispatch(shader, params, bindings);
    }

    /// Drops units of `values`, (rows, units), in place.
    pub(crate) fn dropout(
        &mut self,
        dropout: Dropout,
        row_metadata: &Buffer,
        [rows, units]: [usize; 2],
        values: &Buffer,
    ) {
        let Dropout { threshold, scale, layer } = dropout;
        let bindings = Bindings { aux_in: Some(row_metadata), out: Some(values), ..Bindings::default() };
        self.dispatch(
            Shader::Elementwise("dropout"),
            ShaderParams { threshold, scale, layer, ..elementwise_params(rows, units) },
            bindings,
        );
    }

    /// Writes each row's score, and overwrites `outputs` with the gradient of its weighted loss. `classes` is
    /// 0 for a regression.
    pub(crate) fn compute_loss(
        &mut self,
        row_metadata: &Buffer,
        [rows, classes]: [usize; 2],
        outputs: &Buffer,
        scores: &Buffer,
    ) {
        let shader = Shader::Elementwise(if classes == 0 { "squared_error" } else { "cross_entropy" });
        let bindings = Bindings {
            aux_in: Some(row_metadata),
            out: Some(outputs),
            aux_out: Some(scores),
            ..Bindings::default()
        };
        self.dispatch(shader, ShaderParams { k: classes as u32, ..elementwise_params(rows, 1) }, bindings);
    }

    /// Carries `grad_output` back through the layer and through the ReLU that produced its input, and
    /// multiplies the result by the dropout's `scale`.
    pub(crate) fn backward(
        &mut self,
        buffers: &LayerBuffers,
        rows: usize,
        grad_output: &Buffer,
        scale: f32,
        grad_input: &Buffer,
    ) {
        let LayerBuffers { layer, parameters, input, pool_indices } = buffers;
        let shader = layer.image.map_or(Shader::DenseBackward, |_| Shader::ConvolutionBackward);
        let sizes = match layer.image {
            Some(image) => [rows * image.pixels(), image.channels, 9 * layer.units],
            None => [rows, layer.fan_in, layer.units],
        };
        let bindings = Bindings {
            a: Some(grad_output),
            b: Some(parameters),
            c: Some(input),
            aux_in: pool_indices.as_ref(),
            out: Some(grad_input),
            aux_out: None,
        };
        self.dispatch(shader, ShaderParams { scale, ..product_params(layer, sizes) }, bindings);
    }

    /// Sums the parameters' gradient over a piece of the batch, into the matrix `level` of
    /// `gradient_buffers.totals`.
    pub(crate) fn gradient(
        &mut self,
        buffers: &LayerBuffers,
        grad_output: &Buffer,
        batch: &BatchState,
        piece: ShardRange,
        gradient_buffers: &GradientBuffers,
        level: usize,
    ) {
        let LayerBuffers { layer, input, pool_indices, .. } = buffers;
        let rows = batch.rows(piece);
        let values = layer.range().len();
        let shards = if batch.summation.along_tree { piece.len() } else { 1 };
        let offset = (level * values) as u32;
        let totals = Bindings { out: Some(&gradient_buffers.totals), ..Bindings::default() };
        if shards as usize > gradient_buffers.shards_at_once {
            let (left, right) = piece.halves();
            self.gradient(buffers, grad_output, batch, left, gradient_buffers, level);
            self.gradient(buffers, grad_output, batch, right, gradient_buffers, level + 1);
            return self.dispatch(
                Shader::Elementwise("add_next"),
                ShaderParams { offset, ..elementwise_params(values, 1) },
                totals,
            );
        }
        // In any range of shards, lengths differ by at most one row and the longer shards come first.
        let count = rows.len() as u32;
        let chunk_rows = chunk_rows(layer) as u32;
        let params = ShaderParams {
            first_row: rows.start as u32,
            shard_rows: count / shards,
            longer_shards: count % shards,
            shards,
            chunk_rows,
            chunks: count.div_ceil(shards).div_ceil(chunk_rows),
            offset,
            ..product_params(layer, [layer.fan_in + 1, layer.units, positions(layer)])
        };
        let shader = layer.image.map_or(Shader::DenseGradient, |_| Shader::ConvolutionGradient);
        let chunks = Some(&gradient_buffers.chunks);
        let bindings = Bindings {
            a: Some(input),
            b: Some(grad_output),
            aux_in: pool_indices.as_ref(),
            out: chunks,
            ..Bindings::default()
        };
        self.dispatch(shader, params, bindings);
        self.dispatch(
            Shader::Elementwise("tree_sum"),
            ShaderParams { m: values as u32, n: 1, ..params },
            Bindings { a: chunks, ..totals },
        );
    }
}
