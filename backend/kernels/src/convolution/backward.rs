//! The backward pass of a convolution.
//!
//! Pooling passes the gradient to one pixel in four, and the ReLU to fewer still. So both products are
//! sparse: each lists the gradients that are not zero, and sums over that list.

use bytemuck::{Pod, Zeroable};
use pulp::{Simd, WithSimd};

use super::{Convolution, few_channels};
use crate::{
    BLOCK_VALUES, ParameterBlocks,
    threads::split_scratch,
    tile::{load_vector, store_vector, tile_vectors},
};

/// One term of a sparse sum: the patch that begins at `start`, times `factor`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Term {
    start: u32,
    factor: f32,
}

/// A buffer in which the three rows of a patch lie `stride` values apart.
struct Patches<Values> {
    values: Values,
    stride: usize,
}

/// Adds the sum of the terms to the patch at the start of `to`, and returns the sum of their factors.
#[inline(always)]
fn add_terms<S: Simd>(
    simd: S,
    terms: &[Term],
    patch_row_len: usize,
    from: Patches<&[f32]>,
    to: Patches<&mut [f32]>,
) -> f32 {
    let mut done = 0;
    let mut factor_sum = 0.0;
    while done < patch_row_len && !terms.is_empty() {
        let from = Patches { values: &from.values[done..], stride: from.stride };
        let to = Patches { values: &mut to.values[done..], stride: to.stride };
        let count;
        (count, factor_sum) = match (patch_row_len - done) / S::F32_LANES {
            6.. if const { tile_vectors::<S>() == 4 } => (6, add_vectors::<S, 6>(simd, terms, from, to)),
            4.. => (4, add_vectors::<S, 4>(simd, terms, from, to)),
            2.. => (2, add_vectors::<S, 2>(simd, terms, from, to)),
            _ => (1, add_vectors::<S, 1>(simd, terms, from, to)),
        };
        done += count * S::F32_LANES;
    }
    factor_sum
}

/// Does what `add_terms` does for the first `V` vectors of each patch row, whose sums fit in registers.
#[inline(always)]
fn add_vectors<S: Simd, const V: usize>(
    simd: S,
    terms: &[Term],
    from: Patches<&[f32]>,
    to: Patches<&mut [f32]>,
) -> f32 {
    let mut sums = [[simd.splat_f32s(0.0); V]; 3];
    let mut factor_sum = 0.0;
    let length = V * S::F32_LANES;
    let reach = from.values.len() - 2 * from.stride;
    let patch_rows = [0, 1, 2].map(|y| &from.values[y * from.stride..][..reach]);
    for term in terms {
        let start = term.start as usize;
        let factor = simd.splat_f32s(term.factor);
        for y in 0..3 {
            let row = &patch_rows[y][start..start + length];
            for v in 0..V {
                sums[y][v] =
                    simd.mul_add_e_f32s(factor, load_vector::<S>(&row[v * S::F32_LANES..]), sums[y][v]);
            }
        }
        factor_sum += term.factor;
    }
    for y in 0..3 {
        let row = &mut to.values[y * to.stride..][..length];
        for v in 0..V {
            let to = &mut row[v * S::F32_LANES..];
            store_vector::<S>(to, simd.add_f32s(load_vector::<S>(to), sums[y][v]));
        }
    }
    factor_sum
}

/// One thread's units of `Convolution::gradient`. A unit's gradient is the sum of the input patches at the
/// pixels that pooling selected, each times its output's gradient.
pub struct ParameterGradient<'a> {
    pub layer: Convolution,
    pub first_unit: usize,
    /// The input images: (rows, height, width, channels).
    pub input: &'a [f32],
    /// The gradient at the output: (rows, windows, units). `pool_indices` has the same shape.
    pub grad_output: &'a [f32],
    pub pool_indices: &'a [u8],
    /// The result for the units from `first_unit` on: (this thread's units, packed_unit_len).
    pub packed: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl ParameterGradient<'_> {
    /// Returns the lengths of its scratch buffers: a padded image, the patch starts and the terms.
    pub fn scratch_parts(layer: Convolution) -> [usize; 3] {
        [layer.padded_len(), 4 * layer.output().pixels(), 2 * layer.output().pixels()]
    }
}

