//! Sums, checks and optimizer updates, each one pass over memory.
//!
//! The loops are written for one value and compiled once for each instruction set. Rust never fuses
//! or reorders float operations, so every width gives the same bits.

use crate::dispatch;

/// `sum += other`
pub fn add(sum: &mut [f32], other: &[f32]) {
    assert_eq!(sum.len(), other.len(), "add: lengths differ");
    dispatch(
        #[inline(always)]
        move || sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += other),
    );
}

/// `out = now + reach × (now - before)`
pub fn extrapolate(before: &[f32], now: &[f32], reach: f32, out: &mut [f32]) {
    assert_eq!([before.len(), now.len()], [out.len(); 2], "extrapolate: lengths differ");
    dispatch(
        #[inline(always)]
        move || {
            out.iter_mut()
                .zip(now.iter().zip(before))
                .for_each(|(out, (now, before))| *out = now + reach * (now - before))
        },
    );
}

pub fn all_finite(values: &[f32]) -> bool {
    dispatch(
        #[inline(always)]
        || values.iter().fold(Largest::default(), |largest, value| largest.with(*value)).is_finite(),
    )
}

/// Summed in f64, in a fixed number of lanes, so that it neither overflows nor depends on the CPU.
pub fn squared_norm(values: &[f32]) -> f64 {
    dispatch(
        #[inline(always)]
        || {
            let (mut sums, (whole, rest)) = ([0.0; 16], values.as_chunks::<16>());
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

/// The largest magnitude so far, as bits, among which infinity and NaN sort last.
#[derive(Clone, Copy, Default)]
struct Largest(u32);

impl Largest {
    #[inline(always)]
    fn with(self, value: f32) -> Self {
        Self(self.0.max(value.abs().to_bits()))
    }

    #[inline(always)]
    fn is_finite(self) -> bool {
        self.0 < f32::INFINITY.to_bits()
    }
}

/// The vectors of one update. The old weights stay as they are, because workers may still read them.
pub struct Update<'a> {
    /// The gradient's sum, which is overwritten with the new weights.
    pub values: &'a mut [f32],
    /// A part of that sum which is still to be added.
    pub addend: Option<&'a [f32]>,
    /// Turns the gradient's sum into its mean.
    pub scale: f32,
    pub old: &'a [f32],
}

impl Update<'_> {
    /// Calls `rule(gradient, weight, state)` for each parameter. False if a result is not finite.
    #[inline(always)]
    fn apply<State>(
        self,
        state: impl ExactSizeIterator<Item = State>,
        rule: impl Fn(f32, f32, State) -> (f32, f32),
    ) -> bool {
        let (adds, addend) = (self.addend.is_some(), self.addend.unwrap_or(self.old));
        let lengths = [self.values.len(), addend.len(), state.len()];
        assert_eq!(lengths, [self.old.len(); 3], "update: lengths differ");
        let mut largest = Largest::default();
        for (((value, addend), old), state) in self.values.iter_mut().zip(addend).zip(self.old).zip(state) {
            let sum = if adds { *value + addend } else { *value };
            let (weight, largest_state) = rule(sum * self.scale, *old, state);
            *value = weight;
            largest = largest.with(weight).with(largest_state);
        }
        largest.is_finite()
    }
}

#[derive(Clone, Copy)]
pub struct SgdStep {
    pub lr: f32,
    pub momentum: f32,
    /// The share of the gradient that enters the velocity: one less the dampening.
    pub intake: f32,
    pub weight_decay: f32,
    pub nesterov: bool,
}

/// False if a new weight or velocity is not finite.
#[must_use]
pub fn sgd(step: SgdStep, update: Update, velocity: &mut [f32]) -> bool {
    dispatch(
        #[inline(always)]
        move || {
            update.apply(velocity.iter_mut(), |gradient, weight, velocity| {
                let gradient = gradient + step.weight_decay * weight;
                *velocity = step.momentum * *velocity + step.intake * gradient;
                let direction = if step.nesterov { gradient + step.momentum * *velocity } else { *velocity };
                (weight - step.lr * direction, *velocity)
            })
        },
    )
}

#[derive(Clone, Copy)]
pub struct AdamStep {
    /// The rate, over the first moment's bias correction.
    pub step_size: f32,
    /// One over the root of the second moment's bias correction.
    pub correction: f32,
    /// One less each beta, taken before rounding to f32.
    pub intakes: [f32; 2],
    pub beta2: f32,
    pub eps: f32,
    /// Adam's decay, which is added to the gradient.
    pub weight_decay: f32,
    /// AdamW's decay, which multiplies the weight.
    pub shrink: f32,
}

/// False if a new weight or moment is not finite.
#[must_use]
pub fn adam(step: AdamStep, update: Update, mean: &mut [f32], square: &mut [f32]) -> bool {
    dispatch(
        #[inline(always)]
        move || {
            update.apply(mean.iter_mut().zip(square), |gradient, weight, (mean, square)| {
                let gradient = gradient + step.weight_decay * weight;
                *mean += step.intakes[0] * (gradient - *mean);
                *square = step.beta2 * *square + step.intakes[1] * gradient * gradient;
                let spread = square.sqrt() * step.correction + step.eps;
                // A mean that is not finite shows in the weight; a square that overflows would not.
                (weight * step.shrink - step.step_size * (*mean / spread), *square)
            })
        },
    )
}
