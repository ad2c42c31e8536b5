//! A 3×3 convolution with padding 1, fused with its ReLU and 2×2 max pooling.
//!
//! Images are stored channels-last, and each is one row of a batch. A patch is the 3×3 pixels that one output
//! pixel reads, and a window is the 2×2 output pixels that are pooled into one. There is no im2col buffer: in
//! a padded image, a patch is three contiguous rows of values.
//!
//! Parameters are (9 × channels + 1, units), with the rows in the order (y, x, channel) and then the bias.

mod backward;
mod few_channels;
mod forward;

use backward::{InputGradient, ParameterGradient};
use forward::Forward;
use ndarray::{ArrayView2, ArrayViewMut2};

use crate::{
    BLOCK_VALUES, GradientBlocks, KernelThreads, ParameterBlocks, dispatch, shape_check::ShapeCheck,
    threads::scratch_len, tile::MAX_LANES,
};

/// The dimensions of an image, which is stored as (height, width, channels).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageShape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl ImageShape {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn values(self) -> usize {
        self.pixels() * self.channels
    }

    /// Returns the shape after 2×2 pooling, which leaves out an odd last row or column.
    pub fn pooled(self) -> Self {
        Self { height: self.height / 2, width: self.width / 2, ..self }
    }
}

/// The dimensions of a convolutional layer.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    /// The shape of one input image.
    pub image: ImageShape,
    /// The number of output channels.
    pub units: usize,
}

impl Convolution {
    /// Returns the shape of one output image, after pooling.
    pub fn output(self) -> ImageShape {
        ImageShape { channels: self.units, ..self.image.pooled() }
    }

    /// Returns the values of scratch memory that each thread needs.
    pub fn scratch_len(self) -> usize {
        scratch_len(Forward::scratch_parts(self))
            .max(scratch_len(InputGradient::scratch_parts(self)))
            .max(scratch_len(ParameterGradient::scratch_parts(self)))
    }

    /// Returns the length of the packed gradient that `gradient` writes.
    pub fn packed_len(self) -> usize {
        self.units * self.packed_unit_len()
    }

    /// Returns the shape of its parameters, and of their gradient.
    pub fn parameter_shape(self) -> [usize; 2] {
        [self.fan_in() + 1, self.units]
    }

    /// Computes `output`, (rows, output values), from `input`, (rows, image values).
    ///
    /// `pool_indices` has the output's shape, and records which of its window's four pixels each output is.
    /// In a tie it is the first.
    pub fn forward(
        self,
        parameters: ParameterBlocks,
        input: ArrayView2<f32>,
        output: ArrayViewMut2<f32>,
        pool_indices: ArrayViewMut2<u8>,
        threads: &mut KernelThreads,
    ) {
        let check = ShapeCheck("convolution forward");
        let [input_shape, output_shape] = self.batch_shapes(input.nrows());
        check.blocks("parameters", parameters, self.parameter_shape());
        let input = check.slice("input", input, &input_shape);
        let output = check.slice_mut("output", output, &output_shape);
        let pool_indices = check.slice_mut("pool_indices", pool_indices, &output_shape);

        let [inputs, outputs] = self.values_per_thread(input_shape[0], threads);
        let results = output.chunks_mut(outputs).zip(pool_indices.chunks_mut(outputs));
        threads.run_parts(input.chunks(inputs).zip(results), |(input, (output, pool_indices)), scratch| {
            dispatch(Forward { layer: self, parameters, input, output, pool_indices, scratch });
        });
    }

    /// Carries `grad_output` back through the layer and through the ReLU that produced `input`.
    ///
    /// The shapes are those of `forward`. `grad_output` must be zero wherever the output was.
    pub fn backward(
        self,
        parameters: ParameterBlocks,
        grad_output: ArrayView2<f32>,
        pool_indices: ArrayView2<u8>,
        input: ArrayView2<f32>,
        grad_input: ArrayViewMut2<f32>,
        threads: &mut KernelThreads,
    ) {
        let check = ShapeCheck("convolution backward");
        let [input_shape, output_shape] = self.batch_shapes(input.nrows());
        check.blocks("parameters", parameters, self.parameter_shape());
        let grad_output = check.slice("grad_output", grad_output, &output_shape);
        let pool_indices = check.slice("pool_indices", pool_indices, &output_shape);
        let input = check.slice("input", input, &input_shape);
        let grad_input = check.slice_mut("grad_input", grad_input, &input_shape);

        let [inputs, outputs] = self.values_per_thread(input_shape[0], threads);
        let parts = grad_output.chunks(outputs).zip(pool_indices.chunks(outputs));
        let parts = parts.zip(input.chunks(inputs).zip(grad_input.chunks_mut(inputs)));
        threads.run_parts(parts, |((grad_output, pool_indices), (input, grad_input)), scratch| {
            dispatch(InputGradient {
                layer: self,
                parameters,
                grad_output,
                pool_indices,
                input,
                grad_input,
                scratch,
            });
        });
    }

    /// Overwrites `packed` with the parameters' gradient, adding the images in their order.
    ///
    /// The shapes are those of `forward`. Packed gradients can be added to each other, and `unpack_gradient`
    /// then puts their sum in the parameters' order.
    pub fn gradient(
        self,
        input: ArrayView2<f32>,
        grad_output: ArrayView2<f32>,
        pool_indices: ArrayView2<u8>,
        packed: &mut [f32],
        threads: &mut KernelThreads,
    ) {
        let (input, grad_output, pool_indices) =
            self.check_gradient(input, grad_output, pool_indices, packed);
        let units = threads.items_per_thread(self.units, grad_output.len() * self.packed_unit_len());
        threads.run_parts(
            packed.chunks_mut(units * self.packed_unit_len()).enumerate(),
            |(index, packed), scratch| {
                let first_unit = index * units;
                dispatch(ParameterGradient {
                    layer: self,
                    first_unit,
                    input,
                    grad_output,
                    pool_indices,
                    packed,
                    scratch,
                });
            },
        );
    }

