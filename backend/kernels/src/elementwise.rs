//! Sums, checks and optimizer updates, each one pass over memory.
//!
//! The loops are written for one value and compiled once for each instruction set. Rust never fuses
//! or reorders float operations, so every width gives the same bits.

use crate::dispatch;

/// Computes `sum += other`.
pub fn add(sum: &mut [f32], other: &[f32]) {
    assert_eq!(sum.len(), other.len(), "add: lengths differ");
    dispatch(
        #[inline(always)]
        move || sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other),
    );
}

/// Computes `out = current + distance × (current - previous)`.
pub fn extrapolate(previous: &[f32], current: &[f32], distance: f32, out: &mut [f32]) {
    assert_eq!([previous.len(), current.len()], [out.len(); 2], "extrapolate: lengths differ");
    dispatch(
        #[inline(always)]
        move || {
            out.iter_mut()
                .zip(current.iter().zip(previous))
                .for_each(|(out, (current, previous))| *out = current + distance * (current - previous))
        },
    );
}

/// Computes `out = pixel / 255`.
pub fn scale_pixels(pixels: &[u8], out: &mut [f32]) {
    assert_eq!(pixels.len(), out.len(), "scale_pixels: lengths differ");
    dispatch(
        #[inline(always)]
        move || out.iter_mut().zip(pixels).for_each(|(out, pixel)| *out = f32::from(*pixel) / 255.0),
    );
}

/// Returns false if any value is infinite or NaN.
pub fn all_finite(values: &[f32]) -> bool {
    dispatch(
        #[inline(always)]
        || values.iter().fold(MaxMagnitude::default(), |largest, value| largest.with(*value)).is_finite(),
    )
}

/// Returns the sum of squares. It is summed in f64 and in a fixed number of lanes, so that it neither
/// overflows nor depends on the CPU.
pub fn squared_norm(values: &[f32]) -> f64 {
    dispatch(
        #[inline(always)]
        || {
            let mut sums = [0.0; 16];
            let (whole, rest) = values.as_chunks::<16>();
            let mut add = |chunk: &[f32]| {
                sums.iter_mut()
                    .zip(chunk)
                    .for_each(|(sum, value)| *sum += f64::from(*value) * f64::from(*value));
            };
            whole.iter().for_each(|chunk| add(chunk));
            add(rest);
            sums.iter().sum()
        },
    )
}

/// The bits of the largest magnitude so far. As integers, infinity and NaN sort above every finite value.
#[derive(Clone, Copy, Default)]
struct MaxMagnitude(u32);

impl MaxMagnitude {
    #[inline(always)]
    fn with(self, value: f32) -> Self {
        Self(self.0.max(value.abs().to_bits()))
    }

    #[inline(always)]
    fn is_finite(self) -> bool {
        self.0 < f32::INFINITY.to_bits()
    }
}

/// The flat vectors of one optimizer update, all of one length. The old weights stay as they are, because
/// workers may still read them.
pub struct ParameterUpdate<'a> {
    /// The gradient summed over the batch, which the update overwrites with the new weights.
    pub values: &'a mut [f32],
    /// A part of that sum which is still to be added.
    pub addend: Option<&'a [f32]>,
    /// The factor that turns the gradient's sum into its mean.
    pub scale: f32,
    pub old_weights: &'a [f32],
}

impl ParameterUpdate<'_> {
    /// Calls `rule(gradient, weight, state)` for each parameter. It returns the new weight, and the value of
    /// its state that could overflow. Returns false if any of those is not finite.
    #[inline(always)]
    fn apply<State>(
        self,
        state: impl ExactSizeIterator<Item = State>,
        rule: impl Fn(f32, f32, State) -> (f32, f32),
    ) -> bool {
        let has_addend = self.addend.is_some();
        let addend = self.addend.unwrap_or(self.old_weights);
        let lengths = [self.values.len(), addend.len(), state.len()];
        assert_eq!(lengths, [self.old_weights.len(); 3], "update: lengths differ");
        let mut largest = MaxMagnitude::default();
        for (((value, addend), old_weights), state) in
            self.values.iter_mut().zip(addend).zip(self.old_weights).zip(state)
        {
            let sum = if has_addend { *value + addend } else { *value };
            let (weight, largest_state) = rule(sum * self.scale, *old_weights, state);
            *value = weight;
            largest = largest.with(weight).with(largest_state);
        }
        largest.is_finite()
    }
}

/// The hyperparameters of one SGD step, as in `torch.optim.SGD`.
#[derive(Clone, Copy)]
pub struct SgdStep {
    pub lr: f32,
    pub momentum: f32,
    /// The share of the gradient that enters the velocity.
    pub one_minus_dampening: f32,
    pub weight_decay: f32,
    pub nesterov: bool,
}

