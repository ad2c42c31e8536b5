//! The arithmetic with which a script's shards are combined: multiply each by its weight, add, and divide once.
//!
//! Each operation is rounded by itself and denormals are kept, whatever the calling thread's mode. The bits are therefore
//! PyTorch's, on every replica and in every slice. A weight of 1 changes nothing, so it stands for no weight.

use crate::denormals;

#[inline(always)]
fn dispatch<T>(op: impl FnOnce() -> T) -> T {
    denormals::kept(|| pulp::Arch::new().dispatch(op))
}

/// Computes `sum = sum × sum_weight + other × other_weight`.
pub fn add(sum: &mut [f32], sum_weight: f32, other: &[f32], other_weight: f32) {
    assert_eq!(sum.len(), other.len(), "add: lengths differ");
    dispatch(
        #[inline(always)]
        move || {
            sum.iter_mut().zip(other).for_each(|(sum, other)| *sum = *sum * sum_weight + other * other_weight)
        },
    );
}

/// Computes `out = values × weight`, and returns whether all of that is finite.
pub fn multiply(values: &[f32], weight: f32, out: &mut [f32]) -> bool {
    map(values, out, |value| value * weight)
}

/// Computes `out = values ÷ divisor`, and returns whether all of that is finite.
pub fn divide(values: &[f32], divisor: f32, out: &mut [f32]) -> bool {
    map(values, out, |value| value / divisor)
}

/// Computes `values = values × weight ÷ divisor`, and returns whether all of that is finite.
pub fn multiply_and_divide(values: &mut [f32], weight: f32, divisor: f32) -> bool {
    dispatch(
        #[inline(always)]
        move || {
            values.iter_mut().fold(true, |is_finite, value| {
                *value = *value * weight / divisor;
                is_finite & value.is_finite()
            })
        },
    )
}

#[inline(always)]
fn map(values: &[f32], out: &mut [f32], function: impl Fn(f32) -> f32) -> bool {
    assert_eq!(values.len(), out.len(), "lengths differ");
    dispatch(
        #[inline(always)]
        move || {
            out.iter_mut().zip(values).fold(true, |is_finite, (out, value)| {
                *out = function(*value);
                is_finite & out.is_finite()
            })
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn denormals_are_kept_even_on_a_thread_that_flushes_them() {
        let denormal = f32::from_bits(3);
        let mut sum = [denormal; 20];
        denormals::flushed(|| add(&mut sum, 1.0, &[denormal; 20], 2.0));
        assert_eq!(sum.map(f32::to_bits), [9; 20]);
    }

    #[test]
    fn a_product_is_rounded_before_it_is_added() {
        let factor = 1.0 + f32::EPSILON;
        let mut sum = [-(factor * factor); 40];
        add(&mut sum, 1.0, &[factor; 40], factor);
        assert_eq!(sum, [0.0; 40]);
    }
}
