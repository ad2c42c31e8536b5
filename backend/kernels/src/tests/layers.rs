//! Compares the dense and convolutional kernels with the reference, at each vector width and number of
//! threads.

use super::*;

fn spawn_threads(scratch: usize, thread_count: usize) -> KernelThreads {
    let mut threads = KernelThreads::single(scratch);
    threads.spawn(thread_count).unwrap();
    threads
}

/// Fills the scratch memory with NaN, since what an earlier layer left there must not affect a result.
fn poisoned(threads: &mut KernelThreads) -> &mut KernelThreads {
    threads.run_parts([()].into_iter(), |(), scratch| scratch.fill(f32::NAN));
    threads
}

fn blocks_mut(values: &mut [f32]) -> Vec<&mut [f32]> {
    values.chunks_mut(BLOCK_VALUES).collect()
}

fn check_dense(rng: &mut Rng, layer: Dense, rows: usize, thread_count: usize, fused: bool) {
    let reference = reference::DenseReference { layer, fused };
    let threads = &mut spawn_threads(Dense::scratch_len(rows), thread_count);
    let parameters = values(rng, (layer.fan_in + 1) * layer.units);
    let input = values(rng, rows * layer.fan_in);
    let grad_output = values(rng, rows * layer.units);
    let mut sums = vec![f32::NAN; parameters.len()];
    let mut grad_input = vec![f32::NAN; input.len()];
    let mut output = vec![f32::NAN; grad_output.len()];
    let mut ends: Vec<usize> = (0..rng.usize(0..12)).map(|_| rng.usize(0..=rows)).chain([rows]).collect();
    ends.sort();
    let blocks: Vec<_> = parameters.chunks(BLOCK_VALUES).collect();
    let relu = rng.bool();

    let input_view = matrix(&input, layer.fan_in);
    let grad_output_view = matrix(&grad_output, layer.units);
    layer.forward(&blocks, input_view, relu, matrix_mut(&mut output, layer.units), poisoned(threads));
    layer.backward(
        &blocks,
        grad_output_view,
        input_view,
        matrix_mut(&mut grad_input, layer.fan_in),
        poisoned(threads),
    );
    layer.gradient(input_view, grad_output_view, &ends, &mut blocks_mut(&mut sums), poisoned(threads));
    let case = format!("{:?}: {rows} rows of {layer:?}", VectorWidth::chosen());
    assert!(output == reference.forward(&parameters, &input, relu), "forward, {case}");
    assert!(grad_input == reference.backward(&parameters, &grad_output, &input), "backward, {case}");
    assert!(sums == reference.gradient(&input, &grad_output, &ends), "gradient, {case}");

    let mut packed = PackedLayer::new(layer, 1);
    packed.write(0, &blocks);
    let mut packed_output = vec![f32::NAN; output.len()];
    let mut packed_grad_input = vec![f32::NAN; input.len()];
    packed.forward(input_view, relu, matrix_mut(&mut packed_output, layer.units), poisoned(threads));
    let grad_input_view = matrix_mut(&mut packed_grad_input, layer.fan_in);
    packed.backward(grad_output_view, input_view, grad_input_view, poisoned(threads));
    assert!(packed_output == output, "packed forward, {case}");
    assert!(packed_grad_input == grad_input, "packed backward, {case}");
    if rows == 0 {
        return;
    }
    // After one step of this optimizer, the velocity is the gradient.
    let step =
        SgdStep { lr: 0.5, momentum: 1.0, one_minus_dampening: 1.0, weight_decay: 0.0, nesterov: false };
    let step = OptimizerStep::Sgd(step);
    let operands = GradientOperands { input: input_view, grad_output: grad_output_view, segment_ends: &ends };
    let panels = &mut Values::zeros(PackedLayer::panels_len(layer, rows));
    panels.fill(f32::NAN);
    let read = |packed: &PackedLayer, matrix| {
        let mut values = vec![f32::NAN; parameters.len()];
        packed.read(matrix, &mut blocks_mut(&mut values));
        values
    };
    assert!(packed.learn(operands, panels, step, 1.0, poisoned(threads)));
    assert!(read(&packed, 1) == sums, "packed gradient, {case}");
    let learnt: Vec<f32> = parameters.iter().zip(&sums).map(|(weight, sum)| weight - 0.5 * sum).collect();
    assert!(read(&packed, 0) == learnt, "packed update, {case}");
    assert!(packed.apply(&sums, step, -1.0, poisoned(threads)));
    assert!(read(&packed, 1).iter().all(|velocity| *velocity == 0.0), "stored gradient, {case}");
}

#[test]
fn every_vector_width_gives_the_bits_of_the_reference_products() {
    VectorWidth::each(|_, fused| {
        let mut rng = Rng::with_seed(1);
        for _ in 0..300 {
            let layer = Dense { fan_in: rng.usize(1..80), units: rng.usize(1..80) };
            let rows = rng.usize(0..20);
            check_dense(&mut rng, layer, rows, 1, fused);
        }
        // These have several cache blocks each way, rows that straddle or span parameter blocks, and more
        // rows than a cache block holds.
        for (rows, fan_in, units) in [(7, 601, 300), (3, 2, 40_000), (5, 17_000, 3), (4200, 5, 70)] {
            check_dense(&mut rng, Dense { fan_in, units }, rows, 1, fused);
        }
    });
}

