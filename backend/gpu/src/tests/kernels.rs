//! One test body compares both the CPU's kernels and the GPU's with the reference.

use ndarray::{ArrayView2, ArrayViewMut2, aview1};
use shoal_kernels::{
    BLOCK_VALUES, Dense, Dropout, KernelThreads, RowScore, add, cross_entropy, reference, squared_error,
};
use shoal_model::{BatchState, Layer, ModelDimensions, Network};
use shoal_protocol::{ModelSpec, ShardRange, Summation};

use super::*;
use crate::{
    gradient::{GradientBuffers, GradientOperands, GradientTarget, chunks_in_shard},
    layer::{self, LayerBuffers},
    rows::{BatchRows, RowBuffers, RowMetadata},
    shaders::Tile,
    sizes::BufferSizes,
};

fn matrix<T>(values: &[T], columns: usize) -> ArrayView2<'_, T> {
    ArrayView2::from_shape((values.len() / columns, columns), values).unwrap()
}

fn matrix_mut<T>(values: &mut [T], columns: usize) -> ArrayViewMut2<'_, T> {
    ArrayViewMut2::from_shape((values.len() / columns, columns), values).unwrap()
}

/// One layer with its parameters and a batch of input.
struct LayerCase {
    layer: Layer,
    batch: BatchState,
    relu: bool,
    parameters: Vec<f32>,
    input: Vec<f32>,
}

impl LayerCase {
    fn rows(&self) -> usize {
        self.batch.targets.len()
    }

    fn segment_ends(&self) -> Vec<usize> {
        (1..=self.batch.shards.end).map(|end| self.batch.rows(ShardRange::new(0, end)).end).collect()
    }
}

/// A device's kernels, on flat row-major values in the host's memory.
trait Kernels {
    /// Returns the output, and a convolution's pool indices.
    fn forward(&mut self, case: &LayerCase) -> (Vec<f32>, Vec<u8>);
    /// Returns the gradient of the parameters, summed along the tree, and the gradient of the input.
    fn gradients(&mut self, case: &LayerCase, grad_output: &[f32], pool_indices: &[u8]) -> [Vec<f32>; 2];
    fn dropout(&mut self, dropout: Dropout, seeds: &[u32], values: &[f32]) -> Vec<f32>;
    /// Returns the outputs' gradient, and each row's loss, prediction and log-odds.
    fn compute_loss(&mut self, classes: usize, targets: &[f32], outputs: &[f32]) -> [Vec<f32>; 2];
}

struct Cpu;

impl Cpu {
    fn threads(case: &LayerCase) -> KernelThreads {
        KernelThreads::single(
            case.layer.convolution().map_or(Dense::scratch_len(case.rows()), |layer| layer.scratch_len()),
        )
    }

    fn convolution_gradient(
        case: &LayerCase,
        node: ShardRange,
        grad_output: &[f32],
        pool_indices: &[u8],
    ) -> Vec<f32> {
        let layer = case.layer.convolution().unwrap();
        let rows = case.batch.rows(node);
        if node.len() > 1 {
            let (left, right) = node.halves();
            let mut sum = Self::convolution_gradient(case, left, grad_output, pool_indices);
            add(&mut sum, &Self::convolution_gradient(case, right, grad_output, pool_indices));
            return sum;
        }
        let inputs = rows.start * case.layer.inputs()..rows.end * case.layer.inputs();
        let outputs = rows.start * case.layer.outputs()..rows.end * case.layer.outputs();
        let mut sum = vec![f32::NAN; layer.packed_len()];
        let input = matrix(&case.input[inputs], case.layer.inputs());
        let grad_output = matrix(&grad_output[outputs.clone()], case.layer.outputs());
        let pool_indices = matrix(&pool_indices[outputs], case.layer.outputs());
        layer.gradient(input, grad_output, pool_indices, &mut sum, &mut Self::threads(case));
        sum
    }
}

