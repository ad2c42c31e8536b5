//! Tests of gradients, optimizers, exported weights and validation metrics.

use ndarray::{ArrayView2, Axis, aview1};
use safetensors::SafeTensors;
use serde_json::Value;
use shoal_kernels::{BLOCK_VALUES, ParameterUpdate};
use shoal_protocol::{LossSum, ModelSpec, OptimizerSpec, ShardRange, Step, Summation};

use crate::*;

/// A network with its weights and one batch.
struct TestModel {
    network: Network,
    weights: Vec<f32>,
    /// The batch's features: (rows, features).
    features: Vec<f32>,
    labels: Vec<f32>,
    class_weights: Vec<f32>,
}

fn dense(hidden: &[u32], features: usize, classes: usize) -> Network {
    Network::new(&ModelSpec::mlp(hidden), ModelDimensions { features, shape: None, classes }).unwrap()
}

/// Returns a CNN with odd image sides, two channels, dropout and class weights.
fn cnn(rows: usize) -> TestModel {
    let spec = ModelSpec::Cnn { conv: vec![3, 4], hidden: vec![9], dropout: 0.3 };
    let network =
        Network::new(&spec, ModelDimensions { features: 90, shape: Some([5, 9, 2]), classes: 3 }).unwrap();
    TestModel { class_weights: vec![0.5, 1.0, 3.0], ..TestModel::with_network(network, rows) }
}

impl TestModel {
    fn random(hidden: &[u32], rows: usize) -> Self {
        Self::with_network(dense(hidden, 7, 3), rows)
    }

    fn with_network(network: Network, rows: usize) -> Self {
        // With this seed no ReLU's input is within a finite difference of zero, where it has no derivative.
        let mut rng = fastrand::Rng::with_seed(6);
        let mut weights = vec![0.0; network.parameters()];
        network.initialise(5, &mut weights);
        let features = (0..rows * network.features()).map(|_| rng.f32() * 4.0 - 2.0).collect();
        let labels = (0..rows).map(|_| rng.u32(0..3) as f32).collect();
        Self { network, weights, features, labels, class_weights: Vec::new() }
    }

    fn load(&self, workspace: &mut CpuWorkspace, summation: Summation, shards: ShardRange) {
        workspace.batch.training = Some(DropoutPosition { dropout_key: 7, epoch_offset: 100 });
        workspace.batch.class_weights = self.class_weights.clone();
        let width = self.network.features();
        let rows = workspace.batch.start(summation, self.labels.len(), shards);
        let all_features = ArrayView2::from_shape((self.labels.len(), width), &self.features).unwrap();
        workspace.load(|mut features, mut labels| {
            features.assign(&all_features.slice_axis(Axis(0), rows.clone().into()));
            labels.assign(&aview1(&self.labels[rows]));
        });
    }

    /// Returns the score and the gradient of each piece of these shards.
    fn pieces(&self, summation: Summation, shards: ShardRange) -> Vec<(LossSum, Vec<f32>)> {
        let mut workspace = CpuWorkspace::new(self.network.clone(), summation, self.labels.len());
        self.load(&mut workspace, summation, shards);
        workspace.forward(&self.weights);
        workspace.compute_loss();
        let scores: Vec<_> = workspace.batch.piece_scores().collect();
        let mut gradients = vec![vec![f32::NAN; self.weights.len()]; scores.len()];
        workspace.backward(&self.weights, &mut gradients);
        scores.into_iter().zip(gradients).collect()
    }

    fn whole_batch(&self, along_tree: bool) -> (LossSum, Vec<f32>) {
        let summation = Summation { shards: 4, along_tree };
        self.pieces(summation, summation.root()).remove(0)
    }
}

#[test]
fn gradients_agree_with_finite_differences() {
    let mlps = [(&[][..], true), (&[9, 5], true), (&[9, 5], false)]
        .map(|(hidden, along_tree)| (TestModel::random(hidden, 6), along_tree));
    let others = [(TestModel::with_network(dense(&[9], 7, 0), 3), true), (cnn(2), true), (cnn(2), false)];
    for (mut model, along_tree) in mlps.into_iter().chain(others) {
        let (_, gradient) = model.whole_batch(along_tree);
        assert!(gradient.iter().filter(|value| value.abs() > 0.01).count() > 20);
        for (index, analytic) in gradient.into_iter().enumerate() {
            let weight = model.weights[index];
            let epsilon = 1e-3;
            let mut loss_with = |change: f32| {
                model.weights[index] = weight + change;
                model.whole_batch(along_tree).0.loss
            };
            let below = loss_with(-epsilon);
            let above = loss_with(epsilon);
            model.weights[index] = weight;
            let measured = (above - below) / f64::from(2.0 * epsilon);
            assert!(
                (measured - f64::from(analytic)).abs() < 1e-3,
                "parameter {index}: {analytic} and {measured}"
            );
        }
    }
}

