//! A layer's parameters for the fused step. They stay in the layout that the tiles read, beside the optimizer's state.
//!
//! The (fan_in + 1, units) matrix is cut into panels of columns. Threads divide the panels and not the batch, so each
//! weight stays in one core's cache from step to step, and no gradient has to pass between cores. `product.rs` has the
//! forward and backward passes, and `update.rs` the gradient and the optimizer.

mod product;
mod update;

use std::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use ndarray::{ArrayView2, ArrayViewMut2, ArrayViewMut4, Axis};
use product::{Backward, Forward};
use pulp::{Simd, WithSimd};
use update::{GradientSource, Update};

use super::{Dense, STRIP_BLOCK, tiles::Epilogue};
use crate::{
    BLOCK_VALUES, GradientBlocks, KernelThreads, OptimizerStep, ParameterBlocks, Values, blocks, dispatch,
    shape_check::ShapeCheck,
    tile::{self, MAX_TILE_COLUMNS, Panel, TILE_ROWS, split_range},
};

/// The forward pass has about this many parts for each thread, so that a slow thread's can go to others.
const PARTS_PER_THREAD: usize = 4;
/// The update of one parameter takes about as long as this many multiply-adds.
const UPDATE_COST: usize = 32;

/// The parameters of a layer, and the optimizer's state for them.
pub struct PackedLayer {
    layer: Dense,
    /// The columns of each panel. Those past the last unit hold zeros.
    width: usize,
    /// The number of matrices: the weights, and then each of the optimizer's vectors.
    matrices: usize,
    /// (matrices, panels, fan_in + 1, width).
    values: Values,
}

/// What `PackedLayer::learn` computes the gradient from. `Dense::gradient` explains the fields.
pub struct GradientOperands<'a> {
    pub input: ArrayView2<'a, f32>,
    pub grad_output: ArrayView2<'a, f32>,
    pub segment_ends: &'a [usize],
}

/// Finds the width of a layer's panels. A narrow layer's are no wider than it needs.
struct PanelWidth {
    units: usize,
}

impl WithSimd for PanelWidth {
    type Output = usize;

    fn with_simd<S: Simd>(self, _: S) -> usize {
        self.units.next_multiple_of(S::F32_LANES).min(tile::width::<S>())
    }
}

impl PackedLayer {
    /// Allocates zeros for the weights, and for `state_vectors` values of the optimizer beside each.
    pub fn new(layer: Dense, state_vectors: usize) -> Self {
        let width = dispatch(PanelWidth { units: layer.units });
        let matrices = 1 + state_vectors;
        let values = Values::zeros(matrices * Self::matrix_len(layer));
        Self { layer, width, matrices, values }
    }

    /// Returns the values in one matrix of a layer, with its padding.
    pub fn matrix_len(layer: Dense) -> usize {
        layer.units.next_multiple_of(dispatch(PanelWidth { units: layer.units })) * (layer.fan_in + 1)
    }

    /// Returns the length of the buffer that `learn` needs, for up to this many rows.
    pub fn panels_len(layer: Dense, rows: usize) -> usize {
        layer.units.next_multiple_of(MAX_TILE_COLUMNS) * rows
    }

    /// Copies the weights and the optimizer's state of a layer that has the same dimensions.
    pub fn copy_from(&mut self, other: &Self) {
        self.values.copy_from_slice(&other.values);
    }

    /// Overwrites the weights, which are matrix 0, or one of the optimizer's vectors, which follow them.
    pub fn write(&mut self, matrix: usize, from: ParameterBlocks) {
        ShapeCheck("packed write").blocks("from", from, self.layer.parameter_shape());
        for (flat, packed) in self.pieces(matrix) {
            blocks::read(from, flat, &mut self.values[packed]);
        }
    }

    /// Copies out what `write` has written, or what training has made of it.
    pub fn read(&self, matrix: usize, to: GradientBlocks) {
        ShapeCheck("packed read").blocks("to", to, self.layer.parameter_shape());
        for (flat, packed) in self.pieces(matrix) {
            let values = &self.values[packed];
            let (here, later) = values.split_at(values.len().min(BLOCK_VALUES - flat % BLOCK_VALUES));
            to[flat / BLOCK_VALUES][flat % BLOCK_VALUES..][..here.len()].copy_from_slice(here);
            if !later.is_empty() {
                to[flat / BLOCK_VALUES + 1][..later.len()].copy_from_slice(later);
            }
        }
    }