impl SgdStep {
    /// Returns the new weight, and the value of its state that could overflow.
    #[inline(always)]
    fn rule(self, gradient: f32, weight: f32, velocity: &mut f32) -> (f32, f32) {
        let gradient = gradient + self.weight_decay * weight;
        *velocity = self.momentum * *velocity + self.one_minus_dampening * gradient;
        let direction = if self.nesterov { gradient + self.momentum * *velocity } else { *velocity };
        (weight - self.lr * direction, *velocity)
    }
}

/// Applies one SGD step. Returns false if a new weight or velocity is not finite.
#[must_use]
pub fn sgd(step: SgdStep, update: ParameterUpdate, velocity: &mut [f32]) -> bool {
    dispatch(
        #[inline(always)]
        move || {
            update.apply(velocity.iter_mut(), |gradient, weight, state| step.rule(gradient, weight, state))
        },
    )
}

/// The hyperparameters of one Adam or AdamW step, with the bias corrections already computed.
#[derive(Clone, Copy)]
pub struct AdamStep {
    /// The learning rate, divided by the first moment's bias correction.
    pub step_size: f32,
    /// The reciprocal square root of the second moment's bias correction.
    pub bias_correction2_rsqrt: f32,
    /// The values 1 - beta1 and 1 - beta2, subtracted in f64 before they are rounded to f32.
    pub one_minus_betas: [f32; 2],
    pub beta2: f32,
    pub eps: f32,
    /// Adam's decay, which is added to the gradient.
    pub weight_decay: f32,
    /// AdamW's decay, which multiplies the weight.
    pub decay_factor: f32,
}

impl AdamStep {
    /// Returns the new weight, and the value of its state that could overflow.
    #[inline(always)]
    fn rule(
        self,
        gradient: f32,
        weight: f32,
        (first_moment, second_moment): (&mut f32, &mut f32),
    ) -> (f32, f32) {
        let gradient = gradient + self.weight_decay * weight;
        *first_moment += self.one_minus_betas[0] * (gradient - *first_moment);
        *second_moment = self.beta2 * *second_moment + self.one_minus_betas[1] * gradient * gradient;
        let denominator = second_moment.sqrt() * self.bias_correction2_rsqrt + self.eps;
        // A first moment that is not finite shows in the weight, but a second moment that overflows would not.
        (weight * self.decay_factor - self.step_size * (*first_moment / denominator), *second_moment)
    }
}

/// Applies one Adam or AdamW step. Returns false if a new weight or moment is not finite.
#[must_use]
pub fn adam(
    step: AdamStep,
    update: ParameterUpdate,
    first_moment: &mut [f32],
    second_moment: &mut [f32],
) -> bool {
    dispatch(
        #[inline(always)]
        move || {
            let moments = first_moment.iter_mut().zip(second_moment);
            update.apply(moments, |gradient, weight, state| step.rule(gradient, weight, state))
        },
    )
}

/// The hyperparameters of one step of any optimizer.
#[derive(Clone, Copy)]
pub enum OptimizerStep {
    Sgd(SgdStep),
    Adam(AdamStep),
}

impl OptimizerStep {
    /// Returns how many values of state the optimizer keeps for each parameter.
    pub fn state_vectors(self) -> usize {
        if let Self::Sgd(_) = self { 1 } else { 2 }
    }

    /// Does what `sgd` or `adam` does, but overwrites the old weights. SGD ignores the second vector of `state`.
    #[inline(always)]
    pub(crate) fn update_in_place(
        self,
        gradient: &[f32],
        scale: f32,
        weights: &mut [f32],
        [first, second]: [&mut [f32]; 2],
    ) -> bool {
        #[inline(always)]
        fn apply<State>(
            parameters: impl Iterator<Item = (f32, State)>,
            weights: &mut [f32],
            rule: impl Fn(f32, f32, State) -> (f32, f32),
        ) -> bool {
            let mut largest = MaxMagnitude::default();
            for ((gradient, state), weight) in parameters.zip(weights) {
                let largest_state;
                (*weight, largest_state) = rule(gradient, *weight, state);
                largest = largest.with(*weight).with(largest_state);
            }
            largest.is_finite()
        }

        let gradient = gradient.iter().map(|sum| sum * scale);
        match self {
            Self::Sgd(step) => apply(gradient.zip(first), weights, |gradient, weight, state| {
                step.rule(gradient, weight, state)
            }),
            Self::Adam(step) => {
                let parameters = gradient.zip(first.iter_mut().zip(second));
                apply(parameters, weights, |gradient, weight, state| step.rule(gradient, weight, state))
            }
        }
    }
}
