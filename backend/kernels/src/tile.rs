//! The micro-kernel: one tile of a matrix product, held in registers, for any vector width.

use std::ops::Range;

use pulp::Simd;

/// The rows of a full tile. With its operands, a tile fills 16 registers at two vectors a row, and 32 at
/// four.
pub const TILE_ROWS: usize = 6;
/// The most lanes that a vector has on any CPU.
pub const MAX_LANES: usize = 16;
/// The most columns that a tile has on any CPU.
pub const MAX_TILE_COLUMNS: usize = 4 * MAX_LANES;

/// A tile's running sums: `R` rows of `V` vectors.
pub type Accumulators<S, const R: usize, const V: usize> = [[<S as Simd>::f32s; V]; R];

/// The vectors in one row of a full tile.
pub const fn tile_vectors<S: Simd>() -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

/// The columns of a full tile, and also of a panel. A panel is the part of the right operand that one tile
/// reads, packed row after row.
pub const fn width<S: Simd>() -> usize {
    tile_vectors::<S>() * S::F32_LANES
}

/// Some rows of a panel, which lie `width` values apart. The width is a whole number of vectors.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub values: &'a [f32],
    pub width: usize,
}

impl Panel<'_> {
    #[inline(always)]
    pub fn depth(self) -> usize {
        self.values.len() / self.width
    }

    #[inline(always)]
    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { values: &self.values[rows.start * self.width..rows.end * self.width], ..self }
    }

    #[inline(always)]
    pub fn rows_from(self, first: usize) -> Self {
        Self { values: &self.values[first * self.width..], ..self }
    }
}

/// Splits `range` into parts of `size`, of which the last may be shorter.
#[inline(always)]
pub fn split_range(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Calls `body` for each row of a tile. It is always unrolled, since a loop would move the sums to memory.
#[inline(always)]
pub fn each_row<const R: usize>(mut body: impl FnMut(usize)) {
    macro_rules! rows {
        ($($r:literal)*) => { $(if $r < R { body($r) })* };
    }
    rows!(0 1 2 3 4 5);
}

/// The computation of one tile, which has `R` rows of `V` vectors.
pub trait Tile {
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S);
}

/// Computes a tile in the smallest shape that covers it, so it may have one row too many.
#[inline(always)]
pub fn compute<S: Simd>(simd: S, rows: usize, columns: usize, tile: impl Tile) {
    macro_rules! shapes {
        ($($rows:literal)*) => {
            match (rows.next_multiple_of(2), columns.div_ceil(S::F32_LANES)) {
                $(($rows, 1) => compute_shape::<S, $rows, 1>(simd, tile),
                  ($rows, 2) => compute_shape::<S, $rows, 2>(simd, tile),
                  ($rows, 3) if const { tile_vectors::<S>() == 4 } => compute_shape::<S, $rows, 3>(simd, tile),
                  ($rows, 4) if const { tile_vectors::<S>() == 4 } => compute_shape::<S, $rows, 4>(simd, tile),)*
                _ => unreachable!("a tile of {rows} by {columns}"),
            }
        };
    }
    shapes!(2 4 6);
}

/// Keeps each tile shape in a function of its own, since the compiler otherwise spills sums from the
/// registers.
#[inline(never)]
fn compute_shape<S: Simd, const R: usize, const V: usize>(simd: S, tile: impl Tile) {
    simd.vectorize(
        #[inline(always)]
        move || tile.compute::<S, R, V>(simd),
    );
}

/// Continues each sum's chain of multiply-adds through `depth` rows of `panel`. `left(r, k)` returns the left
/// operand's value in row `r` and column `k`.
#[inline(always)]
pub fn multiply_accumulate<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut Accumulators<S, R, V>,
    depth: usize,
    left: impl Fn(usize, usize) -> f32,
    panel: Panel,
) {
    let stride = panel.width / S::F32_LANES;
    let panel: &[S::f32s] = bytemuck::cast_slice(&panel.values[..depth * stride * S::F32_LANES]);
    assert!(V <= stride, "the tile is wider than its panel");
    for k in 0..depth {
        // SAFETY: The panel has `depth` rows of `stride` vectors, and `V` is at most that. A checked index would cost a
        // division for each call, or a branch for each row.
        let right = unsafe { panel.get_unchecked(k * stride..k * stride + V) };
        for r in 0..R {
            let left = simd.splat_f32s(left(r, k));
            for v in 0..V {
                sums[r][v] = simd.mul_add_e_f32s(left, right[v], sums[r][v]);
            }
        }
    }
}

/// Packs these columns of a matrix into panels. `read(k, column, to)` copies a part of the matrix's row `k`.
/// Lanes past the last column keep what they held, and are never stored.
#[inline(always)]
pub fn pack<S: Simd>(
    depth: usize,
    columns: Range<usize>,
    panels: &mut [f32],
    read: impl Fn(usize, usize, &mut [f32]),
) {
    let width = width::<S>();
    let whole = columns.len() / width;
    let rest = columns.len() % width;
    for k in 0..depth {
        for panel in 0..whole {
            read(k, columns.start + panel * width, &mut panels[(panel * depth + k) * width..][..width]);
        }
        if rest > 0 {
            read(k, columns.end - rest, &mut panels[(whole * depth + k) * width..][..rest]);
        }
    }
}

/// Loads `V` vectors, of which the last may be partial.
#[inline(always)]
pub fn load<S: Simd, const V: usize>(simd: S, values: &[f32]) -> [S::f32s; V] {
    let mut row = [simd.splat_f32s(0.0); V];
    let (whole, last) = values.split_at((V - 1) * S::F32_LANES);
    for v in 0..V - 1 {
        row[v] = load_vector::<S>(&whole[v * S::F32_LANES..]);
    }
    row[V - 1] =
        if last.len() == S::F32_LANES { load_vector::<S>(last) } else { simd.partial_load_f32s(last) };
    row
}

/// Stores `V` vectors, of which the last may be partial.
#[inline(always)]
pub fn store<S: Simd, const V: usize>(simd: S, to: &mut [f32], row: [S::f32s; V]) {
    let (whole, last) = to.split_at_mut((V - 1) * S::F32_LANES);
    for v in 0..V - 1 {
        store_vector::<S>(&mut whole[v * S::F32_LANES..], row[v]);
    }
    if last.len() == S::F32_LANES {
        store_vector::<S>(last, row[V - 1])
    } else {
        simd.partial_store_f32s(last, row[V - 1])
    }
}

/// Loads the first vector of `values`, which need not be aligned.
#[inline(always)]
pub fn load_vector<S: Simd>(values: &[f32]) -> S::f32s {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..S::F32_LANES]))
}

/// Stores a vector at the start of `to`, which need not be aligned.
#[inline(always)]
pub fn store_vector<S: Simd>(to: &mut [f32], vector: S::f32s) {
    to[..S::F32_LANES].copy_from_slice(bytemuck::cast_slice(&[vector]));
}