    /// Does what `Dense::forward` does.
    pub fn forward(
        &self,
        input: ArrayView2<f32>,
        relu: bool,
        mut output: ArrayViewMut2<f32>,
        threads: &mut KernelThreads,
    ) {
        let Dense { fan_in, units } = self.layer;
        let check = ShapeCheck("packed forward");
        let rows = input.nrows();
        let input = check.slice("input", input, &[rows, fan_in]);
        check.shape("output", output.shape(), &[rows, units]);

        let work = rows * fan_in * self.panels() * self.width;
        let part_rows =
            rows_per_part(rows, (PARTS_PER_THREAD * threads.count_for(work)).div_ceil(self.panels()));
        let parts =
            output.axis_chunks_iter_mut(Axis(1), self.width).enumerate().flat_map(|(panel, columns)| {
                input
                    .chunks(part_rows * fan_in)
                    .zip(split_axis(columns, Axis(0), part_rows))
                    .map(move |part| (panel, part))
            });
        threads.run_parts_of_size(work, parts, |(panel, (input, output)), _| {
            let epilogue = if relu { Epilogue::Relu } else { Epilogue::None };
            dispatch(Forward { weights: self.panel(panel), input, epilogue, output });
        });
    }

    /// Does what `Dense::backward` does.
    pub fn backward(
        &self,
        grad_output: ArrayView2<f32>,
        input: ArrayView2<f32>,
        mut grad_input: ArrayViewMut2<f32>,
        threads: &mut KernelThreads,
    ) {
        let Dense { fan_in, units } = self.layer;
        let check = ShapeCheck("packed backward");
        let rows = input.nrows();
        let grad_output = check.slice("grad_output", grad_output, &[rows, units]);
        check.shape("input", input.shape(), &[rows, fan_in]);
        check.shape("grad_input", grad_input.shape(), &[rows, fan_in]);

        // Each part transposes its weights, so the rows are divided only if the panels are too few.
        let width = dispatch(PanelWidth { units: fan_in });
        let work = rows * fan_in * units;
        let part_rows = rows_per_part(rows, threads.count_for(work).div_ceil(fan_in.div_ceil(width)));
        let panels =
            input.axis_chunks_iter(Axis(1), width).zip(grad_input.axis_chunks_iter_mut(Axis(1), width));
        let parts = panels.enumerate().flat_map(|(panel, (input, grad_input))| {
            let row_parts = split_axis(grad_input, Axis(0), part_rows).enumerate();
            row_parts.map(move |(index, grad_input)| (panel * width, index * part_rows, input, grad_input))
        });
        threads.run_parts_of_size(work, parts, |(first_input, first_row, input, grad_input), scratch| {
            let grad_output = &grad_output[first_row * units..];
            let input = input.split_at(Axis(0), first_row).1;
            dispatch(Backward { layer: self, first_input, grad_output, input, grad_input, scratch });
        });
    }

    /// Computes the gradient as `Dense::gradient` does, and gives each tile of it, times `scale`, straight to the
    /// optimizer. `panels` is a buffer of `panels_len`. Returns false if a new weight or state is not finite.
    #[must_use]
    pub fn learn(
        &mut self,
        GradientOperands { input, grad_output, segment_ends }: GradientOperands,
        panels: &mut [f32],
        step: OptimizerStep,
        scale: f32,
        threads: &mut KernelThreads,
    ) -> bool {
        let Dense { fan_in, units } = self.layer;
        let check = ShapeCheck("packed learn");
        let rows = input.nrows();
        let input = check.slice("input", input, &[rows, fan_in]);
        let grad_output = check.slice("grad_output", grad_output, &[rows, units]);
        assert!(
            rows > 0 && segment_ends.is_sorted() && segment_ends.last() == Some(&rows),
            "packed learn: segments end at {segment_ends:?}, and there are {rows} rows"
        );

        let width = self.width;
        let panels = &mut panels[..self.panels() * rows * width];
        let parts = panels.chunks_mut(rows * width).zip(split_range(0..units, width));
        threads.run_parts_of_size(UPDATE_COST * rows * units, parts, |(panel, columns), _| {
            for (to, row) in panel.chunks_exact_mut(width).zip(grad_output.chunks_exact(units)) {
                let (values, padding) = to.split_at_mut(columns.len());
                values.copy_from_slice(&row[columns.clone()]);
                padding.fill(0.0);
            }
        });
        self.update(GradientSource::Product { input, panels, segment_ends }, rows, step, scale, threads)
    }

