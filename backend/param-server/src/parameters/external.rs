//! The updates that only the model of a script that calls `shoal.fit` needs, so that the server does what PyTorch would.

use std::sync::Arc;

use shoal_buffers::Buffer;
use shoal_kernels::{ParameterUpdate, all_finite};
use shoal_model::Optimizer;
use shoal_protocol::Step;

use crate::reducer::LazySum;

/// A worker marks a parameter that no row used with a gradient of -0. A sum is -0 only if every term is.
fn is_unused(gradient: f32) -> bool {
    gradient.to_bits() == (-0f32).to_bits()
}

/// For each parameter of a block, the number of steps in which no row used it. In PyTorch such a parameter keeps its
/// value, its optimizer state and its count of steps.
pub struct SkippedSteps {
    /// The counts are u32s in the bits of f32s, so that they are saved like any other vector.
    counts: Arc<Vec<f32>>,
    has_any: bool,
}

impl SkippedSteps {
    pub fn new(counts: Vec<f32>) -> Self {
        Self { has_any: counts.iter().any(|count| count.to_bits() > 0), counts: Arc::new(counts) }
    }

    pub fn as_vector(&self) -> &Arc<Vec<f32>> {
        &self.counts
    }

    /// Whether some parameter may be unused in this step, or was in an earlier one.
    pub fn affects(&self, gradient: &LazySum) -> bool {
        // Unlike `any`, a fold has no early exit, so it is vectorized.
        self.has_any || gradient.first_term().iter().fold(false, |found, value| found | is_unused(*value))
    }

    /// Turns the gradient in `values` into the new weights, one range of parameters with the same history at a time.
    /// Returns `None` if they are not finite.
    pub fn optimize(
        &mut self,
        optimizer: &mut Optimizer,
        old_weights: &[f32],
        step: Step,
        lr: f64,
        mut values: Buffer,
        scale: f32,
    ) -> Option<Buffer> {
        let counts: &mut [u32] = bytemuck::cast_slice_mut(Arc::make_mut(&mut self.counts).as_mut_slice());
        let mut start = 0;
        while start < values.len() {
            let is_skipped = is_unused(values[start]);
            let count = counts[start];
            let differs = |(value, other): (&f32, &u32)| is_unused(*value) != is_skipped || *other != count;
            let length = values[start..].iter().zip(&counts[start..]).position(differs);
            let end = length.map_or(values.len(), |length| start + length);
            let old_weights = &old_weights[start..end];
            if is_skipped {
                self.has_any = true;
                values[start..end].copy_from_slice(old_weights);
                counts[start..end].fill(count.saturating_add(1));
            } else {
                let update =
                    ParameterUpdate { values: &mut values[start..end], addend: None, scale, old_weights };
                if !optimizer.apply_from(start, Step(step.0 - u64::from(count)), lr, update) {
                    return None;
                }
            }
            start = end;
        }
        Some(values)
    }
}

/// Returns the next running statistics, or `None` if they are not finite. In place of a gradient, each shard sends how
/// far it lowered them, times its weight.
pub fn average_statistics(old: &[f32], decreases: LazySum, total_weight: f32) -> Option<Buffer> {
    let scale = total_weight.recip();
    let mut values = decreases.evaluate();
    values.iter_mut().zip(old).for_each(|(value, old)| *value = old - *value * scale);
    all_finite(&values).then_some(values)
}