impl Kernels for Cpu {
    fn forward(&mut self, case: &LayerCase) -> (Vec<f32>, Vec<u8>) {
        let blocks: Vec<_> = case.parameters.chunks(BLOCK_VALUES).collect();
        let count = case.rows() * case.layer.outputs();
        let mut output = vec![f32::NAN; count];
        let mut pool_indices = vec![9; count];
        let threads = &mut Self::threads(case);
        let input = matrix(&case.input, case.layer.inputs());
        let output_view = matrix_mut(&mut output, case.layer.outputs());
        let indices_view = matrix_mut(&mut pool_indices, case.layer.outputs());
        match case.layer.convolution() {
            Some(layer) => layer.forward(&blocks, input, output_view, indices_view, threads),
            None => case.layer.dense().forward(&blocks, input, case.relu, output_view, threads),
        }
        (output, pool_indices)
    }

    fn gradients(&mut self, case: &LayerCase, grad_output: &[f32], pool_indices: &[u8]) -> [Vec<f32>; 2] {
        let mut sums = vec![f32::NAN; case.parameters.len()];
        let mut grad_input = vec![f32::NAN; case.input.len()];
        let blocks: Vec<_> = case.parameters.chunks(BLOCK_VALUES).collect();
        let threads = &mut Self::threads(case);
        let mut gradient_blocks: Vec<_> = sums.chunks_mut(BLOCK_VALUES).collect();
        let input = matrix(&case.input, case.layer.inputs());
        let grad_output_view = matrix(grad_output, case.layer.outputs());
        let grad_input_view = matrix_mut(&mut grad_input, case.layer.inputs());
        if let Some(layer) = case.layer.convolution() {
            layer.unpack_gradient(
                &Self::convolution_gradient(case, case.batch.shards, grad_output, pool_indices),
                &mut gradient_blocks,
            );
            let indices_view = matrix(pool_indices, case.layer.outputs());
            layer.backward(&blocks, grad_output_view, indices_view, input, grad_input_view, threads);
        } else {
            case.layer.dense().gradient(
                input,
                grad_output_view,
                &case.segment_ends(),
                &mut gradient_blocks,
                threads,
            );
            case.layer.dense().backward(&blocks, grad_output_view, input, grad_input_view, threads);
        }
        [sums, grad_input]
    }

    fn dropout(&mut self, dropout: Dropout, seeds: &[u32], values: &[f32]) -> Vec<f32> {
        let width = values.len() / seeds.len();
        let mut values = values.to_vec();
        dropout.apply(seeds.iter().copied(), matrix_mut(&mut values, width));
        values
    }

    fn compute_loss(&mut self, classes: usize, targets: &[f32], outputs: &[f32]) -> [Vec<f32>; 2] {
        let mut gradients = outputs.to_vec();
        let mut scores = vec![RowScore::default(); targets.len()];
        match classes {
            0 => squared_error(matrix_mut(&mut gradients, 1), aview1(targets), &mut scores),
            _ => cross_entropy(matrix_mut(&mut gradients, classes), aview1(targets), &mut scores),
        }
        [gradients, scores.iter().flat_map(|score| [score.loss, score.prediction, score.log_odds]).collect()]
    }
}

impl Gpu {
    fn layer_buffers(&self, case: &LayerCase, pool_indices: &[u8]) -> LayerBuffers {
        let pool_indices: Vec<u32> = pool_indices.iter().map(|pool_index| (*pool_index).into()).collect();
        let parameters = self.upload(&case.parameters);
        let input = self.upload(&case.input);
        LayerBuffers { layer: case.layer, parameters, input, pool_indices: Some(self.upload(&pool_indices)) }
    }

    /// Takes each row's target and seed.
    fn row_buffers(&self, rows: impl Iterator<Item = (f32, u32)>) -> RowBuffers {
        let rows: Vec<_> =
            rows.map(|(label, seed)| RowMetadata { source: 0, label, weight: 1.0, seed }).collect();
        RowBuffers { metadata: self.upload(&rows), scores: self.poisoned(3 * rows.len()) }
    }
}

impl Kernels for Gpu {
    fn forward(&mut self, case: &LayerCase) -> (Vec<f32>, Vec<u8>) {
        let count = case.rows() * case.layer.outputs();
        let buffers = self.layer_buffers(case, &vec![9; count]);
        let output = self.poisoned(count);
        let rows =
            BatchRows { buffers: &self.row_buffers([(0.0, 0)].into_iter()), first: 0, count: case.rows() };
        buffers.forward(self, rows, case.relu, None, &output);
        let pool_indices = self.read::<u32>(&buffers.pool_indices.unwrap(), count);
        (self.read(&output, count), pool_indices.iter().map(|pool_index| *pool_index as u8).collect())
    }

