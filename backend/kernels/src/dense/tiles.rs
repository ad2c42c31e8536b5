//! The tiles of a dense layer's products. Parameters in blocks and packed parameters both use these, so both give the
//! same bits.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::Simd;

use crate::tile::{
    self, Accumulators, MAX_TILE_COLUMNS, Panel, TILE_ROWS, Tile, each_row, load, split_range, store,
};

/// The values in the stack of partial sums: one tile for each level of a tree of up to 2^16 segments.
pub const STACK_VALUES: usize = 16 * TILE_ROWS * MAX_TILE_COLUMNS;

/// Where each chain of multiply-adds starts.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// From this row, which has the tile's columns.
    Row(&'a [f32]),
    /// From the output, where an earlier cache block has left it.
    Output,
}

/// What is applied to the finished sums.
#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    None,
    Relu,
    /// Zeroes each sum where this matrix, which has the output's shape, is not positive.
    Mask(ArrayView2<'a, f32>),
}

impl Epilogue<'_> {
    /// Shortens the lifetime, which a view does not do by itself.
    #[inline(always)]
    pub fn reborrow(&self) -> Epilogue<'_> {
        match self {
            Self::None => Epilogue::None,
            Self::Relu => Epilogue::Relu,
            Self::Mask(mask) => Epilogue::Mask(mask.view()),
        }
    }
}

/// The product of some rows of a matrix with one panel.
pub struct PanelProduct<'a, 'b> {
    /// The left operand, from the row of the output's first and the column of the panel's first row.
    pub left: &'a [f32],
    pub left_stride: usize,
    pub panel: Panel<'a>,
    pub output: &'a mut ArrayViewMut2<'b, f32>,
    /// The panel's columns in `output`.
    pub columns: Range<usize>,
    pub start: Start<'a>,
    pub epilogue: Epilogue<'a>,
}

impl PanelProduct<'_, '_> {
    /// Computes these rows, of which there are at most `TILE_ROWS`.
    #[inline(always)]
    pub fn compute<S: Simd>(&mut self, simd: S, rows: Range<usize>) {
        tile::compute(simd, rows.len(), self.columns.len(), ProductTile { product: self, rows });
    }
}

struct ProductTile<'a, 'b, 'c> {
    product: &'a mut PanelProduct<'b, 'c>,
    rows: Range<usize>,
}

impl Tile for ProductTile<'_, '_, '_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let PanelProduct { left, left_stride, panel, ref mut output, ref columns, start, ref epilogue } =
            *self.product;
        let zero = simd.splat_f32s(0.0);
        let depth = panel.depth();
        // If the tile has one row too many, that row repeats the last.
        let row = |r: usize| (self.rows.start + r).min(self.rows.end - 1);

        let mut sums: Accumulators<S, R, V> = [[zero; V]; R];
        let mut lefts = [&left[..depth]; R];
        each_row::<R>(
            #[inline(always)]
            |r| {
                sums[r] = match start {
                    Start::Row(values) => load(simd, &values[..columns.len()]),
                    Start::Output => load(simd, &row_of(output.view(), row(r))[columns.clone()]),
                };
                lefts[r] = &left[row(r) * left_stride..][..depth];
            },
        );
        tile::multiply_accumulate(simd, &mut sums, depth, |r, k| lefts[r][k], panel);

        each_row::<R>(
            #[inline(always)]
            |r| {
                let mut sums = sums[r];
                match epilogue {
                    Epilogue::Relu => {
                        for v in 0..V {
                            // This avoids `max`, which would hide a NaN.
                            sums[v] = simd.select_f32s(simd.less_than_f32s(sums[v], zero), zero, sums[v]);
                        }
                    }
                    Epilogue::Mask(mask) => {
                        let mask: [_; V] = load(simd, &row_of(*mask, row(r))[columns.clone()]);
                        for v in 0..V {
                            sums[v] = simd.select_f32s(simd.greater_than_f32s(mask[v], zero), sums[v], zero);
                        }
                    }
                    Epilogue::None => {}
                }
                store(simd, &mut row_of_mut(output.view_mut(), row(r))[columns.clone()], sums);
            },
        );
    }
}

