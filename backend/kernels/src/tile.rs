//! The micro-kernel: one tile of a matrix product, held in registers, for any vector width.

// Indices name registers here, and iterators over three arrays would hide that.
#![allow(clippy::needless_range_loop)]

use ndarray::ArrayView2;
use pulp::Simd;

use crate::Finish;

/// A full tile is ROWS by VECTORS accumulators. With its operands, that fills AVX2's 16 registers.
pub const ROWS: usize = 6;
pub const VECTORS: usize = 2;

pub struct Tile<'a> {
    /// (up to ROWS, depth)
    pub a: ArrayView2<'a, f32>,
    /// (depth, VECTORS × lanes), aligned for vectors
    pub panel: &'a [f32],
    pub segment_ends: &'a [usize],
    pub finish: Finish<'a>,
    /// Where the tile starts in the output, and the output's width.
    pub row: usize,
    pub column: usize,
    pub columns: usize,
}

#[inline(always)]
pub fn compute<S: Simd>(simd: S, tile: &Tile, c: &mut [f32], partial_sums: &mut [f32]) {
    macro_rules! shapes {
        ($($rows:literal)*) => {
            match (tile.a.nrows(), tile.columns - tile.column > S::F32_LANES) {
                $(($rows, true) => store(simd, tile, sum::<S, $rows, VECTORS>(simd, tile, partial_sums), c),
                  ($rows, false) => store(simd, tile, sum::<S, $rows, 1>(simd, tile, partial_sums), c),)*
                (rows, _) => unreachable!("a tile of {rows} rows"),
            }
        };
    }
    shapes!(1 2 3 4 5 6);
}

/// Adds the segments' sums like a binary counter, which follows the tree and keeps one sum a level.
#[inline(always)]
fn sum<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &Tile,
    partial_sums: &mut [f32],
) -> [[S::f32s; V]; R] {
    let stack = S::as_mut_simd_f32s(partial_sums).0.as_chunks_mut::<V>().0.as_chunks_mut::<R>().0;
    let (mut held, mut start, mut index) = (0, 0, 0);
    loop {
        let end = tile.segment_ends[index];
        let mut sums = chain::<S, R, V>(simd, tile, start, end);
        let last = index + 1 == tile.segment_ends.len();
        for _ in 0..if last { held } else { index.trailing_ones() as usize } {
            held -= 1;
            let left = &stack[held];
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

#[inline(always)]
fn chain<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &Tile,
    start: usize,
    end: usize,
) -> [[S::f32s; V]; R] {
    assert!(tile.a.nrows() == R && end <= tile.a.ncols());
    let panel = &S::as_simd_f32s(tile.panel).0.as_chunks::<VECTORS>().0[start..end];
    let mut sums = [[simd.splat_f32s(0.0); V]; R];
    for (k, b) in (start..end).zip(panel) {
        for r in 0..R {
            // SAFETY: both indices were checked above.
            let a = simd.splat_f32s(unsafe { *tile.a.uget((r, k)) });
            for v in 0..V {
                sums[r][v] = simd.mul_add_e_f32s(a, b[v], sums[r][v]);
            }
        }
    }
    sums
}

#[inline(always)]
fn store<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &Tile,
    sums: [[S::f32s; V]; R],
    c: &mut [f32],
) {
    let whole = V * S::F32_LANES;
    // The same body twice, so that the common case has no masked loads or stores.
    if tile.columns - tile.column >= whole {
        store_columns(simd, tile, sums, c, whole);
    } else {
        store_columns(simd, tile, sums, c, tile.columns - tile.column);
    }
}

#[inline(always)]
fn store_columns<S: Simd, const R: usize, const V: usize>(
    simd: S,
    tile: &Tile,
    mut sums: [[S::f32s; V]; R],
    c: &mut [f32],
    width: usize,
) {
    let zero = simd.splat_f32s(0.0);
    let lanes = |v: usize| v * S::F32_LANES..width.min((v + 1) * S::F32_LANES);
    let place = |r: usize| (tile.row + r) * tile.columns + tile.column;

    if let Finish::Bias(bias) | Finish::BiasRelu(bias) = tile.finish {
        for v in 0..V {
            let bias = load(simd, &bias[tile.column..][lanes(v)]);
            for r in 0..R {
                sums[r][v] = simd.add_f32s(sums[r][v], bias);
            }
        }
    }
    if let Finish::BiasRelu(_) = tile.finish {
        for r in 0..R {
            for v in 0..V {
                // Not `max`, which would hide a NaN.
                sums[r][v] = simd.select_f32s(simd.less_than_f32s(sums[r][v], zero), zero, sums[r][v]);
            }
        }
    }
    if let Finish::ReluMask(activations) = tile.finish {
        for r in 0..R {
            for v in 0..V {
                let active = simd.greater_than_f32s(load(simd, &activations[place(r)..][lanes(v)]), zero);
                sums[r][v] = simd.select_f32s(active, sums[r][v], zero);
            }
        }
    }
    for r in 0..R {
        let row = &mut c[place(r)..][..width];
        for v in 0..V {
            match &mut row[lanes(v)] {
                to if to.len() == S::F32_LANES => to.copy_from_slice(bytemuck::cast_slice(&[sums[r][v]])),
                to => simd.partial_store_f32s(to, sums[r][v]),
            }
        }
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    if values.len() == S::F32_LANES {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(values))
    } else {
        simd.partial_load_f32s(values)
    }
}
