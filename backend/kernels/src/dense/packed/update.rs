//! One part of the update of packed parameters. Each tile of the gradient goes to the optimizer from the L1 cache, so
//! the whole gradient is never written.

use ndarray::{ArrayViewMut4, Axis};
use pulp::{Simd, WithSimd};

use crate::{
    Dense, OptimizerStep,
    dense::tiles::{STACK_VALUES, STRIP_BLOCK_VALUES, TreeSum, gather_strips},
    memory::{LINE_VALUES, prefetch},
    threads::split_scratch,
    tile::{self, Panel, TILE_ROWS, Tile, each_row, split_range, store_vector},
};

#[derive(Clone, Copy)]
pub enum GradientSource<'a> {
    Product {
        /// The layer's input: (rows, fan_in).
        input: &'a [f32],
        /// The gradient at the layer's output: (panels, rows, width).
        panels: &'a [f32],
        segment_ends: &'a [usize],
    },
    /// The whole gradient: (fan_in + 1, units).
    Stored(&'a [f32]),
}

/// Updates up to `STRIP_BLOCK` rows of some panels. Its output is whether they are still finite.
pub struct Update<'a> {
    pub layer: Dense,
    pub source: GradientSource<'a>,
    pub step: OptimizerStep,
    pub scale: f32,
    pub first_panel: usize,
    pub first_row: usize,
    /// (matrices, panels, rows, width).
    pub values: ArrayViewMut4<'a, f32>,
    pub scratch: &'a mut [f32],
}

impl WithSimd for Update<'_> {
    type Output = bool;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> bool {
        let Self {
            layer: Dense { fan_in, units },
            source,
            step,
            scale,
            first_panel,
            first_row,
            mut values,
            scratch,
        } = self;
        let (_, _, rows, width) = values.dim();
        let batch_rows =
            if let GradientSource::Product { input, .. } = source { input.len() / fan_in } else { 0 };
        let [gradient, strips, stack] =
            split_scratch(scratch, [TILE_ROWS * width, batch_rows * STRIP_BLOCK_VALUES, STACK_VALUES]);
        let strips = &mut strips.as_chunks_mut().0[..rows.div_ceil(TILE_ROWS) * batch_rows];
        if let GradientSource::Product { input, .. } = source {
            gather_strips(input, fan_in, first_row, strips);
        }

        let mut is_finite = true;
        for (panel, mut matrices) in (first_panel..).zip(values.axis_iter_mut(Axis(1))) {
            let columns = panel * width..units.min((panel + 1) * width);
            if columns.len() < width {
                gradient.fill(0.0);
            }
            let mut matrices = matrices
                .outer_iter_mut()
                .map(|matrix| matrix.into_slice().expect("a panel's rows are contiguous"));
            let [mut weights, mut first_state, mut second_state] =
                [(); 3].map(|()| matrices.next().unwrap_or_default());
            for (strip, tile_rows) in split_range(first_row..first_row + rows, TILE_ROWS).enumerate() {
                let len = tile_rows.len() * width;
                let [weights, first_state, second_state] =
                    [&mut weights, &mut first_state, &mut second_state]
                        .map(|rest| rest.split_off_mut(..len).unwrap_or_default());
                match source {
                    GradientSource::Product { panels, segment_ends, .. } => {
                        let panel = Panel { values: &panels[panel * batch_rows * width..], width };
                        let sum = TreeSum {
                            strip: &strips[strip * batch_rows..][..batch_rows],
                            panel,
                            segment_ends,
                            stack,
                        };
                        let last_state = if second_state.is_empty() { &first_state } else { &second_state };
                        let upcoming = [weights.as_ptr(), first_state.as_ptr(), last_state.as_ptr()];
                        tile::compute(
                            simd,
                            tile_rows.len(),
                            columns.len(),
                            GradientTile { sum, upcoming, gradient },
                        );
                    }
                    GradientSource::Stored(stored) => {
                        for (row, to) in tile_rows.zip(gradient.chunks_exact_mut(width)) {
                            to[..columns.len()].copy_from_slice(&stored[row * units..][columns.clone()]);
                        }
                    }
                }
                is_finite &=
                    step.update_in_place(&gradient[..len], scale, weights, [first_state, second_state]);
            }
        }
        is_finite
    }
}

/// Computes one tile of the gradient, while the values that it will update come into the cache.
struct GradientTile<'a> {
    sum: TreeSum<'a>,
    /// Where the tile's weights and state start.
    upcoming: [*const f32; 3],
    /// (`TILE_ROWS`, the panel's width).
    gradient: &'a mut [f32],
}

impl Tile for GradientTile<'_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { sum, upcoming, gradient } = self;
        let width = sum.panel.width;
        // With one row of the tile for each segment, the requests do not fill the queue of cache misses.
        let prefetch_row = |row: usize| {
            for matrix in upcoming {
                for line in 0..(V * S::F32_LANES).div_ceil(LINE_VALUES) {
                    prefetch(matrix.wrapping_add(row * width + line * LINE_VALUES));
                }
            }
        };
        let sums = sum.compute::<S, R, V>(simd, prefetch_row);
        each_row::<R>(
            #[inline(always)]
            |r| {
                let row = &mut gradient[r * width..][..V * S::F32_LANES];
                for v in 0..V {
                    store_vector::<S>(&mut row[v * S::F32_LANES..], sums[r][v]);
                }
            },
        );
    }
}
