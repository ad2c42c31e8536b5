//! The transposed input times the gradient at the output. The tree of shards is summed tile by tile, in the cache.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{BLOCK_VALUES, Dense};
use crate::{
    pages::Span,
    team::carve,
    tile::{self, ROWS, Sums, Tile, WIDEST, cut, each_row, store, width},
};

/// One tile for each level of a tree of up to 2^16 segments.
pub const STACK: usize = 16 * ROWS * WIDEST;

pub struct Gradient<'a, 'b> {
    pub layer: Dense,
    pub input: &'a [f32],
    pub delta: &'a [f32],
    pub segment_ends: &'a [usize],
    pub sums: Span<'a, 'b>,
    pub scratch: &'a mut [f32],
}

impl WithSimd for Gradient<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer: Dense { fan_in, units }, input, delta, segment_ends, mut sums, scratch } = self;
        let (depth, width, values) = (delta.len() / units, width::<S>(), sums.values());
        let block_width = (BLOCK_VALUES / (depth * width).max(1)).max(1) * width;
        let [panels, strip, stack] = carve(scratch, [block_width * depth, depth * ROWS, STACK]);
        let strip = strip.as_chunks_mut().0;

        for block in cut(0..units, block_width) {
            tile::pack::<S>(
                depth,
                block.clone(),
                panels,
                #[inline(always)]
                |k, column, to| to.copy_from_slice(&delta[k * units + column..][..to.len()]),
            );
            for rows in cut(values.start / units..values.end.div_ceil(units), ROWS) {
                gather(input, fan_in, rows.start, strip);
                for (index, columns) in cut(block.clone(), width).enumerate() {
                    let (height, breadth, rows) = (rows.len(), columns.len(), rows.clone());
                    let panel = &panels[index * depth * width..];
                    let part =
                        Part { strip, panel, segment_ends, stack, sums: &mut sums, units, rows, columns };
                    tile::compute(simd, height, breadth, part);
                }
            }
        }
    }
}

/// A tile's columns of the input, side by side. Past the last one is 1, for the bias.
#[inline(always)]
fn gather(input: &[f32], fan_in: usize, first: usize, strip: &mut [[f32; ROWS]]) {
    for (to, row) in strip.iter_mut().zip(input.chunks_exact(fan_in)) {
        *to = match row[first..].first_chunk() {
            Some(whole) => *whole,
            None => std::array::from_fn(|r| row.get(first + r).copied().unwrap_or(1.0)),
        };
    }
}

struct Part<'a, 'b, 'c> {
    strip: &'a [[f32; ROWS]],
    panel: &'a [f32],
    segment_ends: &'a [usize],
    stack: &'a mut [f32],
    sums: &'a mut Span<'b, 'c>,
    units: usize,
    rows: Range<usize>,
    columns: Range<usize>,
}

impl Tile for Part<'_, '_, '_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(mut self, simd: S) {
        let sums = self.sum::<S, R, V>(simd);
        each_row::<R>(
            #[inline(always)]
            |r| {
                let (start, row) = ((self.rows.start + r) * self.units + self.columns.start, sums[r]);
                match self.sums.run(start, self.columns.len()) {
                    _ if r == self.rows.len() => {}
                    Some(to) => store(simd, to, row),
                    None => {
                        self.sums.write_across(start, &bytemuck::cast_slice(&{ row })[..self.columns.len()])
                    }
                }
            },
        );
    }
}

impl Part<'_, '_, '_> {
    /// Adds the segments' sums like a binary counter, which follows the tree and keeps one sum a level.
    #[inline(always)]
    fn sum<S: Simd, const R: usize, const V: usize>(&mut self, simd: S) -> Sums<S, R, V> {
        let stack = bytemuck::cast_slice_mut(self.stack).as_chunks_mut::<V>().0.as_chunks_mut::<R>().0;
        let (mut held, mut start, mut index) = (0, 0, 0);
        loop {
            let (end, last) = (self.segment_ends[index], index + 1 == self.segment_ends.len());
            let (mut sums, strip) = ([[simd.splat_f32s(0.0); V]; R], &self.strip[start..end]);
            tile::chain(
                simd,
                &mut sums,
                strip.len(),
                |r, k| strip[k][r],
                &self.panel[start * width::<S>()..],
            );
            for _ in 0..if last { held } else { index.trailing_ones() as usize } {
                held -= 1;
                let left: &Sums<S, R, V> = &stack[held];
                for r in 0..R {
                    for v in 0..V {
                        sums[r][v] = simd.add_f32s(left[r][v], sums[r][v]);
                    }
                }
            }
            if last {
                return sums;
            }
            stack[held] = sums;
            (held, start, index) = (held + 1, end, index + 1);
        }
    }
}
