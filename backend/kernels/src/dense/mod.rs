//! A dense layer's three matrix products: its output, its input's gradient and its parameters' gradient.
//!
//! Parameters are (fan_in + 1, units), where the last row is the bias. `Dense` takes them in blocks, as they cross the
//! network, and `packed/` keeps them for the fused step. `tiles.rs` has the arithmetic of both.

mod gradient;
mod packed;
mod product;
mod tiles;

use gradient::ParameterGradient;
use ndarray::{ArrayView2, ArrayViewMut2};
pub use packed::{GradientOperands, PackedLayer};
use product::Product;
use tiles::Epilogue;

use crate::{
    GradientBlocks, KernelThreads, ParameterBlocks,
    blocks::OwnedBlocks,
    dispatch,
    shape_check::ShapeCheck,
    threads::scratch_len,
    tile::{MAX_TILE_COLUMNS, TILE_ROWS},
};

/// The number of values of the right operand that are packed at one time, which fill half of a small L2
/// cache.
const CACHE_BLOCK_VALUES: usize = 64 * 1024;

/// The rows of the gradient whose columns of the input are gathered at one time. They are whole tiles, and whole cache
/// lines of the input.
const STRIP_BLOCK: usize = 8 * TILE_ROWS;

/// The dimensions of a dense layer, which PyTorch calls `nn.Linear(fan_in, units)`.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    pub fan_in: usize,
    pub units: usize,
}

impl Dense {
    /// Returns the values of scratch memory that each thread needs, for up to this many rows.
    pub fn scratch_len(rows: usize) -> usize {
        scratch_len([
            CACHE_BLOCK_VALUES.max(rows * MAX_TILE_COLUMNS),
            rows * tiles::STRIP_BLOCK_VALUES,
            tiles::STACK_VALUES,
        ])
    }

    /// Returns the shape of its parameters, and of their gradient.
    pub fn parameter_shape(self) -> [usize; 2] {
        [self.fan_in + 1, self.units]
    }

    /// Computes `output`, (rows, units), from `input`, (rows, fan_in).
    ///
    /// Each output is one chain of multiply-adds that starts from its bias.
    pub fn forward(
        self,
        parameters: ParameterBlocks,
        input: ArrayView2<f32>,
        relu: bool,
        output: ArrayViewMut2<f32>,
        threads: &mut KernelThreads,
    ) {
        let check = ShapeCheck("dense forward");
        let rows = input.nrows();
        check.blocks("parameters", parameters, self.parameter_shape());
        let input = check.slice("input", input, &[rows, self.fan_in]);
        let output = check.slice_mut("output", output, &[rows, self.units]);

        let part_rows = self.rows_per_thread(rows, threads);
        let parts = input.chunks(part_rows * self.fan_in).zip(output.chunks_mut(part_rows * self.units));
        threads.run_parts(parts, |(left, output), scratch| {
            let epilogue = if relu { Epilogue::Relu } else { Epilogue::None };
            dispatch(Product { layer: self, parameters, is_forward: true, epilogue, left, output, scratch });
        });
    }

    /// Carries `grad_output`, (rows, units), back through the layer and through the ReLU that produced
    /// `input`. `input` and `grad_input` are (rows, fan_in).
    pub fn backward(
        self,
        parameters: ParameterBlocks,
        grad_output: ArrayView2<f32>,
        input: ArrayView2<f32>,
        grad_input: ArrayViewMut2<f32>,
        threads: &mut KernelThreads,
    ) {
        let check = ShapeCheck("dense backward");
        let rows = input.nrows();
        check.blocks("parameters", parameters, self.parameter_shape());
        let grad_output = check.slice("grad_output", grad_output, &[rows, self.units]);
        let input = check.slice("input", input, &[rows, self.fan_in]);
        let grad_input = check.slice_mut("grad_input", grad_input, &[rows, self.fan_in]);

        let part_rows = self.rows_per_thread(rows, threads);
        let inputs =
            input.chunks(part_rows * self.fan_in).zip(grad_input.chunks_mut(part_rows * self.fan_in));
        let parts = grad_output.chunks(part_rows * self.units).zip(inputs);
        threads.run_parts(parts, |(left, (input, output)), scratch| {
            let input = ArrayView2::from_shape((input.len() / self.fan_in, self.fan_in), input);
            let epilogue = Epilogue::Mask(input.expect("the shapes were checked"));
            dispatch(Product { layer: self, parameters, is_forward: false, epilogue, left, output, scratch });
        });
    }

    /// Overwrites `gradient` with the parameters' gradient, summed over the rows of `input`, (rows, fan_in),
    /// and of `grad_output`, (rows, units).
    ///
    /// The rows are cut into segments, which end at `segment_ends`. Within a segment a sum is one chain of
    /// multiply-adds. The segments are then added along the binary tree that splits each node at the largest
    /// power of two below its length.
    pub fn gradient(
        self,
        input: ArrayView2<f32>,
        grad_output: ArrayView2<f32>,
        segment_ends: &[usize],
        gradient: GradientBlocks,
        threads: &mut KernelThreads,
    ) {
        let check = ShapeCheck("dense gradient");
        let rows = input.nrows();
        let input = check.slice("input", input, &[rows, self.fan_in]);
        let grad_output = check.slice("grad_output", grad_output, &[rows, self.units]);
        check.blocks("gradient", gradient, self.parameter_shape());
        assert!(
            segment_ends.is_sorted() && segment_ends.last() == Some(&rows),
            "dense gradient: segments end at {segment_ends:?}, and there are {rows} rows"
        );

        let part_blocks = threads.items_per_thread(gradient.len(), input.len() * self.units);
        threads.run_parts(gradient.chunks_mut(part_blocks).enumerate(), |(index, blocks), scratch| {
            let gradient = OwnedBlocks { first_block: index * part_blocks, blocks };
            dispatch(ParameterGradient { layer: self, input, grad_output, segment_ends, gradient, scratch });
        });
    }

    fn rows_per_thread(self, rows: usize, threads: &KernelThreads) -> usize {
        threads.items_per_thread(rows, rows * self.fan_in * self.units)
    }
}
