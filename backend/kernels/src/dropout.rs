//! Dropout whose draws are a hash of the row, the layer and the unit, so that any device draws the same.

use crate::dispatch;

#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// A unit whose draw is below this is dropped.
    pub threshold: u32,
    /// What the others are multiplied by.
    pub scale: f32,
    pub layer: u32,
}

/// Chris Wellons's `lowbias32`, which is in the public domain.
#[inline(always)]
fn hash(value: u32) -> u32 {
    let value = (value ^ (value >> 16)).wrapping_mul(0x7feb_352d);
    let value = (value ^ (value >> 15)).wrapping_mul(0x846c_a68b);
    value ^ (value >> 16)
}

impl Dropout {
    pub fn new(rate: f32, layer: usize) -> Self {
        Self { threshold: (rate * 2f32.powi(32)) as u32, scale: (1.0 - rate).recip(), layer: layer as u32 }
    }

    #[inline(always)]
    pub(crate) fn keeps(self, seed: u32, unit: u32) -> bool {
        hash(hash(seed.wrapping_add(self.layer)) ^ unit) >= self.threshold
    }

    /// To the row that has this seed.
    pub fn apply(self, seed: u32, units: &mut [f32]) {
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
