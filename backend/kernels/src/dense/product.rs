//! Multiplies activations by the weights or by their transpose, in cache blocks.
//!
//! A chain of multiply-adds is stored in the output between two cache blocks and then continued, so their
//! size changes no bit of the result.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{CACHE_BLOCK_VALUES, Dense};
use crate::{
    ParameterBlocks, blocks,
    tile::{self, Accumulators, TILE_ROWS, Tile, each_row, load, split_range, store, width},
};

/// A cache block is at most this deep and this wide.
const CACHE_BLOCK_SIDE: usize = CACHE_BLOCK_VALUES.isqrt();

/// Whether a product is the forward or the backward pass.
#[derive(Clone, Copy)]
pub enum Direction<'a> {
    /// Multiplies by the weights, starting from the bias.
    Forward { relu: bool },
    /// Multiplies by the transposed weights, and zeroes the result wherever the layer's `input` is not
    /// positive.
    Backward { input: &'a [f32] },
}

/// One thread's rows of `Dense::forward` or `Dense::backward`.
pub struct Product<'a> {
    pub layer: Dense,
    pub parameters: ParameterBlocks<'a>,
    pub direction: Direction<'a>,
    /// The left operand: (rows, fan_in) forward, and (rows, units) backward.
    pub left: &'a [f32],
    /// The result: (rows, units) forward, and (rows, fan_in) backward.
    pub output: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer: Dense { fan_in, units }, parameters, direction, left, output, scratch } = self;
        let is_forward = matches!(direction, Direction::Forward { .. });
        let depth = if is_forward { fan_in } else { units };
        let columns = if is_forward { units } else { fan_in };
        let (first_row, later_rows) = output.split_at_mut(columns);
        match direction {
            Direction::Forward { .. } => blocks::read(parameters, fan_in * units, first_row),
            Direction::Backward { .. } => first_row.fill(0.0),
        }
        later_rows.chunks_exact_mut(columns).for_each(|row| row.copy_from_slice(first_row));

        for cache_block in split_range(0..columns, CACHE_BLOCK_SIDE) {
            for inner in split_range(0..depth, depth.div_ceil(depth.div_ceil(CACHE_BLOCK_SIDE))) {
                match direction {
                    Direction::Forward { .. } => tile::pack::<S>(
                        inner.len(),
                        cache_block.clone(),
                        scratch,
                        #[inline(always)]
                        |k, column, to| blocks::read(parameters, (inner.start + k) * units + column, to),
                    ),
                    Direction::Backward { .. } => {
                        pack_transposed::<S>(parameters, units, cache_block.clone(), inner.clone(), scratch)
                    }
                }
                for rows in split_range(0..left.len() / depth, TILE_ROWS) {
                    let panels = scratch.chunks_exact(inner.len() * width::<S>());
                    for (panel_columns, panel) in split_range(cache_block.clone(), width::<S>()).zip(panels) {
                        let tile_rows = rows.len();
                        let tile_columns = panel_columns.len();
                        let product_tile = ProductTile {
                            left: &left[inner.start..],
                            panel,
                            output,
                            left_stride: depth,
                            output_stride: columns,
                            rows: rows.clone(),
                            columns: panel_columns,
                            epilogue: (inner.end == depth).then_some(direction),
                        };
                        tile::compute(simd, tile_rows, tile_columns, product_tile);
                    }
                }
            }
        }
    }
}

/// Packs these rows of the weights as the columns of panels, up to eight rows at a time.
#[inline(always)]
fn pack_transposed<S: Simd>(
    weights: ParameterBlocks,
    units: usize,
    rows: Range<usize>,
    inner: Range<usize>,
    panels: &mut [f32],
) {
    let width = width::<S>();
    let mut staged = [[0.0; CACHE_BLOCK_SIDE]; 8];
    let lanes = width.min(8);
    for group in split_range(rows.clone(), lanes) {
        for (row, staged) in group.clone().zip(&mut staged) {
            blocks::read(weights, row * units + inner.start, &mut staged[..inner.len()]);
        }
        let column = group.start - rows.start;
        let panel = &mut panels[column / width * inner.len() * width..][..inner.len() * width];
        for (k, to) in (0..CACHE_BLOCK_SIDE).zip(panel.chunks_exact_mut(width)) {
            let to = &mut to[column % width..][..lanes];
            (0..lanes).for_each(|lane| to[lane] = staged[lane][k]);
        }
    }
}

/// The work of one output tile within one cache block.
struct ProductTile<'a> {
    left: &'a [f32],
    panel: &'a [f32],
    output: &'a mut [f32],
    left_stride: usize,
    output_stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// In the last cache block, this selects the ReLU or its mask. Before that it is `None`.
    epilogue: Option<Direction<'a>>,
}

impl Tile for ProductTile<'_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { left, panel, output, left_stride, output_stride, rows, columns, epilogue } = self;
        let zero = simd.splat_f32s(0.0);
        let depth = panel.len() / width::<S>();
        // If the tile has one row too many, that row repeats the last.
        let row = |r: usize| (rows.start + r).min(rows.end - 1);
        let output_range =
            |r: usize| row(r) * output_stride + columns.start..row(r) * output_stride + columns.end;

        let mut sums: Accumulators<S, R, V> = [[zero; V]; R];
        let mut lefts = [&left[..depth]; R];
        each_row::<R>(
            #[inline(always)]
            |r| {
                sums[r] = load(simd, &output[output_range(r)]);
                lefts[r] = &left[row(r) * left_stride..][..depth];
            },
        );
        tile::multiply_accumulate(simd, &mut sums, depth, |r, k| lefts[r][k], panel);

        each_row::<R>(
            #[inline(always)]
            |r| {
                let mut sums = sums[r];
                match epilogue {
                    Some(Direction::Forward { relu: true }) => {
                        for v in 0..V {
                            // This avoids `max`, which would hide a NaN.
                            sums[v] = simd.select_f32s(simd.less_than_f32s(sums[v], zero), zero, sums[v]);
                        }
                    }
                    Some(Direction::Backward { input }) => {
                        let input: [_; V] = load(simd, &input[output_range(r)]);
                        for v in 0..V {
                            sums[v] = simd.select_f32s(simd.greater_than_f32s(input[v], zero), sums[v], zero);
                        }
                    }
                    Some(Direction::Forward { relu: false }) | None => {}
                }
                store(simd, &mut output[output_range(r)], sums);
            },
        );
    }
}
