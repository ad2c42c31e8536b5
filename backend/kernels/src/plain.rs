//! The kernels written the obvious way, as the oracle for the fast ones.

use ndarray::{Array2, ArrayView2};

use crate::{AdamStep, Finish, SgdStep};

fn tree(sums: &[f32]) -> f32 {
    if let [sum] = sums {
        return *sum;
    }
    let (left, right) = sums.split_at(sums.len().next_power_of_two() / 2);
    tree(left) + tree(right)
}

pub fn matmul(
    a: ArrayView2<f32>,
    b: ArrayView2<f32>,
    ends: &[usize],
    finish: Finish,
    fused: bool,
) -> Array2<f32> {
    Array2::from_shape_fn((a.nrows(), b.ncols()), |(i, j)| {
        let term =
            |sum, k| if fused { a[(i, k)].mul_add(b[(k, j)], sum) } else { a[(i, k)] * b[(k, j)] + sum };
        let starts = std::iter::once(&0).chain(ends);
        let sums: Vec<f32> = starts.zip(ends).map(|(&start, &end)| (start..end).fold(0.0, term)).collect();
        let sum = tree(&sums);
        match finish {
            Finish::Nothing => sum,
            Finish::Bias(bias) => sum + bias[j],
            Finish::BiasRelu(bias) => (sum + bias[j]).max(0.0),
            Finish::ReluMask(activations) if activations[i * b.ncols() + j] > 0.0 => sum,
            Finish::ReluMask(_) => 0.0,
        }
    })
}

/// The new weight and velocity.
pub fn sgd(step: SgdStep, [gradient, weight, velocity]: [f64; 3]) -> [f64; 2] {
    let [lr, momentum, intake, decay] =
        [step.lr, step.momentum, step.intake, step.weight_decay].map(f64::from);
    let gradient = gradient + decay * weight;
    let velocity = momentum * velocity + intake * gradient;
    [weight - lr * if step.nesterov { gradient + momentum * velocity } else { velocity }, velocity]
}

/// The new weight and moments.
pub fn adam(step: AdamStep, [gradient, weight, mean, square]: [f64; 4]) -> [f64; 3] {
    let [first, second] = step.intakes.map(f64::from);
    let gradient = gradient + f64::from(step.weight_decay) * weight;
    let mean = (1.0 - first) * mean + first * gradient;
    let square = (1.0 - second) * square + second * gradient.powi(2);
    let change =
        f64::from(step.step_size) * mean / (square.sqrt() * f64::from(step.correction) + f64::from(step.eps));
    [weight * f64::from(step.shrink) - change, mean, square]
}
