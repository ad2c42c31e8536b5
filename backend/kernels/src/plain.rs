//! The kernels written the obvious way, as the oracle for the fast ones.

use crate::{AdamStep, Convolution, Dense, Dropout, SgdStep, Shape};

fn tree(sums: &[f32]) -> f32 {
    if let [sum] = sums {
        return *sum;
    }
    let (left, right) = sums.split_at(sums.len().next_power_of_two() / 2);
    tree(left) + tree(right)
}

/// A dense layer's products, in the order that the fast ones promise.
pub struct Products {
    pub layer: Dense,
    /// Whether a multiply-add rounds once.
    pub fused: bool,
}

impl Products {
    fn chain(&self, start: f32, terms: impl Iterator<Item = (f32, f32)>) -> f32 {
        terms.fold(start, |sum, (a, b)| if self.fused { a.mul_add(b, sum) } else { a * b + sum })
    }

    pub fn forward(&self, parameters: &[f32], input: &[f32], relu: bool) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let output = |row: &[f32], unit: usize| {
            let terms = (0..fan_in).map(|k| (row[k], parameters[k * units + unit]));
            self.chain(parameters[fan_in * units + unit], terms).max(if relu { 0.0 } else { f32::MIN })
        };
        input.chunks(fan_in).flat_map(|row| (0..units).map(move |unit| output(row, unit))).collect()
    }

    pub fn backward(&self, parameters: &[f32], delta: &[f32], input: &[f32]) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let slope = |at: usize| {
            let terms =
                (0..units).map(|k| (delta[at / fan_in * units + k], parameters[at % fan_in * units + k]));
            if input[at] > 0.0 { self.chain(0.0, terms) } else { 0.0 }
        };
        (0..input.len()).map(slope).collect()
    }

    pub fn gradient(&self, input: &[f32], delta: &[f32], ends: &[usize]) -> Vec<f32> {
        let Dense { fan_in, units } = self.layer;
        let slope = |at: usize| {
            let left = |row: usize| if at / units < fan_in { input[row * fan_in + at / units] } else { 1.0 };
            let segment = |(&start, &end): (&usize, &usize)| {
                self.chain(0.0, (start..end).map(|row| (left(row), delta[row * units + at % units])))
            };
            tree(&[0].iter().chain(ends).zip(ends).map(segment).collect::<Vec<_>>())
        };
        (0..(fan_in + 1) * units).map(slope).collect()
    }
}

/// The places in the input and in the parameters that one pixel of an output's window multiplies.
fn taps(layer: Convolution, output: usize, pixel: u8) -> impl Iterator<Item = (usize, usize)> {
    let (Shape { height, width, channels }, pooled) = (layer.image, layer.output());
    let (image, window, unit) =
        (output / pooled.values(), output % pooled.values() / layer.units, output % layer.units);
    let (y, x) = (
        window / pooled.width * 2 + usize::from(pixel / 2),
        window % pooled.width * 2 + usize::from(pixel % 2),
    );
    (0..9 * channels).filter_map(move |row| {
        let y = (y + row / channels / 3).checked_sub(1).filter(|y| *y < height)?;
        let x = (x + row / channels % 3).checked_sub(1).filter(|x| *x < width)?;
        Some((((image * height + y) * width + x) * channels + row % channels, row * layer.units + unit))
    })
}

fn bias_of(layer: Convolution, output: usize) -> usize {
    9 * layer.image.channels * layer.units + output % layer.units
}

/// One pixel of an output's window, before the ReLU.
pub fn convolved(layer: Convolution, parameters: &[f32], input: &[f32], output: usize, pixel: u8) -> f64 {
    let products =
        taps(layer, output, pixel).map(|(at, weight)| f64::from(input[at]) * f64::from(parameters[weight]));
    products.sum::<f64>() + f64::from(parameters[bias_of(layer, output)])
}

/// The gradients of the parameters and of the input.
pub fn convolution_slopes(
    layer: Convolution,
    parameters: &[f32],
    input: &[f32],
    delta: &[f32],
    winners: &[u8],
) -> [Vec<f64>; 2] {
    let (mut sums, mut before) = (vec![0.0; parameters.len()], vec![0.0; input.len()]);
    for (output, slope) in delta.iter().map(|slope| f64::from(*slope)).enumerate() {
        sums[bias_of(layer, output)] += slope;
        for (at, weight) in taps(layer, output, winners[output]) {
            sums[weight] += slope * f64::from(input[at]);
            before[at] += if input[at] > 0.0 { slope * f64::from(parameters[weight]) } else { 0.0 };
        }
    }
    [sums, before]
}

pub fn dropout(dropout: Dropout, seed: u32, units: &[f32]) -> Vec<f32> {
    let kept =
        |(unit, value): (u32, &f32)| if dropout.keeps(seed, unit) { value * dropout.scale } else { 0.0 };
    (0..).zip(units).map(kept).collect()
}

/// One row's loss and its gradient. A single output is a regression's.
pub fn loss(outputs: &[f32], target: f32) -> (f64, Vec<f64>) {
    if let [output] = outputs {
        let error = f64::from(*output) - f64::from(target);
        return (error * error, vec![2.0 * error]);
    }
    let total: f64 = outputs.iter().map(|logit| f64::from(*logit).exp()).sum();
    let slope = |class: usize| f64::from(outputs[class]).exp() / total - f64::from(class == target as usize);
    (total.ln() - f64::from(outputs[target as usize]), (0..outputs.len()).map(slope).collect())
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