    /// Gives the optimizer a gradient, (fan_in + 1, units), times `scale`. Returns false if a new weight or state is
    /// not finite.
    #[must_use]
    pub fn apply(
        &mut self,
        gradient: &[f32],
        step: OptimizerStep,
        scale: f32,
        threads: &mut KernelThreads,
    ) -> bool {
        let [rows, units] = self.layer.parameter_shape();
        ShapeCheck("packed apply").shape("gradient", &[gradient.len()], &[rows * units]);
        self.update(GradientSource::Stored(gradient), 0, step, scale, threads)
    }

    /// Each thread prefers the panels that it has in the forward pass, and a part is `STRIP_BLOCK` rows of those.
    fn update(
        &mut self,
        source: GradientSource,
        batch_rows: usize,
        step: OptimizerStep,
        scale: f32,
        threads: &mut KernelThreads,
    ) -> bool {
        assert_eq!(1 + step.state_vectors(), self.matrices, "the state is another optimizer's");
        let layer = self.layer;
        let shape = (self.matrices, self.panels(), layer.fan_in + 1, self.width);
        let work = (batch_rows + UPDATE_COST) * self.values.len() / self.matrices;
        let group_panels = threads.items_per_thread(self.panels(), work);
        let values = ArrayViewMut4::from_shape(shape, &mut self.values).expect("the buffer has that shape");
        let parts = split_axis(values, Axis(1), group_panels).enumerate().flat_map(|(group, values)| {
            let blocks = split_axis(values, Axis(2), STRIP_BLOCK).enumerate();
            blocks.map(move |(block, values)| (group * group_panels, block * STRIP_BLOCK, values))
        });
        let is_finite = AtomicBool::new(true);
        threads.run_parts_of_size(work, parts, |(first_panel, first_row, values), scratch| {
            if !dispatch(Update { layer, source, step, scale, first_panel, first_row, values, scratch }) {
                is_finite.store(false, Relaxed);
            }
        });
        is_finite.into_inner()
    }

    fn panels(&self) -> usize {
        self.layer.units.div_ceil(self.width)
    }

    /// Returns a panel of the weights, whose last row is the bias.
    #[inline(always)]
    fn panel(&self, index: usize) -> Panel<'_> {
        let len = (self.layer.fan_in + 1) * self.width;
        Panel { values: &self.values[index * len..][..len], width: self.width }
    }

    /// For each row of each panel of a matrix, yields where it starts in row-major order and where it lies in `values`.
    fn pieces(&self, matrix: usize) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let [rows, units] = self.layer.parameter_shape();
        let width = self.width;
        let first = matrix * self.panels() * rows * width;
        (0..rows).flat_map(move |row| {
            split_range(0..units, width).map(move |columns| {
                let start = first + columns.start * rows + row * width;
                (row * units + columns.start, start..start + columns.len())
            })
        })
    }
}

/// Returns the rows of each of about `parts` parts, in whole tiles.
fn rows_per_part(rows: usize, parts: usize) -> usize {
    rows.div_ceil(parts).max(1).next_multiple_of(TILE_ROWS)
}

/// Splits a view into parts of `size` along an axis. Unlike `axis_chunks_iter_mut`, it consumes the view.
fn split_axis<D: ndarray::Dimension>(
    view: ndarray::ArrayViewMut<'_, f32, D>,
    axis: Axis,
    size: usize,
) -> impl Iterator<Item = ndarray::ArrayViewMut<'_, f32, D>> {
    let mut rest = Some(view);
    std::iter::from_fn(move || {
        let view = rest.take().filter(|view| view.len_of(axis) > 0)?;
        let length = size.min(view.len_of(axis));
        let (part, later) = view.split_at(axis, length);
        rest = Some(later);
        Some(part)
    })
}
