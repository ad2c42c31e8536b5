//! The parameter gradient of a convolution that has few input channels, as a network's first has.
//!
//! A row of such a patch fills little of a vector, so the sparse sums of `backward.rs` would spend their time listing
//! terms. Here a vector holds units, and each lane selects the input at its own unit's pixel. Each sum has the same
//! terms in the same order as there, and further terms that are zero.

use pulp::Simd;

use super::Convolution;
use crate::tile::{MAX_LANES, load, split_range};

/// Up to this many input channels, a row of a patch is shorter than the widest vector.
pub const MAX_CHANNELS: usize = 3;

/// The pooling windows of one image. `grad_output` and `pool_indices` start at the first unit that is summed.
#[derive(Clone, Copy)]
pub struct Windows<'a> {
    pub layer: Convolution,
    pub padded: &'a [f32],
    pub patch_starts: &'a [[u32; 4]],
    pub grad_output: &'a [f32],
    pub pool_indices: &'a [u8],
}

impl Windows<'_> {
    /// Adds this image's gradient to `packed`, (units, packed_unit_len).
    #[inline(always)]
    pub fn add_gradient<S: Simd>(self, simd: S, packed: &mut [f32]) {
        let layer = self.layer;
        let channels = layer.image.channels;
        let unit_len = layer.packed_unit_len();
        for units in split_range(0..packed.len() / unit_len, S::F32_LANES) {
            let packed = &mut packed[units.start * unit_len..units.end * unit_len];
            let mut add = |index: usize, sums: S::f32s| {
                let lanes: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&sums));
                packed.chunks_exact_mut(unit_len).zip(lanes).for_each(|(unit, sum)| unit[index] += sum);
            };
            let grad_output = &self.grad_output[units.start..];
            let pool_indices = &self.pool_indices[units.start..];
            for channel in 0..channels {
                let windows = Self { padded: &self.padded[channel..], grad_output, pool_indices, ..self };
                let (taps, bias) = windows.sum(simd, units.len());
                for tap in 0..9 {
                    add(tap / 3 * layer.patch_row_len() + tap % 3 * channels + channel, taps[tap]);
                }
                if channel == 0 {
                    add(3 * layer.patch_row_len(), bias);
                }
            }
        }
    }

    /// Returns the gradients of the first channel's 3×3 weights and of the bias, for `units` units in the lanes.
    #[inline(always)]
    fn sum<S: Simd>(self, simd: S, units: usize) -> ([S::f32s; 9], S::f32s) {
        let Self { layer, padded, patch_starts, grad_output, pool_indices } = self;
        let channels = layer.image.channels;
        let stride = layer.padded_row_len();
        let mut taps = [simd.splat_f32s(0.0); 9];
        let mut bias = simd.splat_f32s(0.0);
        for (window, starts) in patch_starts.iter().enumerate() {
            let [factor] = load::<S, 1>(simd, &grad_output[window * layer.units..][..units]);
            let mut indices = [0u32; MAX_LANES];
            let window_indices = &pool_indices[window * layer.units..];
            // With a constant length, this is one instruction.
            let mut widen =
                |from: &[u8]| indices.iter_mut().zip(from).for_each(|(to, index)| *to = (*index).into());
            match window_indices.get(..S::F32_LANES) {
                Some(whole) => widen(whole),
                None => widen(window_indices),
            }
            let indices: S::u32s =
                bytemuck::pod_read_unaligned(bytemuck::cast_slice(&indices[..S::F32_LANES]));
            let has_bit = |bit| {
                simd.greater_than_u32s(simd.and_u32s(indices, simd.splat_u32s(bit)), simd.splat_u32s(0))
            };
            let (is_right, is_lower) = (has_bit(1), has_bit(2));

            // The patches of a window's four pixels cover 4×4 values.
            let covered = &padded[starts[0] as usize..][..=3 * stride + 3 * channels];
            let mut rows = [[factor; 3]; 4];
            for y in 0..4 {
                for x in 0..3 {
                    let [left, right] = [x, x + 1].map(|x| covered[y * stride + x * channels]);
                    rows[y][x] = simd.select_f32s(is_right, simd.splat_f32s(right), simd.splat_f32s(left));
                }
            }
            for tap in 0..9 {
                let value = simd.select_f32s(is_lower, rows[tap / 3 + 1][tap % 3], rows[tap / 3][tap % 3]);
                taps[tap] = simd.mul_add_e_f32s(factor, value, taps[tap]);
            }
            bias = simd.add_f32s(bias, factor);
        }
        (taps, bias)
    }
}
