//! Sums a layer's gradient over a piece of the batch, along the tree of shards.
//!
//! A dense layer's short shards are summed in registers, in one dispatch. Longer ones, and a convolution's, are split into
//! chunks (split-K), so that a small layer still keeps many threads busy. A second dispatch then adds the chunks.

use shoal_model::{BatchState, Layer};
use shoal_protocol::ShardRange;
use wgpu::Buffer;

use crate::{
    Error, Gpu,
    layer::{LayerBuffers, positions, product_params},
    shaders::{Product, Shader, ShaderParams},
    sizes::BufferSizes,
};

/// The most shards that the shaders add in one dispatch.
pub const MAX_SHARDS_AT_ONCE: usize = 8;
/// This must match the constant in `product.wgsl`.
const MAX_CHAIN_TERMS: usize = 256;
/// A chunk has about this many terms.
const CHUNK_TERMS: usize = 1024;

fn chunk_rows(layer: &Layer) -> usize {
    CHUNK_TERMS.div_ceil(positions(layer))
}

/// Returns the number of chunks in a shard of this many rows, or 0 if it needs none.
pub fn chunks_in_shard(layer: &Layer, rows: usize) -> usize {
    if layer.image.is_none() && rows <= MAX_CHAIN_TERMS { 0 } else { rows.div_ceil(chunk_rows(layer)).max(1) }
}

/// Where a finished gradient goes. The fields are the buffers of `optimizer.wgsl`.
#[derive(Clone, Copy)]
pub enum GradientTarget<'a> {
    Store(&'a Buffer),
    /// The optimizer applies it to `parameters`, with the settings at the index `step`.
    Update {
        step: usize,
        steps: &'a Buffer,
        results: &'a Buffer,
        parameters: &'a Buffer,
        moments: &'a [Buffer],
    },
}

impl<'a> GradientTarget<'a> {
    /// Returns the parameters, the inputs and the outputs of a shader that delivers here, given its own.
    fn bind(
        self,
        params: ShaderParams,
        [first, second]: [Option<&'a Buffer>; 2],
    ) -> (ShaderParams, [Option<&'a Buffer>; 4], [Option<&'a Buffer>; 4]) {
        match self {
            Self::Store(buffer) => (params, [first, second, None, None], [Some(buffer), None, None, None]),
            Self::Update { step, steps, results, parameters, moments } => (
                ShaderParams { updates: 1, step: step as u32, ..params },
                [first, second, None, Some(steps)],
                [Some(parameters), Some(results), moments.first(), moments.get(1)],
            ),
        }
    }

    /// Delivers a gradient of this many values, which is the sum of one or two stored parts.
    pub fn deliver(self, gpu: &mut Gpu, values: usize, first: &'a Buffer, second: Option<&'a Buffer>) {
        let params =
            ShaderParams { shards: 1 + u32::from(second.is_some()), ..ShaderParams::sized(values, 1) };
        let (params, inputs, outputs) = self.bind(params, [Some(first), second]);
        gpu.commands.dispatch(Shader::AddHalves, params, &inputs, &outputs);
    }
}

/// What a layer's gradient is computed from.
#[derive(Clone, Copy)]
pub struct GradientOperands<'a> {
    pub layer: &'a LayerBuffers,
    pub grad_output: &'a Buffer,
    pub batch: &'a BatchState,
}

/// The buffers in which one layer's gradient is summed.
pub struct GradientBuffers {
    /// Each chunk's partial gradient: (shards_at_once, chunks in a shard, fan_in + 1, units).
    chunks: Buffer,
    /// The sums of a node's two children, for each level of the tree above those shards.
    halves: Vec<[Buffer; 2]>,
    /// How many shards one dispatch computes. The result's bits do not depend on it.
    shards_at_once: usize,
}

impl GradientBuffers {
    pub fn new(gpu: &Gpu, sizes: &BufferSizes) -> Result<Self, Error> {
        let half = || gpu.storage_buffer(sizes.largest_layer);
        Ok(Self {
            chunks: gpu.storage_buffer(sizes.chunks)?,
            halves: (0..sizes.halves).map(|_| Ok([half()?, half()?])).collect::<Result<_, Error>>()?,
            shards_at_once: sizes.shards_at_once,
        })
    }

    pub fn sum(&self, gpu: &mut Gpu, operands: GradientOperands, piece: ShardRange, target: GradientTarget) {
        self.sum_at_level(gpu, operands, piece, 0, target);
    }

    fn sum_at_level(
        &self,
        gpu: &mut Gpu,
        operands: GradientOperands,
        piece: ShardRange,
        level: usize,
        target: GradientTarget,
    ) {
        let GradientOperands { layer: LayerBuffers { layer, input, pool_indices, .. }, grad_output, batch } =
            operands;
        let values = layer.range().len();
        let shards = if batch.summation.along_tree { piece.len() as usize } else { 1 };
        if shards > self.shards_at_once {
            let (left, right) = piece.halves();
            let [left_sum, right_sum] = &self.halves[level];
            self.sum_at_level(gpu, operands, left, level + 1, GradientTarget::Store(left_sum));
            self.sum_at_level(gpu, operands, right, level + 1, GradientTarget::Store(right_sum));
            return target.deliver(gpu, values, left_sum, Some(right_sum));
        }

        // In any range of shards, lengths differ by at most one row and the longer shards come first.
        let rows = batch.rows(piece);
        let params = ShaderParams {
            first_row: rows.start as u32,
            shard_rows: (rows.len() / shards) as u32,
            longer_shards: (rows.len() % shards) as u32,
            shards: shards as u32,
            chunk_rows: chunk_rows(layer) as u32,
            chunks: chunks_in_shard(layer, rows.len().div_ceil(shards)) as u32,
            ..product_params(layer, [layer.fan_in + 1, layer.units, positions(layer)])
        };
        if params.chunks == 0 {
            let (params, inputs, outputs) = target.bind(params, [Some(input), Some(grad_output)]);
            return gpu.multiply(Product::DenseGradient, params, &inputs, &outputs);
        }
        let product = layer.image.map_or(Product::DenseGradient, |_| Product::ConvolutionGradient);
        let inputs = [Some(input), Some(grad_output), pool_indices.as_ref()];
        gpu.multiply(product, params, &inputs, &[Some(&self.chunks)]);
        let (params, inputs, outputs) =
            target.bind(ShaderParams { m: values as u32, ..params }, [Some(&self.chunks), None]);
        gpu.commands.dispatch(Shader::AddChunks, params, &inputs, &outputs);
    }
}