impl WithSimd for ParameterGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, first_unit, input, grad_output, pool_indices, packed, scratch } = self;
        let [padded, patch_starts, terms] = split_scratch(scratch, Self::scratch_parts(layer));
        let patch_starts = layer.patch_starts(patch_starts);
        let terms: &mut [Term] = bytemuck::cast_slice_mut(terms);
        let patch_row_len = layer.patch_row_len();
        let outputs = layer.output().values();
        padded.fill(0.0);
        packed.fill(0.0);

        let gradients_and_indices = grad_output.chunks_exact(outputs).zip(pool_indices.chunks_exact(outputs));
        for (image, (grad_output, pool_indices)) in
            input.chunks_exact(layer.image.values()).zip(gradients_and_indices)
        {
            layer.pad(image, padded);
            if layer.image.channels <= few_channels::MAX_CHANNELS {
                let grad_output = &grad_output[first_unit..];
                let pool_indices = &pool_indices[first_unit..];
                few_channels::Windows { layer, padded, patch_starts, grad_output, pool_indices }
                    .add_gradient(simd, packed);
                continue;
            }
            for (unit, packed_unit) in (first_unit..).zip(packed.chunks_exact_mut(layer.packed_unit_len())) {
                let mut count = 0;
                for (window, patch_starts) in patch_starts.iter().enumerate() {
                    let factor = grad_output[window * layer.units + unit];
                    let pool_index = pool_indices[window * layer.units + unit];
                    terms[count] = Term { start: patch_starts[usize::from(pool_index & 3)], factor };
                    count += usize::from(factor != 0.0);
                }
                let from = Patches { values: &*padded, stride: layer.padded_row_len() };
                packed_unit[3 * patch_row_len] += add_terms(
                    simd,
                    &terms[..count],
                    patch_row_len,
                    from,
                    Patches { values: packed_unit, stride: patch_row_len },
                );
            }
        }
    }
}

/// One thread's images of `Convolution::backward`. For each pixel, it sums the weights of the units for which
/// pooling selected that pixel, each times its output's gradient, and adds that to the pixel's patch of
/// `grad_input`.
pub struct InputGradient<'a> {
    pub layer: Convolution,
    pub parameters: ParameterBlocks<'a>,
    /// The gradient at the output: (rows, windows, units). `pool_indices` has the same shape.
    pub grad_output: &'a [f32],
    pub pool_indices: &'a [u8],
    /// The input images: (rows, height, width, channels). `grad_input` has the same shape.
    pub input: &'a [f32],
    pub grad_input: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl InputGradient<'_> {
    /// Returns the lengths of its scratch buffers: the packed weights, a padded image, the patch starts and
    /// the terms.
    pub fn scratch_parts(layer: Convolution) -> [usize; 4] {
        [layer.packed_len(), layer.padded_len(), 4 * layer.output().pixels(), 4 * 2 * layer.units]
    }
}

impl WithSimd for InputGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, parameters, grad_output, pool_indices, input, grad_input, scratch } = self;
        let [weights, padded, patch_starts, terms] = split_scratch(scratch, Self::scratch_parts(layer));
        let patch_starts = layer.patch_starts(patch_starts);
        let terms: &mut [Term] = bytemuck::cast_slice_mut(terms);
        let units = layer.units;
        let patch_row_len = layer.patch_row_len();
        let unit_len = layer.packed_unit_len();
        assert!(units < 1 << 16, "convolution: {units} units");
        weights.fill(0.0);
        for row in 0..layer.fan_in() {
            let column = weights[layer.packed_index(row)..].iter_mut().step_by(unit_len);
            (row * units..)
                .zip(column)
                .for_each(|(index, weight)| *weight = parameters[index / BLOCK_VALUES][index % BLOCK_VALUES]);
        }

        let inputs = layer.image.values();
        let row = layer.image.width * layer.image.channels;
        let mut windows = grad_output.chunks_exact(units).zip(pool_indices.chunks_exact(units));
        for (input, grad_input) in input.chunks_exact(inputs).zip(grad_input.chunks_exact_mut(inputs)) {
            padded.fill(0.0);
            for (patch_starts, (grad_output, pool_indices)) in patch_starts.iter().zip(&mut windows) {
                // The four pixels' counts of terms share one register, since counts in memory would wait for
                // each other.
                let mut counts = 0u64;
                let count = |counts: u64, pixel: usize| usize::from((counts >> (16 * pixel)) as u16);
                for (unit, (&factor, pool_index)) in grad_output.iter().zip(pool_indices).enumerate() {
                    let pixel = usize::from(pool_index & 3);
                    terms[pixel * units + count(counts, pixel)] =
                        Term { start: (unit * unit_len) as u32, factor };
                    counts += u64::from(factor.to_bits() << 1 != 0) << (16 * pixel);
                }
                for pixel in 0..4 {
                    let to = Patches {
                        values: &mut padded[patch_starts[pixel] as usize..],
                        stride: layer.padded_row_len(),
                    };
                    let terms = &terms[pixel * units..][..count(counts, pixel)];
                    add_terms(
                        simd,
                        terms,
                        patch_row_len,
                        Patches { values: &*weights, stride: patch_row_len },
                        to,
                    );
                }
            }
            for (sums, (input, grad_input)) in
                layer.interior(padded).zip(input.chunks_exact(row).zip(grad_input.chunks_exact_mut(row)))
            {
                for ((grad_input, input), sum) in grad_input.iter_mut().zip(input).zip(&*sums) {
                    *grad_input = if *input > 0.0 { *sum } else { 0.0 };
                }
            }
        }
    }
}
