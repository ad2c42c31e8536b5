//! Whole passes: their bits, their memory, and a GPU that fails.

use shoal_kernels::add;
use shoal_model::{Ends, Network, Training};
use shoal_protocol::{GpuSpec, ModelSpec, Score, ShardRange, Summation};

use super::*;

const TRAINING: Option<Training> = Some(Training { key: 7, offset: 100 });
const CLASS_WEIGHTS: [f32; 3] = [0.5, 1.0, 3.0];

struct Problem {
    network: Network,
    weights: Vec<f32>,
    features: Vec<f32>,
    rows: usize,
}

impl Problem {
    fn new(rows: usize) -> Self {
        let spec = ModelSpec::Cnn { conv: vec![3, 4], hidden: vec![9, 35], dropout: 0.3 };
        let network = Network::new(&spec, Ends { features: 90, shape: Some([5, 9, 2]), classes: 3 }).unwrap();
        let mut weights = vec![0.0; network.parameters()];
        network.initialise(5, &mut weights);
        Self { network, weights, features: values(&mut Rng::with_seed(6), rows * 90), rows }
    }

    fn fill(&self, places: std::ops::Range<usize>, features: &mut [f32], labels: &mut [f32]) {
        features.copy_from_slice(&self.features[places.start * 90..places.end * 90]);
        labels.iter_mut().zip(places).for_each(|(label, place)| *label = (place % 3) as f32);
    }

    fn workspace(&self, gpu: Gpu, summation: Summation, spec: GpuSpec) -> Result<Workspace, Error> {
        let mut workspace = Workspace::new(gpu, self.network.clone(), summation, self.rows, &spec)?;
        (workspace.sheet.training, workspace.sheet.class_weights) = (TRAINING, CLASS_WEIGHTS.to_vec());
        Ok(workspace)
    }

    fn pieces(&self, workspace: &mut Workspace, shards: ShardRange) -> Result<Vec<(Score, Vec<f32>)>, Error> {
        let places = workspace.sheet.start(workspace.sheet.summation, self.rows, shards);
        workspace.send(|features, labels| self.fill(places, features, labels));
        for (index, layer) in self.network.layers.iter().enumerate() {
            workspace.forward_through(index, &[&self.weights[layer.range()]]);
        }
        let mut gradients = vec![vec![f32::NAN; self.weights.len()]; workspace.sheet.pieces().count()];
        workspace.finish(|index, pieces| {
            let range = self.network.layers[index].range();
            for (gradient, piece) in gradients.iter_mut().zip(pieces.chunks(range.len())) {
                gradient[range.clone()].copy_from_slice(piece);
            }
        })?;
        Ok(workspace.sheet.totals().zip(gradients).collect())
    }
}

#[test]
fn a_pass_with_dropout_and_class_weights_agrees_with_the_cpus_whatever_is_in_flight() {
    let (problem, mut gpu, mut bytes) = (Problem::new(39), open(), 0);
    for (along_tree, transfers_in_flight) in [(false, 1), (true, 1), (true, 2), (true, 16)] {
        let summation = Summation { shards: 8, along_tree };
        let mut cpu = shoal_model::Workspace::new(problem.network.clone(), summation, problem.rows);
        (cpu.sheet.training, cpu.sheet.class_weights) = (TRAINING, CLASS_WEIGHTS.to_vec());
        let places = cpu.sheet.start(summation, problem.rows, summation.root());
        cpu.load(|features, labels| problem.fill(places, features, labels));
        let mut expected = [problem.weights.clone()];
        cpu.forward(&problem.weights);
        cpu.judge();
        cpu.backward(&problem.weights, &mut expected);

        let spec = GpuSpec { transfers_in_flight, ..GpuSpec::default() };
        let mut workspace = problem.workspace(gpu, summation, spec).unwrap();
        let (score, gradient) = problem.pieces(&mut workspace, summation.root()).unwrap().remove(0);
        assert!(gradient.iter().filter(|slope| slope.abs() > 0.01).count() > 200);
        assert_close(&gradient, expected.concat(), "the gradient");
        assert_close(&[score.loss as f32], cpu.sheet.totals().map(|score| score.loss), "the loss");
        assert!(std::mem::replace(&mut bytes, workspace.bytes) < workspace.bytes);
        gpu = workspace.gpu;
    }
}

#[test]
fn a_piece_has_the_bits_of_its_shards_computed_alone() {
    fn tree(alone: &[(Score, Vec<f32>)], node: ShardRange) -> (Score, Vec<f32>) {
        if node.len() == 1 {
            return alone[node.start as usize].clone();
        }
        let (mut left, right) = (tree(alone, node.halves().0), tree(alone, node.halves().1));
        left.0 += right.0;
        add(&mut left.1, &right.1);
        left
    }

    // Shards of two runs and of one, more shards than one call sums, and more shards than rows.
    let mut gpu = open();
    for (rows, shards) in [(97, 3), (39, 8), (50, 19), (3, 5)] {
        let (problem, summation) = (Problem::new(rows), Summation { shards, along_tree: true });
        let mut workspace = problem.workspace(gpu, summation, GpuSpec::default()).unwrap();
        let mut pieces = |range| problem.pieces(&mut workspace, range).unwrap();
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
fn a_lost_device_is_an_error() {
    let (problem, summation) = (Problem::new(9), Summation { shards: 2, along_tree: true });
    let mut workspace = problem.workspace(open(), summation, GpuSpec::default()).unwrap();
    problem.pieces(&mut workspace, summation.root()).unwrap();
    workspace.gpu.device.destroy();
    for _ in 0..2 {
        let error = problem.pieces(&mut workspace, summation.root()).unwrap_err();
        assert!(matches!(error, Error::Lost(_)), "{error}");
    }
}

#[test]
fn what_does_not_fit_is_refused_with_its_size() {
    let (problem, summation) = (Problem::new(9), Summation { shards: 2, along_tree: true });
    let spec = GpuSpec { memory_limit_bytes: Some(1000), ..GpuSpec::default() };
    assert!(matches!(problem.workspace(open(), summation, spec), Err(Error::OverLimit { .. })));
    let huge = Workspace::new(open(), problem.network, summation, 1 << 30, &GpuSpec::default());
    assert!(matches!(huge, Err(Error::ArrayTooLarge { .. })));
}
