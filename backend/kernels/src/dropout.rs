//! Dropout whose draws are a hash of the row, the layer and the unit, so that any device draws the same.

use ndarray::ArrayViewMut2;

use crate::{dispatch, shape_check::ShapeCheck};

/// The dropout after one layer.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// A unit whose draw is below this is dropped.
    pub threshold: u32,
    /// The factor for the units that are kept: 1 / (1 - rate).
    pub scale: f32,
    /// The layer's index, which enters the hash so that layers draw independently.
    pub layer: u32,
}

/// This is Chris Wellons's `lowbias32`, which is in the public domain.
#[inline(always)]
fn hash(value: u32) -> u32 {
    let value = (value ^ (value >> 16)).wrapping_mul(0x7feb_352d);
    let value = (value ^ (value >> 15)).wrapping_mul(0x846c_a68b);
    value ^ (value >> 16)
}

impl Dropout {
    /// `rate` is the probability that a unit is dropped.
    pub fn new(rate: f32, layer: usize) -> Self {
        Self { threshold: (rate * 2f32.powi(32)) as u32, scale: (1.0 - rate).recip(), layer: layer as u32 }
    }

    #[inline(always)]
    pub(crate) fn keeps(self, seed: u32, unit: u32) -> bool {
        hash(hash(seed.wrapping_add(self.layer)) ^ unit) >= self.threshold
    }

    /// Drops units of `activations`, (rows, units), in place. Each row has one of `seeds`.
    pub fn apply(self, seeds: impl ExactSizeIterator<Item = u32>, activations: ArrayViewMut2<f32>) {
        let units = activations.ncols();
        let activations = ShapeCheck("dropout").slice_mut("activations", activations, &[seeds.len(), units]);
        seeds.zip(activations.chunks_exact_mut(units)).for_each(|(seed, row)| self.apply_to_row(seed, row));
    }

    fn apply_to_row(self, seed: u32, units: &mut [f32]) {
        dispatch(
            #[inline(always)]
            move || {
                for (unit, value) in units.iter_mut().enumerate() {
                    *value *= if self.keeps(seed, unit as u32) { self.scale } else { 0.0 };
                }
            },
        );
    }
}
