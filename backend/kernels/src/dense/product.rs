//! Multiplies activations by parameters in blocks, or by their transpose, packing one cache block at a time.
//!
//! A chain of multiply-adds is stored in the output between two cache blocks and then continued, so their
//! size changes no bit of the result.

use std::ops::Range;

use ndarray::ArrayViewMut2;
use pulp::{Simd, WithSimd};

use super::{
    CACHE_BLOCK_VALUES, Dense,
    tiles::{Epilogue, PanelProduct, Start},
};
use crate::{
    ParameterBlocks, blocks,
    tile::{self, Panel, TILE_ROWS, split_range, width},
    transpose::{TRANSPOSE_ROWS, transpose},
};

/// A cache block is at most this deep and this wide.
const CACHE_BLOCK_SIDE: usize = CACHE_BLOCK_VALUES.isqrt();

/// One thread's rows of `Dense::forward` or `Dense::backward`.
pub struct Product<'a> {
    pub layer: Dense,
    pub parameters: ParameterBlocks<'a>,
    /// Forward, it multiplies by the weights and starts from the bias. Backward, it multiplies by their transpose.
    pub is_forward: bool,
    pub epilogue: Epilogue<'a>,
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
        let Self { layer: Dense { fan_in, units }, parameters, is_forward, epilogue, left, output, scratch } =
            self;
        let [depth, columns] = if is_forward { [fan_in, units] } else { [units, fan_in] };
        let rows = left.len() / depth;
        let mut output = ArrayViewMut2::from_shape((rows, columns), output).expect("the shapes were checked");
        let mut first_row = [0.0; CACHE_BLOCK_SIDE];

        for cache_block in split_range(0..columns, CACHE_BLOCK_SIDE) {
            if is_forward {
                blocks::read(
                    parameters,
                    fan_in * units + cache_block.start,
                    &mut first_row[..cache_block.len()],
                );
            }
            for inner in split_range(0..depth, depth.div_ceil(depth.div_ceil(CACHE_BLOCK_SIDE))) {
                if is_forward {
                    tile::pack::<S>(
                        inner.len(),
                        cache_block.clone(),
                        scratch,
                        #[inline(always)]
                        |k, column, to| blocks::read(parameters, (inner.start + k) * units + column, to),
                    );
                } else {
                    pack_transposed::<S>(parameters, units, cache_block.clone(), inner.clone(), scratch);
                }
                for rows in split_range(0..rows, TILE_ROWS) {
                    let panels = scratch.chunks_exact(inner.len() * width::<S>());
                    for (columns, values) in split_range(cache_block.clone(), width::<S>()).zip(panels) {
                        let first_row = &first_row[columns.start - cache_block.start..];
                        let mut product = PanelProduct {
                            left: &left[inner.start..],
                            left_stride: depth,
                            panel: Panel { values, width: width::<S>() },
                            output: &mut output,
                            columns,
                            start: if inner.start == 0 { Start::Row(first_row) } else { Start::Output },
                            epilogue: if inner.end == depth { epilogue.reborrow() } else { Epilogue::None },
                        };
                        product.compute(simd, rows.clone());
                    }
                }
            }
        }
    }
}

/// Packs these rows of the weights as the columns of panels.
#[inline(always)]
fn pack_transposed<S: Simd>(
    weights: ParameterBlocks,
    units: usize,
    rows: Range<usize>,
    inner: Range<usize>,
    panels: &mut [f32],
) {
    let width = width::<S>();
    // A row may straddle two blocks, so it is copied first.
    let mut staged = [[0.0; CACHE_BLOCK_SIDE]; TRANSPOSE_ROWS];
    for group in split_range(rows.clone(), width.min(TRANSPOSE_ROWS)) {
        for (row, staged) in group.clone().zip(&mut staged) {
            blocks::read(weights, row * units + inner.start, &mut staged[..inner.len()]);
        }
        let column = group.start - rows.start;
        let panel = &mut panels[column / width * inner.len() * width + column % width..];
        transpose(group.len(), inner.len(), |row| &staged[row], panel, width);
    }
}
