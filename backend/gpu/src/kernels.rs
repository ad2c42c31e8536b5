//! Each kernel as a call on arrays. It is only queued, until the next submission.

use bytemuck::{Pod, Zeroable};
use shoal_kernels::{Dropout, Shape};
use shoal_model::{Layer, Sheet};
use shoal_protocol::ShardRange;
use wgpu::Buffer;

use crate::{
    Gpu,
    device::Arrays,
    shaders::{Call, Shader},
};

/// The most shards that `tree_sum` takes.
pub const MOST_SHARDS: usize = 8;
/// A gradient's chain has about this many terms, so that a small layer still keeps many threads busy.
const TERMS: usize = 1024;

/// What the kernels know of a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// Its row in the data set on the device.
    pub source: u32,
    pub target: f32,
    pub weight: f32,
    pub seed: u32,
}

/// A layer, with its arrays.
pub struct Stage {
    pub layer: Layer,
    pub parameters: Buffer,
    /// (rows, inputs)
    pub input: Buffer,
    /// A convolution's: which pixel each output came from.
    pub winners: Option<Buffer>,
}

/// Where a gradient is summed.
pub struct Sums {
    /// A matrix for each run of each shard that is taken at once.
    pub runs: Buffer,
    /// A matrix for each level of the tree above those. The first gets the piece's sum.
    pub totals: Buffer,
    /// How many shards are taken at once. The bits do not depend on it.
    pub shards_at_once: usize,
}

/// The pixels of a row that are in some window.
fn positions(layer: &Layer) -> usize {
    layer.image.map_or(1, |image| 4 * image.pooled().pixels())
}

/// The rows of one chain of a gradient.
pub fn run(layer: &Layer) -> usize {
    TERMS.div_ceil(positions(layer))
}

/// A product that is not cut into runs.
fn product(layer: &Layer, [m, n, k]: [usize; 3]) -> Call {
    let Shape { height, width, channels } = layer.image.unwrap_or(Shape { height: 0, width: 0, channels: 0 });
    let [m, n, k, height, width, channels, units] =
        [m, n, k, height, width, channels, layer.units].map(|size| size as u32);
    Call { m, n, k, height, width, channels, units, length: 1, shards: 1, run: 1, runs: 1, ..Call::default() }
}

fn each(rows: usize, width: usize) -> Call {
    Call { m: rows as u32, n: width as u32, ..Call::default() }
}

impl Gpu {
    pub(crate) fn gather(&mut self, data: &Buffer, records: &Buffer, rows: usize, to: &Stage) {
        let arrays = Arrays { a: Some(data), tags: Some(records), out: Some(&to.input), ..Arrays::default() };
        self.run(Shader::Rows("gather"), each(rows, to.layer.inputs()), arrays);
    }

    /// A convolution always has its ReLU.
    pub(crate) fn forward(&mut self, stage: &Stage, rows: usize, relu: bool, output: &Buffer) {
        let Stage { layer, parameters, input, winners } = stage;
        let shader = layer.image.map_or(Shader::DenseForward, |_| Shader::ConvolutionForward);
        let call = Call {
            relu: relu.into(),
            ..product(layer, [rows * positions(layer), layer.units, layer.fan_in])
        };
        let (a, b, out) = (Some(input), Some(parameters), Some(output));
        self.run(shader, call, Arrays { a, b, out, marks: winners.as_ref(), ..Arrays::default() });
    }

    pub(crate) fn dropout(
        &mut self,
        dropout: Dropout,
        records: &Buffer,
        [rows, units]: [usize; 2],
        values: &Buffer,
    ) {
        let Dropout { threshold, scale, layer } = dropout;
        let arrays = Arrays { tags: Some(records), out: Some(values), ..Arrays::default() };
        self.run(Shader::Rows("dropout"), Call { threshold, scale, layer, ..each(rows, units) }, arrays);
    }

    /// Overwrites `outputs` with the gradient of each row's weighted loss. A regression has no classes.
    pub(crate) fn judge(
        &mut self,
        records: &Buffer,
        [rows, classes]: [usize; 2],
        outputs: &Buffer,
        scores: &Buffer,
    ) {
        let shader = Shader::Rows(if classes == 0 { "squared_error" } else { "cross_entropy" });
        let arrays =
            Arrays { tags: Some(records), out: Some(outputs), marks: Some(scores), ..Arrays::default() };
        self.run(shader, Call { k: classes as u32, ..each(rows, 1) }, arrays);
    }

    /// Carries `delta` to the input and through its ReLU, times `scale`.
    pub(crate) fn backward(
        &mut self,
        stage: &Stage,
        rows: usize,
        delta: &Buffer,
        scale: f32,
        before: &Buffer,
    ) {
        let Stage { layer, parameters, input, winners } = stage;
        let (shader, sizes) = match layer.image {
            Some(image) => {
                (Shader::ConvolutionBackward, [rows * image.pixels(), image.channels, 9 * layer.units])
            }
            None => (Shader::DenseBackward, [rows, layer.fan_in, layer.units]),
        };
        let (a, b, c, out) = (Some(delta), Some(parameters), Some(input), Some(before));
        let arrays = Arrays { a, b, c, tags: winners.as_ref(), out, marks: None };
        self.run(shader, Call { scale, ..product(layer, sizes) }, arrays);
    }

    /// Leaves the parameters' gradient over a piece of the sheet in the matrix `level` of `sums.totals`.
    pub(crate) fn gradient(
        &mut self,
        stage: &Stage,
        delta: &Buffer,
        (sheet, piece): (&Sheet, ShardRange),
        sums: &Sums,
        level: usize,
    ) {
        let (Stage { layer, input, winners, .. }, rows) = (stage, sheet.rows(piece));
        let (values, shards) =
            (layer.range().len(), if sheet.summation.along_tree { piece.len() } else { 1 });
        let (offset, totals) =
            ((level * values) as u32, Arrays { out: Some(&sums.totals), ..Arrays::default() });
        if shards as usize > sums.shards_at_once {
            let (left, right) = piece.halves();
            self.gradient(stage, delta, (sheet, left), sums, level);
            self.gradient(stage, delta, (sheet, right), sums, level + 1);
            return self.run(Shader::Rows("add_next"), Call { offset, ..each(values, 1) }, totals);
        }
        // Any run of balanced shards is balanced, with the longer ones first.
        let (count, run) = (rows.len() as u32, run(layer) as u32);
        let call = Call {
            first: rows.start as u32,
            length: count / shards,
            longer: count % shards,
            shards,
            run,
            runs: count.div_ceil(shards).div_ceil(run),
            offset,
            ..product(layer, [layer.fan_in + 1, layer.units, positions(layer)])
        };
        let shader = layer.image.map_or(Shader::DenseGradient, |_| Shader::ConvolutionGradient);
        let (a, b, runs) = (Some(input), Some(delta), Some(&sums.runs));
        self.run(shader, call, Arrays { a, b, tags: winners.as_ref(), out: runs, ..Arrays::default() });
        self.run(
            Shader::Rows("tree_sum"),
            Call { m: values as u32, n: 1, ..call },
            Arrays { a: runs, ..totals },
        );
    }
}