    /// Does what `gradient` does, inside a part of `KernelThreads::run_parts`.
    pub fn gradient_on_one_thread(
        self,
        input: ArrayView2<f32>,
        grad_output: ArrayView2<f32>,
        pool_indices: ArrayView2<u8>,
        packed: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (input, grad_output, pool_indices) =
            self.check_gradient(input, grad_output, pool_indices, packed);
        dispatch(ParameterGradient {
            layer: self,
            first_unit: 0,
            input,
            grad_output,
            pool_indices,
            packed,
            scratch,
        });
    }

    fn check_gradient<'a, 'b, 'c>(
        self,
        input: ArrayView2<'a, f32>,
        grad_output: ArrayView2<'b, f32>,
        pool_indices: ArrayView2<'c, u8>,
        packed: &[f32],
    ) -> (&'a [f32], &'b [f32], &'c [u8]) {
        let check = ShapeCheck("convolution gradient");
        let [input_shape, output_shape] = self.batch_shapes(input.nrows());
        check.shape("packed", &[packed.len()], &[self.packed_len()]);
        (
            check.slice("input", input, &input_shape),
            check.slice("grad_output", grad_output, &output_shape),
            check.slice("pool_indices", pool_indices, &output_shape),
        )
    }

    /// Copies a packed gradient into `gradient`, in the parameters' order.
    pub fn unpack_gradient(self, packed: &[f32], gradient: GradientBlocks) {
        let check = ShapeCheck("convolution unpack_gradient");
        check.shape("packed", &[packed.len()], &[self.packed_len()]);
        check.blocks("gradient", gradient, self.parameter_shape());
        for row in 0..=self.fan_in() {
            let column = packed[self.packed_index(row)..].iter().step_by(self.packed_unit_len());
            (row * self.units..(row + 1) * self.units)
                .zip(column)
                .for_each(|(index, sum)| gradient[index / BLOCK_VALUES][index % BLOCK_VALUES] = *sum);
        }
    }

    /// Returns the shapes of a batch's input and output.
    fn batch_shapes(self, rows: usize) -> [[usize; 2]; 2] {
        [[rows, self.image.values()], [rows, self.output().values()]]
    }

    /// Returns how many values of the input and of the output each thread takes.
    fn values_per_thread(self, rows: usize, threads: &KernelThreads) -> [usize; 2] {
        let inputs = self.image.values();
        let outputs = self.output().values();
        let images = threads.items_per_thread(rows, 4 * rows * outputs * self.fan_in());
        [images * inputs, images * outputs]
    }

    fn fan_in(self) -> usize {
        9 * self.image.channels
    }

    /// Returns the length of one row of a patch, rounded up to whole vectors.
    fn patch_row_len(self) -> usize {
        (3 * self.image.channels).next_multiple_of(MAX_LANES)
    }

    /// Returns the length of one unit in the packed layout, which keeps its three patch rows and then its
    /// bias together.
    fn packed_unit_len(self) -> usize {
        3 * self.patch_row_len() + MAX_LANES
    }

    /// Returns where a row of the parameter matrix lies within a packed unit.
    fn packed_index(self, row: usize) -> usize {
        row / (3 * self.image.channels) * self.patch_row_len() + row % (3 * self.image.channels)
    }

    /// Returns the distance between two rows of the padded image.
    fn padded_row_len(self) -> usize {
        (self.image.width + 2) * self.image.channels
    }

    /// Returns the length of the padded image, with room for the last patch's last vector.
    fn padded_len(self) -> usize {
        (self.image.height + 2) * self.padded_row_len() + MAX_LANES
    }

    /// Returns the parts of the padded image that hold the image's rows.
    #[inline(always)]
    fn interior(self, padded: &mut [f32]) -> impl Iterator<Item = &mut [f32]> {
        let ImageShape { height, width, channels } = self.image;
        padded
            .chunks_exact_mut(self.padded_row_len())
            .skip(1)
            .take(height)
            .map(move |row| &mut row[channels..][..width * channels])
    }

    /// Copies an image into the padded one, whose border must be zero already.
    #[inline(always)]
    fn pad(self, image: &[f32], padded: &mut [f32]) {
        let rows = image.chunks_exact(self.image.width * self.image.channels);
        self.interior(padded).zip(rows).for_each(|(to, row)| to.copy_from_slice(row));
    }

    /// Computes where the patches of each window's four pixels start in the padded image: (windows, 4). Any
    /// spare entries of `scratch` repeat the last window.
    fn patch_starts(self, scratch: &mut [f32]) -> &[[u32; 4]] {
        let ImageShape { width, channels, .. } = self.image.pooled();
        let stride = self.padded_row_len();
        let patch_starts: &mut [[u32; 4]] = bytemuck::cast_slice_mut(scratch);
        for (window, patch_starts) in patch_starts.iter_mut().enumerate() {
            let window = window.min(self.output().pixels() - 1);
            let first = 2 * (window / width * stride + window % width * channels);
            *patch_starts = [0, channels, stride, stride + channels].map(|step| (first + step) as u32);
        }
        patch_starts
    }
}