#[test]
fn a_piece_is_the_tree_sum_of_its_shards_computed_alone() {
    fn from_single_shards(model: &TestModel, summation: Summation, node: ShardRange) -> (LossSum, Vec<f32>) {
        if node.len() == 1 {
            return model.pieces(summation, node).remove(0);
        }
        let middle = node.start + node.len().next_power_of_two() / 2;
        let (mut score, mut gradient) =
            from_single_shards(model, summation, ShardRange::new(node.start, middle));
        let right = from_single_shards(model, summation, ShardRange::new(middle, node.end));
        score += right.0;
        shoal_kernels::add(&mut gradient, &right.1);
        (score, gradient)
    }

    // The last case has more shards than rows.
    for (rows, shards) in [(39, 8), (50, 7), (26, 13), (3, 8)] {
        let model = if shards == 8 { cnn(rows) } else { TestModel::random(&[20, 11], rows) };
        let summation = Summation { shards, along_tree: true };
        for range in (0..shards).flat_map(|a| (a + 1..=shards).map(move |b| ShardRange::new(a, b))) {
            let expected = summation.pieces(range).map(|node| from_single_shards(&model, summation, node));
            assert_eq!(model.pieces(summation, range), expected.collect::<Vec<_>>(), "{range} of {shards}");
        }
    }
}

#[test]
fn weights_start_uniform_within_pytorchs_bound() {
    let network = dense(&[], 400, 50);
    let mut weights = vec![f32::NAN; network.parameters()];
    network.initialise(0, &mut weights);
    assert!(weights.iter().all(|weight| weight.abs() <= 0.05));
    let mean = |of: fn(f32) -> f32| weights.iter().copied().map(of).sum::<f32>() / weights.len() as f32;
    assert!(mean(|weight| weight).abs() < 0.001 && (mean(f32::abs) - 0.025).abs() < 0.001);
}

