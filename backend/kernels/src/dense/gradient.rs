//! A dense layer's parameter gradient, written to blocks: the transposed input times the gradient at the output.
//!
//! The tree of shards is summed one tile at a time, so that partial sums never leave the cache.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{
    CACHE_BLOCK_VALUES, Dense, STRIP_BLOCK,
    tiles::{STACK_VALUES, STRIP_BLOCK_VALUES, TreeSum, gather_strips},
};
use crate::{
    blocks::OwnedBlocks,
    threads::split_scratch,
    tile::{self, Panel, TILE_ROWS, Tile, each_row, split_range, store, width},
};

/// One thread's share of `Dense::gradient`.
pub struct ParameterGradient<'a, 'b> {
    pub layer: Dense,
    /// The layer's input: (rows, fan_in).
    pub input: &'a [f32],
    /// The gradient at the layer's output: (rows, units).
    pub grad_output: &'a [f32],
    pub segment_ends: &'a [usize],
    /// This thread's blocks of the (fan_in + 1, units) result.
    pub gradient: OwnedBlocks<'a, 'b>,
    pub scratch: &'a mut [f32],
}

impl WithSimd for ParameterGradient<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer: Dense { fan_in, units }, input, grad_output, segment_ends, mut gradient, scratch } =
            self;
        let depth = grad_output.len() / units;
        let width = width::<S>();
        let owned = gradient.index_range();
        let cache_block_width = (CACHE_BLOCK_VALUES / (depth * width).max(1)).max(1) * width;
        let [panels, strips, stack] =
            split_scratch(scratch, [cache_block_width * depth, depth * STRIP_BLOCK_VALUES, STACK_VALUES]);
        let strips = strips.as_chunks_mut().0;

        for cache_block in split_range(0..units, cache_block_width) {
            tile::pack::<S>(
                depth,
                cache_block.clone(),
                panels,
                #[inline(always)]
                |k, column, to| to.copy_from_slice(&grad_output[k * units + column..][..to.len()]),
            );
            for block_rows in split_range(owned.start / units..owned.end.div_ceil(units), STRIP_BLOCK) {
                let strips = &mut strips[..block_rows.len().div_ceil(TILE_ROWS) * depth];
                gather_strips(input, fan_in, block_rows.start, strips);
                for (index, columns) in split_range(cache_block.clone(), width).enumerate() {
                    let panel = Panel { values: &panels[index * depth * width..], width };
                    for (strip, rows) in split_range(block_rows.clone(), TILE_ROWS).enumerate() {
                        let sum =
                            TreeSum { strip: &strips[strip * depth..][..depth], panel, segment_ends, stack };
                        let gradient = &mut gradient;
                        let gradient_tile = GradientTile {
                            sum,
                            gradient,
                            units,
                            rows: rows.clone(),
                            columns: columns.clone(),
                        };
                        tile::compute(simd, rows.len(), columns.len(), gradient_tile);
                    }
                }
            }
        }
    }
}

/// One tile of the gradient, at `rows` and `columns` of the (fan_in + 1, units) matrix.
struct GradientTile<'a, 'b, 'c> {
    sum: TreeSum<'a>,
    gradient: &'a mut OwnedBlocks<'b, 'c>,
    units: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile for GradientTile<'_, '_, '_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { sum, gradient, units, rows, columns } = self;
        let sums = sum.compute::<S, R, V>(simd, |_| {});
        each_row::<R>(
            #[inline(always)]
            |r| {
                let start = (rows.start + r) * units + columns.start;
                let row = sums[r];
                match gradient.contiguous_mut(start, columns.len()) {
                    // The tile may have one row too many.
                    _ if r == rows.len() => {}
                    Some(to) => store(simd, to, row),
                    None => gradient.write_across(start, &bytemuck::cast_slice(&{ row })[..columns.len()]),
                }
            },
        );
    }
}