    fn gradients(&mut self, case: &LayerCase, grad_output: &[f32], pool_indices: &[u8]) -> [Vec<f32>; 2] {
        let layer = &self.layer_buffers(case, pool_indices);
        let grad_output = &self.upload(grad_output);
        let grad_input = self.poisoned(case.input.len());
        let count = case.parameters.len();
        let sizes = BufferSizes {
            layers: Vec::new(),
            activation_gradient: 0,
            largest_layer: count,
            shards_at_once: 1 + count % 8,
            chunks: 8 * count * chunks_in_shard(&case.layer, case.rows()),
            halves: 5,
            transfer: 0,
        };
        let gradient = self.poisoned(count);
        let operands = GradientOperands { layer, grad_output, batch: &case.batch };
        let sums = GradientBuffers::new(self, &sizes).unwrap();
        sums.sum(self, operands, case.batch.shards, GradientTarget::Store(&gradient));
        layer.backward(self, case.rows(), grad_output, 1.0, &grad_input);
        [self.read(&gradient, count), self.read(&grad_input, case.input.len())]
    }

    /// The GPU drops units as it stores a layer's output, so this multiplies `values` by the identity.
    fn dropout(&mut self, dropout: Dropout, seeds: &[u32], values: &[f32]) -> Vec<f32> {
        let width = values.len() / seeds.len();
        let dimensions = ModelDimensions { features: width, shape: None, classes: 2 };
        let layer = Network::new(&ModelSpec::mlp(&[width as u32]), dimensions).unwrap().layers[0];
        let identity: Vec<f32> =
            (0..layer.range().len()).map(|at| f32::from(at / width == at % width)).collect();
        let buffers = LayerBuffers {
            layer,
            parameters: self.upload(&identity),
            input: self.upload(values),
            pool_indices: None,
        };
        let rows = &self.row_buffers(seeds.iter().map(|seed| (0.0, *seed)));
        let output = self.poisoned(values.len());
        buffers.forward(
            self,
            BatchRows { buffers: rows, first: 0, count: seeds.len() },
            false,
            Some(dropout),
            &output,
        );
        self.read(&output, values.len())
    }

    fn compute_loss(&mut self, classes: usize, targets: &[f32], outputs: &[f32]) -> [Vec<f32>; 2] {
        let buffers = &self.row_buffers(targets.iter().map(|target| (*target, 0)));
        let gradients = self.upload(outputs);
        layer::compute_loss(self, BatchRows { buffers, first: 0, count: targets.len() }, classes, &gradients);
        [self.read(&gradients, outputs.len()), self.read(&buffers.scores, 3 * targets.len())]
    }
}

fn check_layer(
    kernels: &mut dyn Kernels,
    rng: &mut Rng,
    (model, dimensions): (ModelSpec, ModelDimensions),
    rows: usize,
    shards: u32,
) {
    let layer = Network::new(&model, dimensions).unwrap().layers[0];
    let summation = Summation { shards, along_tree: true };
    let mut batch = BatchState::new(summation, rows);
    batch.start(summation, rows, summation.root());
    let parameters = values(rng, layer.range().len());
    let input = values(rng, rows * layer.inputs());
    let mut grad_output = values(rng, rows * layer.outputs());
    let case = LayerCase { layer, batch, relu: rng.bool(), parameters, input };
    let LayerCase { parameters, input, .. } = &case;
    let name = &format!("{rows} rows in {shards} shards of {layer:?}");

    let (output, pool_indices) = kernels.forward(&case);
    grad_output
        .iter_mut()
        .zip(&output)
        .for_each(|(gradient, output)| *gradient *= 0.1 * f32::from(*output > 0.0));
    let [sums, grad_input] = kernels.gradients(&case, &grad_output, &pool_indices);
    if let Some(layer) = layer.convolution() {
        let pixel = |index, pixel| reference::convolved(layer, parameters, input, index, pixel).max(0.0);
        let pooled = |index| (0..4).map(|each| pixel(index, each)).fold(0.0, f64::max);
        assert_close(&output, (0..output.len()).map(pooled), name);
        assert_close(&output, (0..output.len()).map(|index| pixel(index, pool_indices[index])), name);
        let expected =
            reference::convolution_gradients(layer, parameters, input, &grad_output, &pool_indices);
        assert_close(&[sums, grad_input].concat(), expected.concat(), name);
    } else {
        let reference = reference::DenseReference { layer: layer.dense(), fused: true };
        assert_close(&output, reference.forward(parameters, input, case.relu), name);
        assert_close(&grad_input, reference.backward(parameters, &grad_output, input), name);
        assert_close(&sums, reference.gradient(input, &grad_output, &case.segment_ends()), name);
    }
}