/// Returns a row of a matrix that is a part of a row-major one. Slicing the view would cost more than a small tile.
#[inline(always)]
fn row_of(matrix: ArrayView2<'_, f32>, row: usize) -> &[f32] {
    let offset = row_offset(matrix.dim(), matrix.strides(), row);
    // SAFETY: `row_offset` has checked that the row exists and is contiguous.
    unsafe { std::slice::from_raw_parts(matrix.as_ptr().offset(offset), matrix.ncols()) }
}

#[inline(always)]
fn row_of_mut(mut matrix: ArrayViewMut2<'_, f32>, row: usize) -> &mut [f32] {
    let offset = row_offset(matrix.dim(), matrix.strides(), row);
    // SAFETY: `row_offset` has checked that the row exists and is contiguous.
    unsafe { std::slice::from_raw_parts_mut(matrix.as_mut_ptr().offset(offset), matrix.ncols()) }
}

#[inline(always)]
fn row_offset((rows, columns): (usize, usize), strides: &[isize], row: usize) -> isize {
    assert!(row < rows && (strides[1] == 1 || columns == 1));
    row as isize * strides[0]
}

/// `TILE_ROWS` adjacent columns of one row of a layer's input, and two spare values that make it one store.
pub type StripRow = [f32; 8];

/// The values that the strips of one `STRIP_BLOCK` take for each row of the batch.
pub const STRIP_BLOCK_VALUES: usize = super::STRIP_BLOCK / TILE_ROWS * 8;

/// Copies the input's columns from `first` on into `strips`, (strips, rows). Columns past the last hold 1, which
/// gives the bias its gradient.
#[inline(always)]
pub fn gather_strips(input: &[f32], fan_in: usize, first: usize, strips: &mut [StripRow]) {
    let rows = input.len() / fan_in;
    // The input's lines of this many rows stay in the L1 cache, even if they all fall into one of its sets.
    for some_rows in split_range(0..rows, 8) {
        let input = &input[some_rows.start * fan_in..some_rows.end * fan_in];
        let mut start = some_rows.start;
        let mut column = first;
        while let Some(strip) = strips.get_mut(start..start + some_rows.len()) {
            for (row, to) in strip.iter_mut().enumerate() {
                let values = &input[row * fan_in..][..fan_in][column..];
                match values.first_chunk() {
                    Some(whole) => *to = *whole,
                    None => *to = std::array::from_fn(|r| values.get(r).copied().unwrap_or(1.0)),
                }
            }
            start += rows;
            column += TILE_ROWS;
        }
    }
}

/// One tile of a layer's gradient: a strip of the input, transposed, times a panel of the gradient at the output.
pub struct TreeSum<'a> {
    /// (batch rows, `TILE_ROWS`).
    pub strip: &'a [StripRow],
    /// (batch rows, the panel's width).
    pub panel: Panel<'a>,
    pub segment_ends: &'a [usize],
    pub stack: &'a mut [f32],
}

impl TreeSum<'_> {
    /// Adds the segments' sums like a binary counter, which follows the tree and keeps one sum a level.
    /// `before_segment` is called with each segment's index.
    #[inline(always)]
    pub fn compute<S: Simd, const R: usize, const V: usize>(
        self,
        simd: S,
        before_segment: impl Fn(usize),
    ) -> Accumulators<S, R, V> {
        let stack = bytemuck::cast_slice_mut(self.stack).as_chunks_mut::<V>().0.as_chunks_mut::<R>().0;
        let mut stack_depth = 0;
        let mut start = 0;
        let mut index = 0;
        loop {
            before_segment(index);
            let end = self.segment_ends[index];
            let is_last = index + 1 == self.segment_ends.len();
            let mut sums = [[simd.splat_f32s(0.0); V]; R];
            let strip = &self.strip[start..end];
            tile::multiply_accumulate(
                simd,
                &mut sums,
                strip.len(),
                |r, k| strip[k][r],
                self.panel.rows_from(start),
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
