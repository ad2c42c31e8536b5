//! Tests of whole passes: their bits, their memory, and a GPU that fails.

use ndarray::{ArrayView2, ArrayViewMut1, ArrayViewMut2};
use shoal_kernels::add;
use shoal_model::{DropoutPosition, ModelDimensions, Network};
use shoal_protocol::{GpuSpec, LossSum, ModelSpec, ShardRange, Summation};

use super::*;

const TRAINING: Option<DropoutPosition> = Some(DropoutPosition { dropout_key: 7, epoch_offset: 100 });
const CLASS_WEIGHTS: [f32; 3] = [0.5, 1.0, 3.0];

/// A small CNN with its weights and one batch.
struct TestModel {
    network: Network,
    weights: Vec<f32>,
    features: Vec<f32>,
    rows: usize,
}

impl TestModel {
    fn new(rows: usize) -> Self {
        let spec = ModelSpec::Cnn { conv: vec![3, 4], hidden: vec![9, 35], dropout: 0.3 };
        let network =
            Network::new(&spec, ModelDimensions { features: 90, shape: Some([5, 9, 2]), classes: 3 })
                .unwrap();
        let mut weights = vec![0.0; network.parameters()];
        network.initialise(5, &mut weights);
        Self { network, weights, features: values(&mut Rng::with_seed(6), rows * 90), rows }
    }

    fn fill(
        &self,
        positions: std::ops::Range<usize>,
        mut features: ArrayViewMut2<f32>,
        mut labels: ArrayViewMut1<f32>,
    ) {
        let values = &self.features[positions.start * 90..positions.end * 90];
        features.assign(&ArrayView2::from_shape((positions.len(), 90), values).unwrap());
        labels.iter_mut().zip(positions).for_each(|(label, position)| *label = (position % 3) as f32);
    }

    fn workspace(&self, gpu: Gpu, summation: Summation, spec: GpuSpec) -> Result<GpuWorkspace, Error> {
        let mut workspace = GpuWorkspace::new(gpu, self.network.clone(), summation, self.rows, &spec)?;
        workspace.batch.training = TRAINING;
        workspace.batch.class_weights = CLASS_WEIGHTS.to_vec();
        Ok(workspace)
    }

    /// Returns the score and the gradient of each piece of these shards.
    fn pieces(
        &self,
        workspace: &mut GpuWorkspace,
        shards: ShardRange,
    ) -> Result<Vec<(LossSum, Vec<f32>)>, Error> {
        let positions = workspace.batch.start(workspace.batch.summation, self.rows, shards);
        workspace.load_with(|features, labels| self.fill(positions, features, labels));
        for (index, layer) in self.network.layers.iter().enumerate() {
            workspace.forward_layer(index, &[&self.weights[layer.range()]]);
        }
        let mut gradients = vec![vec![f32::NAN; self.weights.len()]; workspace.batch.pieces().count()];
        workspace.loss_and_backward(|index, pieces| {
            let range = self.network.layers[index].range();
            for (gradient, piece) in gradients.iter_mut().zip(pieces.chunks(range.len())) {
                gradient[range.clone()].copy_from_slice(piece);
            }
        })?;
        Ok(workspace.batch.piece_scores().zip(gradients).collect())
    }
}