#[test]
fn a_step_allocates_nothing() {
    let model = cnn(39);
    let summation = Summation { shards: 8, along_tree: true };
    let mut workspace = CpuWorkspace::new(model.network.clone(), summation, 39);
    let mut optimizer = Optimizer::new(Default::default(), model.weights.len());
    let layers = model.network.layers.clone();
    let mut gradient = model.weights.clone();
    let mut scores = Vec::with_capacity(2);
    let shards = ShardRange::new(3, 6);
    let allocations = allocation_counter::measure(|| {
        workspace.batch.start(summation, 39, shards);
        workspace.load(|mut features, _| features.fill(1.0));
        for (index, layer) in layers.iter().enumerate() {
            workspace.forward_layer(index, &[&model.weights[layer.range()]]);
        }
        workspace.compute_loss();
        scores.extend(workspace.batch.piece_scores());
        for (index, layer) in layers.iter().enumerate().rev() {
            for piece in summation.pieces(shards) {
                workspace.gradient(index, piece, &mut [&mut gradient[layer.range()]]);
            }
            workspace.backward_layer(index, &[&model.weights[layer.range()]]);
        }
        let update =
            ParameterUpdate { values: &mut gradient, addend: None, scale: 1.0, old_weights: &model.weights };
        assert!(optimizer.apply(Step(1), 0.1, update));
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
#[should_panic(expected = "dense forward: `parameters` has blocks of [30] values, and needs [8, 9]")]
fn another_layers_weights_are_refused() {
    let model = TestModel::random(&[9], 2);
    let summation = Summation { shards: 1, along_tree: true };
    let mut workspace = CpuWorkspace::new(model.network.clone(), summation, 2);
    workspace.batch.start(summation, 2, summation.root());
    workspace.forward_layer(0, &[&model.weights[model.network.layers[1].range()]]);
}

#[test]
fn exported_weights_read_back_and_another_models_are_refused() {
    let TestModel { network, weights, .. } = cnn(0);
    let mut file = Vec::new();
    network.write_safetensors(&weights, &mut file).unwrap();
    let metadata = SafeTensors::read_metadata(&file).unwrap().1.metadata().clone();
    let tensors = SafeTensors::deserialize(&file).unwrap().tensors();
    assert_eq!(safetensors::serialize(tensors, metadata).unwrap(), file);
    assert_eq!(network.read_safetensors(&file).unwrap(), weights);
    assert!(dense(&[9], 90, 3).read_safetensors(&file).unwrap_err().to_string().contains("\"0.weight\""));
    assert!((0..file.len()).all(|length| network.read_safetensors(&file[..length]).is_err()));
}

#[test]
fn dropout_keeps_the_mean_and_depends_on_the_rows_position() {
    let spec = ModelSpec::Mlp { hidden: vec![4000], dropout: 0.25 };
    let network = Network::new(&spec, ModelDimensions { features: 1, shape: None, classes: 0 }).unwrap();
    let weights = vec![1.0; network.parameters()];
    let one_shard = Summation { shards: 1, along_tree: true };
    let mut workspace = CpuWorkspace::new(network, one_shard, 2);
    let mut outputs = |training| {
        workspace.batch.training = training;
        workspace.batch.start(one_shard, 2, one_shard.root());
        workspace.load(|mut features, _| features.fill(0.0));
        workspace.forward(&weights).column(0).to_vec()
    };
    assert_eq!(outputs(None), [4001.0; 2]);
    let first = outputs(Some(DropoutPosition { dropout_key: 1, epoch_offset: 0 }));
    let later = outputs(Some(DropoutPosition { dropout_key: 1, epoch_offset: 1 }));
    let other = outputs(Some(DropoutPosition { dropout_key: 2, epoch_offset: 0 }));
    assert!(first[0] != first[1] && first[1] == later[0] && first != other);
    assert!(first.iter().all(|output| (output - 4001.0).abs() < 150.0));
}

fn floats(value: &Value) -> Vec<f32> {
    serde_json::from_value(value.clone()).unwrap()
}

/// The script `reference/ten_steps.py` made the expected numbers.
#[test]
fn ten_steps_of_each_optimizer_agree_with_pytorch() {
    let reference: Value = serde_json::from_str(include_str!("../reference/ten_steps.json")).unwrap();
    for case in reference["cases"].as_array().unwrap() {
        let spec: shoal_protocol::OptimizerSpec = serde_json::from_value(case["optimizer"].clone()).unwrap();
        let mut model = TestModel {
            network: dense(&[5, 4], 4, 3),
            class_weights: Vec::new(),
            weights: floats(&reference["initial"]),
            features: floats(&reference["features"]),
            labels: serde_json::from_value(reference["labels"].clone()).unwrap(),
        };
        let mut optimizer = Optimizer::new(spec.rule, model.weights.len());
        let rows = model.labels.len();
        for (step, loss) in (1..).zip(floats(&case["losses"])) {
            let (score, mut values) = model.whole_batch(true);
            assert!((score.loss / rows as f64 - f64::from(loss)).abs() < 1e-5, "{spec:?}, step {step}");
            let update = ParameterUpdate {
                values: &mut values,
                addend: None,
                scale: 1.0 / rows as f32,
                old_weights: &model.weights,
            };
            assert!(optimizer.apply(Step(step), spec.lr(), update));
            model.weights = values;
        }

        let mut file = Vec::new();
        model.network.write_safetensors(&model.weights, &mut file).unwrap();
        let file = SafeTensors::deserialize(&file).unwrap();
        let expected = case["final"].as_object().unwrap();
        assert_eq!(file.len(), expected.len());
        for (name, values) in expected {
            let got: Vec<f32> = bytemuck::pod_collect_to_vec(file.tensor(name).unwrap().data());
            assert_eq!(got.len(), floats(values).len());
            assert!(
                got.iter().zip(floats(values)).all(|(got, value)| (got - value).abs() < 1e-5),
                "{spec:?}, {name}"
            );
        }
    }
}

#[test]
fn a_tie_counts_half_in_the_auc_and_an_unknown_class_counts_as_wrong() {
    let target =
        shoal_dataset::Target::Classification { name: "y".into(), classes: vec!["no".into(), "yes".into()] };
    let outcomes = [
        [0.0, 0.0, 1.0, -2.0],
        [0.0, 1.0, 1.0, 3.0],
        [0.0, 0.0, 5.0, -9.0],
        [1.0, 1.0, 1.0, 3.0],
        [0.0, 0.0, 1.0, -1.0],
    ];
    let mut accumulator = ValidationAccumulator::new(target, 5, [2].into());
    accumulator.add(9.0, outcomes);
    let figures = accumulator.figures();
    assert_eq!(
        (figures.rows, figures.loss, figures.accuracy, figures.majority_accuracy),
        (5, 1.0, Some(0.6), Some(0.6))
    );
    assert_eq!((figures.auc, figures.balanced_accuracy), (Some(2.5 / 3.0), Some((2.0 / 3.0 + 1.0) / 3.0)));
}

/// Checks three fused steps against a worker's gradient and a parameter server's update.
fn check_fused_steps(mut model: TestModel, optimizer: OptimizerSpec, summation: Summation, threads: usize) {
    let network = model.network.clone();
    let rows = model.labels.len();
    let mut workspace = CpuWorkspace::new(network.clone(), summation, rows);
    workspace.threads.spawn(threads).unwrap();
    model.load(&mut workspace, summation, summation.root());
    let mut fused = FusedWorkspace::new(workspace, optimizer, rows);
    let mut state = PackedState::zeros(&network.layers, &optimizer);
    for (index, layer) in network.layers.iter().enumerate() {
        state.write(index, 0, &model.weights[layer.range()].chunks(BLOCK_VALUES).collect::<Vec<_>>());
    }
    let mut server = Optimizer::new(optimizer.rule, model.weights.len());

    for step in [1, 2, 3].map(Step) {
        let (loss, mut values) = model.pieces(summation, summation.root()).remove(0);
        let blocks = network.layers.iter().flat_map(|layer| values[layer.range()].chunks(BLOCK_VALUES));
        let clip = optimizer.clip_factor(|| blocks.map(squared_norm).sum::<f64>().sqrt() / loss.divisor());
        let scale = clip as f32 / loss.divisor() as f32;
        let update =
            ParameterUpdate { values: &mut values, addend: None, scale, old_weights: &model.weights };
        assert!(server.apply(step, optimizer.lr(), update));
        model.weights = values;
        assert_eq!(fused.step(&mut state, step, optimizer.lr()).unwrap(), loss);
    }
    let vectors = [&model.weights].into_iter().chain(server.state().iter().map(|vector| &**vector));
    for (vector, expected) in vectors.enumerate() {
        let mut found = vec![f32::NAN; expected.len()];
        for (index, layer) in network.layers.iter().enumerate() {
            state.read(index, vector, &mut found[layer.range()].chunks_mut(BLOCK_VALUES).collect::<Vec<_>>());
        }
        let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        assert!(
            bits(&found) == bits(expected),
            "vector {vector}, {threads} threads, {optimizer:?}, {network:?}"
        );
    }
}

#[test]
fn fused_steps_give_the_bits_of_a_worker_and_a_server_on_any_threads() {
    let optimizers = [
        r#"{"type": "sgd", "lr": 0.1, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}"#,
        r#"{"type": "sgd", "lr": 0.1, "momentum": 0.9, "nesterov": true, "clip_norm": 0.01}"#,
        r#"{"type": "adam", "weight_decay": 0.01}"#,
        r#"{"type": "adamw", "clip_norm": 0.01}"#,
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for (optimizer, threads) in
        optimizers.into_iter().flat_map(|spec| [1, 2, 3, 8].map(|threads| (spec, threads)))
    {
        let hidden = vec![rng.u32(1..400), rng.u32(1..150)];
        let images = ModelDimensions { features: 15 * 9 * 2, shape: Some([15, 9, 2]), classes: 3 };
        let cases = [
            (ModelSpec::mlp(&[]), ModelDimensions { shape: None, classes: 0, ..images }),
            (
                ModelSpec::mlp(&hidden),
                ModelDimensions { features: rng.usize(1..1200), shape: None, classes: 3 },
            ),
            (ModelSpec::Cnn { conv: vec![rng.u32(1..40), rng.u32(1..70)], hidden, dropout: 0.3 }, images),
        ];
        for (spec, dimensions) in cases {
            let mut model =
                TestModel::with_network(Network::new(&spec, dimensions).unwrap(), rng.usize(1..100));
            if dimensions.classes > 0 && rng.bool() {
                model.class_weights = vec![0.5, 1.0, 3.0];
            }
            let summation = Summation { shards: rng.u32(1..12), along_tree: true };
            check_fused_steps(model, serde_json::from_str(optimizer).unwrap(), summation, threads);
        }
    }
}
