//! The forward pass of a convolution. It multiplies tiles of patches by panels of weights, and pools the
//! results while they are still in the L1 cache.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Convolution;
use crate::{
    ParameterBlocks, blocks,
    threads::split_scratch,
    tile::{self, Accumulators, MAX_TILE_COLUMNS, Panel, TILE_ROWS, Tile, load, split_range, store, width},
};

/// This many pooling windows are computed together, since their pixels fill exactly two tiles.
const WINDOWS_PER_GROUP: usize = TILE_ROWS / 2;

/// One thread's images of `Convolution::forward`.
pub struct Forward<'a> {
    pub layer: Convolution,
    pub parameters: ParameterBlocks<'a>,
    /// The input images: (rows, height, width, channels).
    pub input: &'a [f32],
    /// The pooled output: (rows, windows, units). `pool_indices` has the same shape.
    pub output: &'a mut [f32],
    pub pool_indices: &'a mut [u8],
    pub scratch: &'a mut [f32],
}

impl Forward<'_> {
    /// Returns the lengths of its scratch buffers: the packed weights, a padded image and the patch starts.
    pub fn scratch_parts(layer: Convolution) -> [usize; 3] {
        let panels = (layer.fan_in() + 1) * layer.units.next_multiple_of(MAX_TILE_COLUMNS);
        [panels, layer.padded_len(), 4 * layer.output().pixels().next_multiple_of(WINDOWS_PER_GROUP)]
    }
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, parameters, input, output, pool_indices, scratch } = self;
        let [panels, padded, patch_starts] = split_scratch(scratch, Self::scratch_parts(layer));
        let patch_starts = layer.patch_starts(patch_starts);
        let depth = layer.fan_in() + 1;
        let outputs = layer.output().values();
        padded.fill(0.0);
        tile::pack::<S>(depth, 0..layer.units, panels, |k, unit, to| {
            blocks::read(parameters, k * layer.units + unit, to)
        });

        let results = output.chunks_exact_mut(outputs).zip(pool_indices.chunks_exact_mut(outputs));
        for (image, (output, pool_indices)) in input.chunks_exact(layer.image.values()).zip(results) {
            layer.pad(image, padded);
            for (units, panel) in
                split_range(0..layer.units, width::<S>()).zip(panels.chunks_exact(depth * width::<S>()))
            {
                tile::compute(
                    simd,
                    TILE_ROWS,
                    units.len(),
                    ImageTile { layer, padded, patch_starts, panel, units, output, pool_indices },
                );
            }
        }
    }
}

/// The output channels `units` of one image.
struct ImageTile<'a> {
    layer: Convolution,
    padded: &'a [f32],
    patch_starts: &'a [[u32; 4]],
    panel: &'a [f32],
    units: Range<usize>,
    output: &'a mut [f32],
    pool_indices: &'a mut [u8],
}

impl Tile for ImageTile<'_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { layer, padded, patch_starts, panel, units, output, pool_indices } = self;
        let row_len = 3 * layer.image.channels;
        let stride = layer.padded_row_len();
        let bias: [_; V] = load(simd, &panel[layer.fan_in() * width::<S>()..][..V * S::F32_LANES]);
        let mut results =
            output.chunks_exact_mut(layer.units).zip(pool_indices.chunks_exact_mut(layer.units));
        let mut convolved = [[bias; 4]; WINDOWS_PER_GROUP];

        for patch_starts in patch_starts.as_chunks::<WINDOWS_PER_GROUP>().0 {
            let tiles = convolved.as_flattened_mut().as_chunks_mut::<R>().0;
            for (patch_starts, done) in patch_starts.as_flattened().as_chunks::<R>().0.iter().zip(tiles) {
                let mut sums: Accumulators<S, R, V> = [bias; R];
                for y in 0..3 {
                    let mut patch_rows = [&padded[..row_len]; R];
                    (0..R).for_each(|r| {
                        patch_rows[r] = &padded[patch_starts[r] as usize + y * stride..][..row_len]
                    });
                    tile::multiply_accumulate(
                        simd,
                        &mut sums,
                        row_len,
                        |r, k| patch_rows[r][k],
                        Panel { values: panel, width: width::<S>() }.rows_from(y * row_len),
                    );
                }
                *done = sums;
            }
            for (window, (output, pool_indices)) in convolved.iter().zip(&mut results) {
                relu_and_pool(simd, window, &mut output[units.clone()], &mut pool_indices[units.clone()]);
            }
        }
    }
}

/// Stores the largest of a window's four pixels, or zero if none is positive, and which pixel that was.
#[inline(always)]
fn relu_and_pool<S: Simd, const V: usize>(
    simd: S,
    window: &Accumulators<S, 4, V>,
    output: &mut [f32],
    pool_indices: &mut [u8],
) {
    let mut largest = [simd.splat_f32s(0.0); V];
    let mut indices = [simd.splat_u32s(0); V];
    for v in 0..V {
        for (index, pixel) in (0..).zip(window) {
            let is_larger = simd.greater_than_f32s(pixel[v], largest[v]);
            largest[v] = simd.select_f32s(is_larger, pixel[v], largest[v]);
            indices[v] = simd.select_u32s(is_larger, simd.splat_u32s(index), indices[v]);
        }
    }
    store(simd, output, largest);
    let narrow = |to: &mut [u8]| {
        to.iter_mut().zip(bytemuck::cast_slice::<_, u32>(&indices)).for_each(|(to, index)| *to = *index as u8)
    };
    // With a constant length, this is one instruction a vector.
    match pool_indices.get_mut(..V * S::F32_LANES) {
        Some(whole) => narrow(whole),
        None => narrow(pool_indices),
    }
}
