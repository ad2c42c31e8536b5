//! The kernels written the obvious way. Tests use them as the oracle for the fast ones, on the CPU and on the
//! GPU.
//!
//! They take flat row-major slices, and share no indexing or shape checks with the code that they test.

use crate::{AdamStep, Convolution, Dense, Dropout, ImageShape, SgdStep};

fn tree_sum(sums: &[f32]) -> f32 {
    if let [sum] = sums {
        return *sum;
    }
    let (left, right) = sums.split_at(sums.len().next_power_of_two() / 2);
    tree_sum(left) + tree_sum(right)
}

/// A dense layer's products, summed in the order that the fast ones promise.
pub struct DenseReference {
    pub layer: Dense,
    /// Whether a multiply-add is fused, and so rounds once.
    pub fused: bool,
}

impl DenseReference {
    fn multiply_accumulate(&self, start: f32, terms: impl Iterator<Item = (f32, f32)>) -> f32 {
        terms.fold(start, |sum, (a, b)| if self.fused { a.mul_add(b, sum) } else { a * b + sum })
    }

    /// Returns the output: (rows, units).
    pub fn forward(&self, parameters: &[f32], input: &[f32], relu: bool) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let output = |row: &[f32], unit: usize| {
            let terms = (0..fan_in).map(|k| (row[k], parameters[k * units + unit]));
            self.multiply_accumulate(parameters[fan_in * units + unit], terms).max(if relu {
                0.0
            } else {
                f32::MIN
            })
        };
        input.chunks(fan_in).flat_map(|row| (0..units).map(move |unit| output(row, unit))).collect()
    }

    /// Returns the gradient at the input: (rows, fan_in).
    pub fn backward(&self, parameters: &[f32], grad_output: &[f32], input: &[f32]) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let gradient = |index: usize| {
            let terms = (0..units)
                .map(|k| (grad_output[index / fan_in * units + k], parameters[index % fan_in * units + k]));
            if input[index] > 0.0 { self.multiply_accumulate(0.0, terms) } else { 0.0 }
        };
        (0..input.len()).map(gradient).collect()
    }

    /// Returns the parameters' gradient, (fan_in + 1, units), for segments of rows that end at `ends`.
    pub fn gradient(&self, input: &[f32], grad_output: &[f32], ends: &[usize]) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let gradient = |index: usize| {
            let left =
                |row: usize| if index / units < fan_in { input[row * fan_in + index / units] } else { 1.0 };
            let segment = |(&start, &end): (&usize, &usize)| {
                self.multiply_accumulate(
                    0.0,
                    (start..end).map(|row| (left(row), grad_output[row * units + index % units])),
                )
            };
            tree_sum(&[0].iter().chain(ends).zip(ends).map(segment).collect::<Vec<_>>())
        };
        (0..(fan_in + 1) * units).map(gradient).collect()
    }
}

/// Returns the pairs of flat indices, into the input and into the parameters, that one pixel of an output's
/// window multiplies.
fn taps(layer: Convolution, output: usize, pixel: u8) -> impl Iterator<Item = (usize, usize)> {
    let ImageShape { height, width, channels } = layer.image;
    let pooled = layer.output();
    let image = output / pooled.values();
    let window = output % pooled.values() / layer.units;
    let unit = output % layer.units;
    let y = window / pooled.width * 2 + usize::from(pixel / 2);
    let x = window % pooled.width * 2 + usize::from(pixel % 2);
    (0..9 * channels).filter_map(move |row| {
        let y = (y + row / channels / 3).checked_sub(1).filter(|y| *y < height)?;
        let x = (x + row / channels % 3).checked_sub(1).filter(|x| *x < width)?;
        Some((((image * height + y) * width + x) * channels + row % channels, row * layer.units + unit))
    })
}

fn bias_index(layer: Convolution, output: usize) -> usize {
    9 * layer.image.channels * layer.units + output % layer.units
}

/// Returns one pixel of an output's window, before the ReLU.
pub fn convolved(layer: Convolution, parameters: &[f32], input: &[f32], output: usize, pixel: u8) -> f64 {
    let products = taps(layer, output, pixel)
        .map(|(index, weight)| f64::from(input[index]) * f64::from(parameters[weight]));
    products.sum::<f64>() + f64::from(parameters[bias_index(layer, output)])
}

/// Returns the gradients of a convolution's parameters and of its input.
pub fn convolution_gradients(
    layer: Convolution,
    parameters: &[f32],
    input: &[f32],
    grad_output: &[f32],
    pool_indices: &[u8],
) -> [Vec<f64>; 2] {
    let mut sums = vec![0.0; parameters.len()];
    let mut grad_input = vec![0.0; input.len()];
    for (output, gradient) in grad_output.iter().map(|gradient| f64::from(*gradient)).enumerate() {
        sums[bias_index(layer, output)] += gradient;
        for (index, weight) in taps(layer, output, pool_indices[output]) {
            sums[weight] += gradient * f64::from(input[index]);
            grad_input[index] +=
                if input[index] > 0.0 { gradient * f64::from(parameters[weight]) } else { 0.0 };
        }
    }
    [sums, grad_input]
}

/// Returns one row after dropout.
pub fn dropout(dropout: Dropout, seed: u32, units: &[f32]) -> Vec<f32> {
    let kept =
        |(unit, value): (u32, &f32)| if dropout.keeps(seed, unit) { value * dropout.scale } else { 0.0 };
    (0..).zip(units).map(kept).collect()
}

/// Returns one row's loss and its gradient. A row with a single output is taken as a regression.
pub fn loss(outputs: &[f32], target: f32) -> (f64, Vec<f64>) {
    if let [output] = outputs {
        let error = f64::from(*output) - f64::from(target);
        return (error * error, vec![2.0 * error]);
    }
    let total: f64 = outputs.iter().map(|logit| f64::from(*logit).exp()).sum();
    let gradient =
        |class: usize| f64::from(outputs[class]).exp() / total - f64::from(class == target as usize);
    (total.ln() - f64::from(outputs[target as usize]), (0..outputs.len()).map(gradient).collect())
}

/// Returns one parameter's new weight and velocity.
pub fn sgd(step: SgdStep, [gradient, weight, velocity]: [f64; 3]) -> [f64; 2] {
    let lr = f64::from(step.lr);
    let momentum = f64::from(step.momentum);
    let one_minus_dampening = f64::from(step.one_minus_dampening);
    let decay = f64::from(step.weight_decay);
    let gradient = gradient + decay * weight;
    let velocity = momentum * velocity + one_minus_dampening * gradient;
    [weight - lr * if step.nesterov { gradient + momentum * velocity } else { velocity }, velocity]
}

/// Returns one parameter's new weight and moments.
pub fn adam(step: AdamStep, [gradient, weight, first_moment, second_moment]: [f64; 4]) -> [f64; 3] {
    let [one_minus_beta1, one_minus_beta2] = step.one_minus_betas.map(f64::from);
    let gradient = gradient + f64::from(step.weight_decay) * weight;
    let first_moment = (1.0 - one_minus_beta1) * first_moment + one_minus_beta1 * gradient;
    let second_moment = (1.0 - one_minus_beta2) * second_moment + one_minus_beta2 * gradient.powi(2);
    let change = f64::from(step.step_size) * first_moment
        / (second_moment.sqrt() * f64::from(step.bias_correction2_rsqrt) + f64::from(step.eps));
    [weight * f64::from(step.decay_factor) - change, first_moment, second_moment]
}