#[test]
fn a_pass_with_dropout_and_class_weights_agrees_with_the_cpus_whatever_is_in_flight() {
    let model = TestModel::new(39);
    let mut gpu = open();
    let mut bytes = 0;
    for (along_tree, transfers_in_flight) in [(false, 1), (true, 1), (true, 2), (true, 16)] {
        let summation = Summation { shards: 8, along_tree };
        let mut cpu = shoal_model::CpuWorkspace::new(model.network.clone(), summation, model.rows);
        cpu.batch.training = TRAINING;
        cpu.batch.class_weights = CLASS_WEIGHTS.to_vec();
        let positions = cpu.batch.start(summation, model.rows, summation.root());
        cpu.load(|features, labels| model.fill(positions, features, labels));
        let mut expected = [model.weights.clone()];
        cpu.forward(&model.weights);
        cpu.compute_loss();
        cpu.backward(&model.weights, &mut expected);

        let spec = GpuSpec { transfers_in_flight, ..GpuSpec::default() };
        let mut workspace = model.workspace(gpu, summation, spec).unwrap();
        let (score, gradient) = model.pieces(&mut workspace, summation.root()).unwrap().remove(0);
        assert!(gradient.iter().filter(|value| value.abs() > 0.01).count() > 200);
        assert_close(&gradient, expected.concat(), "the gradient");
        assert_close(&[score.loss as f32], cpu.batch.piece_scores().map(|score| score.loss), "the loss");
        assert!(std::mem::replace(&mut bytes, workspace.bytes) < workspace.bytes);
        gpu = workspace.gpu;
    }
}

#[test]
fn a_piece_has_the_bits_of_its_shards_computed_alone() {
    fn tree(alone: &[(LossSum, Vec<f32>)], node: ShardRange) -> (LossSum, Vec<f32>) {
        if node.len() == 1 {
            return alone[node.start as usize].clone();
        }
        let mut left = tree(alone, node.halves().0);
        let right = tree(alone, node.halves().1);
        left.0 += right.0;
        add(&mut left.1, &right.1);
        left
    }

    // The cases have shards of two chunks and of one, more shards than one dispatch sums, and more shards
    // than rows.
    let mut gpu = open();
    for (rows, shards) in [(97, 3), (39, 8), (50, 19), (3, 5)] {
        let model = TestModel::new(rows);
        let summation = Summation { shards, along_tree: true };
        let mut workspace = model.workspace(gpu, summation, GpuSpec::default()).unwrap();
        let mut pieces = |range| model.pieces(&mut workspace, range).unwrap();
        let alone: Vec<_> = (0..shards).flat_map(|shard| pieces(ShardRange::new(shard, shard + 1))).collect();
        for range in
            [(0, shards), (1, shards), (1, shards - 1)].map(|(start, end)| ShardRange::new(start, end))
        {
            let expected: Vec<_> = summation.pieces(range).map(|node| tree(&alone, node)).collect();
            assert!(pieces(range) == expected, "{range} of {shards}");
        }
        gpu = workspace.gpu;
    }
}

#[test]
#[should_panic(expected = "GPU forward: `parameters` has 3 values, and needs [19, 3]")]
fn weights_of_another_shape_are_refused() {
    let summation = Summation { shards: 1, along_tree: true };
    let mut workspace = TestModel::new(1).workspace(open(), summation, GpuSpec::default()).unwrap();
    workspace.forward_layer(0, &[&[0.0; 3]]);
}

#[test]
fn a_lost_device_is_an_error() {
    let model = TestModel::new(9);
    let summation = Summation { shards: 2, along_tree: true };
    let mut workspace = model.workspace(open(), summation, GpuSpec::default()).unwrap();
    model.pieces(&mut workspace, summation.root()).unwrap();
    workspace.gpu.device.destroy();
    for _ in 0..2 {
        let error = model.pieces(&mut workspace, summation.root()).unwrap_err();
        assert!(matches!(error, Error::Lost(_)), "{error}");
    }
}

#[test]
fn what_does_not_fit_is_refused_with_its_size() {
    let model = TestModel::new(9);
    let summation = Summation { shards: 2, along_tree: true };
    let spec = GpuSpec { memory_limit_bytes: Some(1000), ..GpuSpec::default() };
    assert!(matches!(model.workspace(open(), summation, spec), Err(Error::OverLimit { .. })));
    let huge = GpuWorkspace::new(open(), model.network, summation, 1 << 30, &GpuSpec::default());
    assert!(matches!(huge, Err(Error::ArrayTooLarge { .. })));
}