fn check_dropout_and_loss(kernels: &mut dyn Kernels, rng: &mut Rng, rows: usize, classes: usize) {
    let width = classes.max(1);
    let name = &format!("{rows} rows of {classes}");
    let outputs: Vec<f32> = values(rng, rows * width).iter().map(|value| 20.0 * value).collect();
    let dropout = Dropout::new(rng.f32(), rng.usize(..9));
    let seeds: Vec<_> = (0..rows).map(|_| rng.u32(..)).collect();
    let expected =
        outputs.chunks(width).zip(&seeds).flat_map(|(units, seed)| reference::dropout(dropout, *seed, units));
    assert_close(&kernels.dropout(dropout, &seeds, &outputs), expected, name);

    let targets: Vec<f32> =
        (0..rows).map(|_| if classes == 0 { rng.f32() } else { rng.usize(..classes) as f32 }).collect();
    let [gradients, scores] = kernels.compute_loss(classes, &targets, &outputs);
    for (row, outputs) in outputs.chunks(width).enumerate() {
        let (loss, expected) = reference::loss(outputs, targets[row]);
        let best = (0..width).rev().max_by(|a, b| outputs[*a].total_cmp(&outputs[*b])).unwrap();
        let prediction = if classes == 0 { outputs[0].into() } else { best as f64 };
        assert_close(&gradients[row * width..][..width], expected, name);
        assert_close(
            &scores[3 * row..][..3],
            [loss, prediction, (outputs[width - 1] - outputs[0]).into()],
            name,
        );
    }
}

fn check_every_kernel(kernels: &mut dyn Kernels) {
    let rng = &mut Rng::with_seed(8);
    let dense = |features, units: usize| {
        (ModelSpec::mlp(&[units as u32]), ModelDimensions { features, shape: None, classes: 2 })
    };
    let convolution = |shape: [usize; 3], units| {
        let dimensions = ModelDimensions { features: shape.iter().product(), shape: Some(shape), classes: 2 };
        (ModelSpec::Cnn { conv: vec![units], hidden: Vec::new(), dropout: 0.0 }, dimensions)
    };
    for _ in 0..40 {
        let rows = rng.usize(0..70);
        let shards = rng.u32(1..20);
        let layer = dense(rng.usize(1..80), rng.usize(1..80));
        check_layer(kernels, rng, layer, rows, shards);
        let layer = convolution([rng.usize(2..8), rng.usize(2..8), rng.usize(1..12)], rng.u32(1..40));
        check_layer(kernels, rng, layer, rows % 7, shards % 5 + 1);
        let classes = rng.usize(1..40);
        check_dropout_and_loss(kernels, rng, rows + 1, classes - usize::from(classes == 1));
    }
    // These have shards of several chunks, a long chain, and more workgroups than one axis of a dispatch
    // holds.
    check_layer(kernels, rng, dense(5, 3), 4099, 2);
    check_layer(kernels, rng, convolution([21, 19, 2], 3), 13, 2);
    check_layer(kernels, rng, dense(3001, 2), 3, 1);
    check_dropout_and_loss(kernels, rng, 70, 0);
    let dropout = Dropout::new(0.5, 0);
    let seeds: Vec<u32> = (0..65_600 * 32).collect();
    let expected = seeds.iter().flat_map(|seed| reference::dropout(dropout, *seed, &[1.0]));
    assert_close(&kernels.dropout(dropout, &seeds, &vec![1.0; seeds.len()]), expected, "many groups");
}

#[test]
fn every_kernel_on_the_cpu_agrees_with_the_reference() {
    check_every_kernel(&mut Cpu);
}

#[test]
fn every_kernel_on_the_gpu_agrees_with_the_reference() {
    check_every_kernel(&mut open());
}

#[test]
fn every_kernel_with_large_tiles_agrees_with_the_reference() {
    let mut gpu = open();
    gpu.tile = Some(Tile::Large);
    check_every_kernel(&mut gpu);
}
