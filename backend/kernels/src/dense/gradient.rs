//! A dense layer's parameter gradient: the transposed input times the gradient at the output.
//!
//! The tree of shards is summed one tile at a time, so that partial sums never leave the cache.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{CACHE_BLOCK_VALUES, Dense};
use crate::{
    blocks::OwnedBlocks,
    threads::split_scratch,
    tile::{self, Accumulators, MAX_TILE_COLUMNS, TILE_ROWS, Tile, each_row, split_range, store, width},
};

/// The values in the stack of partial sums: one tile for each level of a tree of up to 2^16 segments.
pub const STACK_VALUES: usize = 16 * TILE_ROWS * MAX_TILE_COLUMNS;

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
        let [panels, strip, stack] =
            split_scratch(scratch, [cache_block_width * depth, depth * TILE_ROWS, STACK_VALUES]);
        let strip = strip.as_chunks_mut().0;

        for cache_block in split_range(0..units, cache_block_width) {
            tile::pack::<S>(
                depth,
                cache_block.clone(),
                panels,
                #[inline(always)]
                |k, column, to| to.copy_from_slice(&grad_output[k * units + column..][..to.len()]),
            );
            for rows in split_range(owned.start / units..owned.end.div_ceil(units), TILE_ROWS) {
                gather_columns(input, fan_in, rows.start, strip);
                for (index, columns) in split_range(cache_block.clone(), width).enumerate() {
                    let tile_rows = rows.len();
                    let tile_columns = columns.len();
                    let rows = rows.clone();
                    let panel = &panels[index * depth * width..];
                    let gradient_tile = GradientTile {
                        strip,
                        panel,
                        segment_ends,
                        stack,
                        gradient: &mut gradient,
                        units,
                        rows,
                        columns,
                    };
                    tile::compute(simd, tile_rows, tile_columns, gradient_tile);
                }
            }
        }
    }
}

/// Copies `TILE_ROWS` columns of the input, from `first` on, into `strip`. Columns past the last hold 1,
/// which gives the bias its gradient.
#[inline(always)]
fn gather_columns(input: &[f32], fan_in: usize, first: usize, strip: &mut [[f32; TILE_ROWS]]) {
    for (to, row) in strip.iter_mut().zip(input.chunks_exact(fan_in)) {
        *to = match row[first..].first_chunk() {
            Some(whole) => *whole,
            None => std::array::from_fn(|r| row.get(first + r).copied().unwrap_or(1.0)),
        };
    }
}

/// One tile of the gradient, at `rows` and `columns` of the (fan_in + 1, units) matrix.
struct GradientTile<'a, 'b, 'c> {
    /// The input's columns that match the tile's rows: (batch rows, TILE_ROWS).
    strip: &'a [[f32; TILE_ROWS]],
    /// The output gradient's columns that match the tile's, packed: (batch rows, tile width).
    panel: &'a [f32],
    segment_ends: &'a [usize],
    stack: &'a mut [f32],
    gradient: &'a mut OwnedBlocks<'b, 'c>,
    units: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile for GradientTile<'_, '_, '_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(mut self, simd: S) {
        let sums = self.tree_sum::<S, R, V>(simd);
        each_row::<R>(
            #[inline(always)]
            |r| {
                let start = (self.rows.start + r) * self.units + self.columns.start;
                let row = sums[r];
                match self.gradient.contiguous_mut(start, self.columns.len()) {
                    // The tile may have one row too many.
                    _ if r == self.rows.len() => {}
                    Some(to) => store(simd, to, row),
                    None => self
                        .gradient
                        .write_across(start, &bytemuck::cast_slice(&{ row })[..self.columns.len()]),
                }
            },
        );
    }
}

impl GradientTile<'_, '_, '_> {
    /// Adds the segments' sums like a binary counter, which follows the tree and keeps one sum a level.
    #[inline(always)]
    fn tree_sum<S: Simd, const R: usize, const V: usize>(&mut self, simd: S) -> Accumulators<S, R, V> {
        let stack = bytemuck::cast_slice_mut(self.stack).as_chunks_mut::<V>().0.as_chunks_mut::<R>().0;
        let mut stack_depth = 0;
        let mut start = 0;
        let mut index = 0;
        loop {
            let end = self.segment_ends[index];
            let is_last = index + 1 == self.segment_ends.len();
            let mut sums = [[simd.splat_f32s(0.0); V]; R];
            let strip = &self.strip[start..end];
            tile::multiply_accumulate(
                simd,
                &mut sums,
                strip.len(),
                |r, k| strip[k][r],
                &self.panel[start * width::<S>()..],
            );
            for _ in 0..if is_last { stack_depth } else { index.trailing_ones() as usize } {
                stack_depth -= 1;
                let left: &Accumulators<S, R, V> = &stack[stack_depth];
                for r in 0..R {
                    for v in 0..V {
                        sums[r][v] = simd.add_f32s(left[r][v], sums[r][v]);
                    }
                }
            }
            if is_last {
                return sums;
            }
            stack[stack_depth] = sums;
            stack_depth += 1;
            start = end;
            index += 1;
        }
    }
}