#[test]
fn threads_do_not_change_a_products_bits() {
    VectorWidth::each(|width, fused| {
        if !matches!(width, VectorWidth::Native) {
            return;
        }
        for (rows, thread_count) in [(50, 2), (77, 3), (33, 8)] {
            check_dense(&mut Rng::with_seed(4), Dense { fan_in: 700, units: 101 }, rows, thread_count, fused);
        }
    });
}

#[test]
fn relu_lets_a_nan_through() {
    let layer = Dense { fan_in: 1, units: 1 };
    let mut output = [0.0];
    let threads = &mut KernelThreads::single(Dense::scratch_len(1));
    layer.forward(&[&[1.0, 0.0]], matrix(&[f32::NAN], 1), true, matrix_mut(&mut output, 1), threads);
    assert!(output[0].is_nan());
}

/// Checks a convolution against the reference, and returns its output and its two gradients.
fn check_convolution(rng: &mut Rng, layer: Convolution, rows: usize, thread_count: usize) -> [Vec<f32>; 3] {
    let threads = &mut spawn_threads(layer.scratch_len(), thread_count);
    let parameters = values(rng, (9 * layer.image.channels + 1) * layer.units);
    let input = values(rng, rows * layer.image.values());
    let mut grad_output = values(rng, rows * layer.output().values());
    let mut gradient = vec![f32::NAN; parameters.len()];
    let mut grad_input = vec![f32::NAN; input.len()];
    let mut output = vec![f32::NAN; grad_output.len()];
    let blocks: Vec<_> = parameters.chunks(BLOCK_VALUES).collect();
    let mut pool_indices = vec![9; output.len()];

    let input_view = matrix(&input, layer.image.values());
    let outputs = layer.output().values();
    let output_view = matrix_mut(&mut output, outputs);
    layer.forward(
        &blocks,
        input_view,
        output_view,
        matrix_mut(&mut pool_indices, outputs),
        poisoned(threads),
    );
    for (index, &got) in output.iter().enumerate() {
        let window =
            [0, 1, 2, 3].map(|pixel| reference::convolved(layer, &parameters, &input, index, pixel).max(0.0));
        assert_close(got, window.into_iter().fold(0.0, f64::max));
        assert_close(got, window[usize::from(pool_indices[index])]);
        grad_output[index] *= 0.1 * f32::from(got > 0.0);
    }

    let mut sums = vec![f32::NAN; layer.packed_len()];
    let grad_output_view = matrix(&grad_output, outputs);
    let indices_view = matrix(&pool_indices, outputs);
    layer.gradient(input_view, grad_output_view, indices_view, &mut sums, poisoned(threads));
    layer.unpack_gradient(&sums, &mut blocks_mut(&mut gradient));
    let grad_input_view = matrix_mut(&mut grad_input, layer.image.values());
    layer.backward(&blocks, grad_output_view, indices_view, input_view, grad_input_view, poisoned(threads));
    let expected = reference::convolution_gradients(layer, &parameters, &input, &grad_output, &pool_indices);
    gradient
        .iter()
        .chain(&grad_input)
        .zip(expected.concat())
        .for_each(|(got, expected)| assert_close(*got, expected));
    [output, gradient, grad_input]
}

#[test]
fn every_vector_width_gives_the_reference_convolution_and_the_same_bits() {
    let mut first = [None, None];
    VectorWidth::each(|width, fused| {
        let mut rng = Rng::with_seed(5);
        let case = |case: usize| {
            let image =
                ImageShape { height: rng.usize(2..8), width: rng.usize(2..8), channels: 1 + case % 40 };
            let layer = Convolution { image, units: rng.usize(1..80) };
            let rows = rng.usize(0..3);
            check_convolution(&mut rng, layer, rows, 1)
        };
        let results: Vec<_> = (0..80).map(case).collect();
        assert!(*first[usize::from(fused)].get_or_insert_with(|| results.clone()) == results, "{width:?}");
    });
}

#[test]
fn threads_do_not_change_a_convolutions_bits() {
    let layer = Convolution { image: ImageShape { height: 14, width: 12, channels: 32 }, units: 61 };
    let results = |thread_count| check_convolution(&mut Rng::with_seed(6), layer, 7, thread_count);
    let single_threaded = results(1);
    assert!(results(2) == single_threaded && results(5) == single_threaded);
}

#[test]
fn a_team_computes_each_part_once_and_passes_a_panic_on() {
    let threads = &mut spawn_threads(1, 5);
    let mut counts = vec![0; 40];
    for parts in (0..2_000).map(|job| job % 41) {
        threads.run_parts(counts[..parts].iter_mut(), |count, _| *count += 1);
    }
    let expected = |part| (0..2_000).filter(|job| job % 41 > part).count();
    assert_eq!(counts, (0..40).map(expected).collect::<Vec<_>>());

    let job = std::panic::AssertUnwindSafe(|| threads.run_parts(0..9, |part, _| assert_ne!(part, 7)));
    assert!(std::panic::catch_unwind(job).is_err());
}
