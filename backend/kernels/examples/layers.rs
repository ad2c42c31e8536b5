//! Prints the GFLOP/s of each pass of the benchmarks' layers on one thread, counting the dense arithmetic.

use std::time::Instant;

use aligned_vec::AVec;
use shoal_kernels::{Convolution, Dense, PAGE, Shape, Team};

fn values(count: usize) -> AVec<f32> {
    AVec::from_iter(64, (0..count).map(|_| fastrand::f32() - 0.5))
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
    let (layer, team, work) =
        (Dense { fan_in, units }, &mut Team::alone(Dense::scratch(rows)), rows * fan_in * units);
    let [weights, mut sums] = [(); 2].map(|()| values((fan_in + 1) * units));
    let (input, mut before, mut output) =
        (values(rows * fan_in), values(rows * fan_in), values(rows * units));
    let (pages, mut sums): (Vec<_>, Vec<_>) =
        (weights.chunks(PAGE).collect(), sums.chunks_mut(PAGE).collect());
    print!("{:24}", format!("{rows} × {fan_in} → {units}"));
    time("forward", work, || layer.forward(&pages, &input, true, &mut output, team));
    time("backward", work, || layer.backward(&pages, &output, &input, &mut before, team));
    let shards = [1, 2, 3, 4].map(|shard| shard * rows / 4);
    time("gradient", work, || layer.gradient(&input, &output, &shards, &mut sums, team));
    println!();
}

fn convolution(rows: usize, side: usize, channels: usize, units: usize) {
    let layer = Convolution { image: Shape { height: side, width: side, channels }, units };
    let (team, inputs) = (&mut Team::alone(layer.scratch()), rows * layer.image.values());
    let (weights, input, mut before) = (values((9 * channels + 1) * units), values(inputs), values(inputs));
    let (mut output, mut sums) = (values(rows * layer.output().values()), values(layer.sums()));
    let (pages, mut winners): (Vec<_>, _) = (weights.chunks(PAGE).collect(), vec![0; output.len()]);
    let work = inputs * 9 * units;
    print!("{:24}", format!("{rows} × {side}² × {channels} → {units}"));
    time("forward", work, || layer.forward(&pages, &input, &mut output, &mut winners, team));
    // About half of a trained layer's outputs are zero.
    output.iter_mut().for_each(|value| *value *= f32::from(fastrand::bool()));
    time("backward", work, || layer.backward(&pages, (&output, &winners), &input, &mut before, team));
    time("gradient", work, || layer.gradient(&input, (&output, &winners), &mut sums, team));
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
