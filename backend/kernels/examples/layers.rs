//! Prints the GFLOP/s of each pass of the benchmarks' layers on one thread. A convolution's sparse backward
//! passes are counted as if they were dense.

#![expect(unused_crate_dependencies, reason = "an example gets all of its crate's dependencies")]

use std::time::Instant;

use aligned_vec::AVec;
use ndarray::{Array2, ArrayViewMut2};
use shoal_kernels::{BLOCK_VALUES, Convolution, Dense, ImageShape, KernelThreads};

fn values(count: usize) -> AVec<f32> {
    AVec::from_iter(64, (0..count).map(|_| fastrand::f32() - 0.5))
}

fn matrix(values: &mut [f32], rows: usize) -> ArrayViewMut2<'_, f32> {
    ArrayViewMut2::from_shape((rows, values.len() / rows), values).unwrap()
}

fn time(name: &str, multiply_adds: usize, mut pass: impl FnMut()) {
    let seconds = [(); 31].map(|()| {
        let started = Instant::now();
        pass();
        started.elapsed().as_secs_f64()
    });
    let best = seconds.into_iter().fold(f64::MAX, f64::min);
    print!("  {name} {:6.0} µs {:4.0}", best * 1e6, 2e-9 * multiply_adds as f64 / best);
}

fn dense(rows: usize, fan_in: usize, units: usize) {
    let layer = Dense { fan_in, units };
    let threads = &mut KernelThreads::single(Dense::scratch_len(rows));
    let multiply_adds = rows * fan_in * units;
    let weights = values((fan_in + 1) * units);
    let mut gradient = values(weights.len());
    let mut buffers = [fan_in, fan_in, units].map(|columns| values(rows * columns));
    let [input, mut grad_input, mut output] = buffers.each_mut().map(|buffer| matrix(buffer, rows));
    let blocks: Vec<_> = weights.chunks(BLOCK_VALUES).collect();
    let mut gradient: Vec<_> = gradient.chunks_mut(BLOCK_VALUES).collect();
    print!("{:24}", format!("{rows} × {fan_in} → {units}"));
    time("forward", multiply_adds, || layer.forward(&blocks, input.view(), true, output.view_mut(), threads));
    time("backward", multiply_adds, || {
        layer.backward(&blocks, output.view(), input.view(), grad_input.view_mut(), threads)
    });
    let shards = [1, 2, 3, 4].map(|shard| shard * rows / 4);
    time("gradient", multiply_adds, || {
        layer.gradient(input.view(), output.view(), &shards, &mut gradient, threads)
    });
    println!();
}

fn convolution(rows: usize, side: usize, channels: usize, units: usize) {
    let layer = Convolution { image: ImageShape { height: side, width: side, channels }, units };
    let threads = &mut KernelThreads::single(layer.scratch_len());
    let inputs = rows * layer.image.values();
    let weights = values((9 * channels + 1) * units);
    let mut buffers = [inputs, inputs, rows * layer.output().values()].map(values);
    let [input, mut grad_input, mut output] = buffers.each_mut().map(|buffer| matrix(buffer, rows));
    let mut packed = values(layer.packed_len());
    let blocks: Vec<_> = weights.chunks(BLOCK_VALUES).collect();
    let mut pool_indices = Array2::zeros(output.dim());
    let multiply_adds = inputs * 9 * units;
    print!("{:24}", format!("{rows} × {side}² × {channels} → {units}"));
    time("forward", multiply_adds, || {
        layer.forward(&blocks, input.view(), output.view_mut(), pool_indices.view_mut(), threads)
    });
    // About half of a trained layer's outputs are zero.
    output.iter_mut().for_each(|value| *value *= f32::from(fastrand::bool()));
    time("backward", multiply_adds, || {
        layer.backward(
            &blocks,
            output.view(),
            pool_indices.view(),
            input.view(),
            grad_input.view_mut(),
            threads,
        )
    });
    time("gradient", multiply_adds, || {
        layer.gradient(input.view(), output.view(), pool_indices.view(), &mut packed, threads)
    });
    println!();
}

fn main() {
    let mlp = [[64, 784, 256], [64, 256, 128], [64, 128, 100], [64, 100, 10]];
    let others = [
        [256, 784, 1024],
        [256, 1024, 1024],
        [64, 3136, 128],
        [25, 300, 77],
        [500, 14, 300],
        [3000, 784, 256],
    ];
    mlp.into_iter().chain(others).for_each(|[rows, fan_in, units]| dense(rows, fan_in, units));
    convolution(64, 28, 1, 32);
    convolution(64, 14, 32, 64);
}
