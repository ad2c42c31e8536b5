//! Turns rows of a matrix into columns of a panel.

/// The number of rows that are transposed together.
pub const TRANSPOSE_ROWS: usize = 8;

/// Writes `row(i)[k]` to `panel[k * stride + i]`, for each `i` below `rows` and `k` below `depth`.
#[inline(always)]
pub fn transpose<'a>(
    rows: usize,
    depth: usize,
    row: impl Fn(usize) -> &'a [f32],
    panel: &mut [f32],
    stride: usize,
) {
    let done = if rows == TRANSPOSE_ROWS { transpose_squares(depth, &row, panel, stride) } else { 0 };
    for i in 0..rows {
        for (k, value) in (done..depth).zip(&row(i)[done..]) {
            panel[k * stride + i] = *value;
        }
    }
}

/// Transposes as many whole squares of 8 by 8 as there are, and returns how deep they reach.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose_squares<'a>(
    depth: usize,
    row: impl Fn(usize) -> &'a [f32],
    panel: &mut [f32],
    stride: usize,
) -> usize {
    use std::arch::x86_64::__m256;

    let Some(avx) = pulp::x86::V3::try_new().map(|simd| simd.avx) else { return 0 };
    let squares = depth / 8;
    let mut rows: [&[[f32; 8]]; 8] = [&[]; 8];
    for i in 0..8 {
        rows[i] = &row(i).as_chunks().0[..squares];
    }
    for square in 0..squares {
        let mut values = [avx._mm256_setzero_ps(); 8];
        let mut pairs = values;
        for i in 0..8 {
            values[i] = bytemuck::cast::<_, __m256>(rows[i][square]);
        }
        for i in [0, 2, 4, 6] {
            pairs[i] = avx._mm256_unpacklo_ps(values[i], values[i + 1]);
            pairs[i + 1] = avx._mm256_unpackhi_ps(values[i], values[i + 1]);
        }
        for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
            values[to] = avx._mm256_shuffle_ps::<0x44>(pairs[from], pairs[from + 2]);
            values[to + 1] = avx._mm256_shuffle_ps::<0xEE>(pairs[from], pairs[from + 2]);
        }
        for i in 0..4 {
            let low = avx._mm256_permute2f128_ps::<0x20>(values[i], values[i + 4]);
            let high = avx._mm256_permute2f128_ps::<0x31>(values[i], values[i + 4]);
            for (k, column) in [(i, low), (i + 4, high)] {
                panel[(8 * square + k) * stride..][..8]
                    .copy_from_slice(&bytemuck::cast::<_, [f32; 8]>(column));
            }
        }
    }
    8 * squares
}

#[cfg(not(target_arch = "x86_64"))]
fn transpose_squares<'a>(_: usize, _: impl Fn(usize) -> &'a [f32], _: &mut [f32], _: usize) -> usize {
    0
}
