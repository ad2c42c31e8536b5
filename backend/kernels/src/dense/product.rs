//! Activations times the weights or their transpose, in blocks that fit the caches.
//!
//! A chain of multiply-adds rests in the output between two blocks, so the blocks' size changes no bit.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::{BLOCK_VALUES, Dense};
use crate::{
    Pages, pages,
    tile::{self, ROWS, Sums, Tile, cut, each_row, load, store, width},
};

/// A block is at most this deep and this wide.
const SIDE: usize = BLOCK_VALUES.isqrt();

#[derive(Clone, Copy)]
pub enum Pass<'a> {
    Forward {
        relu: bool,
    },
    /// With the layer's input, which has the output's shape.
    Backward {
        input: &'a [f32],
    },
}

pub struct Product<'a> {
    pub layer: Dense,
    pub parameters: Pages<'a>,
    pub pass: Pass<'a>,
    pub left: &'a [f32],
    pub output: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer: Dense { fan_in, units }, parameters, pass, left, output, scratch } = self;
        let (depth, columns) =
            if let Pass::Forward { .. } = pass { (fan_in, units) } else { (units, fan_in) };
        let (first_row, later_rows) = output.split_at_mut(columns);
        match pass {
            Pass::Forward { .. } => pages::read(parameters, fan_in * units, first_row),
            Pass::Backward { .. } => first_row.fill(0.0),
        }
        later_rows.chunks_exact_mut(columns).for_each(|row| row.copy_from_slice(first_row));

        for block in cut(0..columns, SIDE) {
            for inner in cut(0..depth, depth.div_ceil(depth.div_ceil(SIDE))) {
                match pass {
                    Pass::Forward { .. } => tile::pack::<S>(
                        inner.len(),
                        block.clone(),
                        scratch,
                        #[inline(always)]
                        |k, column, to| pages::read(parameters, (inner.start + k) * units + column, to),
                    ),
                    Pass::Backward { .. } => {
                        pack_transposed::<S>(parameters, units, block.clone(), inner.clone(), scratch)
                    }
                }
                for rows in cut(0..left.len() / depth, ROWS) {
                    let panels = scratch.chunks_exact(inner.len() * width::<S>());
                    for (place, panel) in cut(block.clone(), width::<S>()).zip(panels) {
                        let (height, breadth) = (rows.len(), place.len());
                        let part = Part {
                            left: &left[inner.start..],
                            panel,
                            output,
                            strides: (depth, columns),
                            rows: rows.clone(),
                            columns: place,
                            finish: (inner.end == depth).then_some(pass),
                        };
                        tile::compute(simd, height, breadth, part);
                    }
                }
            }
        }
    }
}

/// Lays out these rows of the weights as the columns of panels, eight by eight.
#[inline(always)]
fn pack_transposed<S: Simd>(
    weights: Pages,
    units: usize,
    rows: Range<usize>,
    inner: Range<usize>,
    panels: &mut [f32],
) {
    let (width, mut staged) = (width::<S>(), [[0.0; SIDE]; 8]);
    let lanes = width.min(8);
    for group in cut(rows.clone(), lanes) {
        for (row, staged) in group.clone().zip(&mut staged) {
            pages::read(weights, row * units + inner.start, &mut staged[..inner.len()]);
        }
        let column = group.start - rows.start;
        let panel = &mut panels[column / width * inner.len() * width..][..inner.len() * width];
        for (k, to) in (0..SIDE).zip(panel.chunks_exact_mut(width)) {
            let to = &mut to[column % width..][..lanes];
            (0..lanes).for_each(|lane| to[lane] = staged[lane][k]);
        }
    }
}

/// One tile's way through one block.
struct Part<'a> {
    left: &'a [f32],
    panel: &'a [f32],
    output: &'a mut [f32],
    /// Of `left` and of `output`.
    strides: (usize, usize),
    rows: Range<usize>,
    columns: Range<usize>,
    /// Some in the last block.
    finish: Option<Pass<'a>>,
}

impl Tile for Part<'_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { left, panel, output, strides, rows, columns, finish } = self;
        let (zero, depth) = (simd.splat_f32s(0.0), panel.len() / width::<S>());
        // A row too many repeats the last.
        let row = |r: usize| (rows.start + r).min(rows.end - 1);
        let place = |r: usize| row(r) * strides.1 + columns.start..row(r) * strides.1 + columns.end;

        let (mut sums, mut lefts): (Sums<S, R, V>, _) = ([[zero; V]; R], [&left[..depth]; R]);
        each_row::<R>(
            #[inline(always)]
            |r| {
                (sums[r], lefts[r]) = (load(simd, &output[place(r)]), &left[row(r) * strides.0..][..depth]);
            },
        );
        tile::chain(simd, &mut sums, depth, |r, k| lefts[r][k], panel);

        each_row::<R>(
            #[inline(always)]
            |r| {
                let mut sums = sums[r];
                match finish {
                    Some(Pass::Forward { relu: true }) => {
                        for v in 0..V {
                            // Not `max`, which would hide a NaN.
                            sums[v] = simd.select_f32s(simd.less_than_f32s(sums[v], zero), zero, sums[v]);
                        }
                    }
                    Some(Pass::Backward { input }) => {
                        let input: [_; V] = load(simd, &input[place(r)]);
                        for v in 0..V {
                            sums[v] = simd.select_f32s(simd.greater_than_f32s(input[v], zero), sums[v], zero);
                        }
                    }
                    Some(Pass::Forward { relu: false }) | None => {}
                }
                store(simd, &mut output[place(r)], sums);
            },
        );
    }
}
