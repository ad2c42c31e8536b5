//! One part of the forward or the backward pass with packed parameters: some rows of one panel of the result.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Simd, WithSimd};

use super::PackedLayer;
use crate::{
    dense::{
        CACHE_BLOCK_VALUES,
        tiles::{Epilogue, PanelProduct, Start},
    },
    tile::{MAX_TILE_COLUMNS, Panel, TILE_ROWS, split_range},
    transpose::{TRANSPOSE_ROWS, transpose},
};

/// The rows of a panel that are multiplied at one time.
const CACHE_BLOCK_DEPTH: usize = CACHE_BLOCK_VALUES / MAX_TILE_COLUMNS;

pub struct Forward<'a> {
    /// A panel of the weights, whose last row is the bias.
    pub weights: Panel<'a>,
    /// (rows, fan_in).
    pub input: &'a [f32],
    pub epilogue: Epilogue<'a>,
    /// (rows, the panel's units).
    pub output: ArrayViewMut2<'a, f32>,
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { weights, input, epilogue, mut output } = self;
        let fan_in = weights.depth() - 1;
        let (rows, columns) = output.dim();
        for inner in split_range(0..fan_in, CACHE_BLOCK_DEPTH) {
            let mut product = PanelProduct {
                left: &input[inner.start..],
                left_stride: fan_in,
                panel: weights.rows(inner.clone()),
                output: &mut output,
                columns: 0..columns,
                start: if inner.start == 0 {
                    Start::Row(weights.rows_from(fan_in).values)
                } else {
                    Start::Output
                },
                epilogue: if inner.end == fan_in { epilogue.reborrow() } else { Epilogue::None },
            };
            split_range(0..rows, TILE_ROWS).for_each(|rows| product.compute(simd, rows));
        }
    }
}

pub struct Backward<'a> {
    pub layer: &'a PackedLayer,
    /// The index of the first of the layer's inputs that this part has.
    pub first_input: usize,
    /// (rows and perhaps more, units).
    pub grad_output: &'a [f32],
    /// (rows and perhaps more, this part's inputs).
    pub input: ArrayView2<'a, f32>,
    /// (rows, this part's inputs).
    pub grad_input: ArrayViewMut2<'a, f32>,
    pub scratch: &'a mut [f32],
}

impl WithSimd for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, first_input, grad_output, input, mut grad_input, scratch } = self;
        let units = layer.layer.units;
        let (rows, columns) = grad_input.dim();
        let width = columns.next_multiple_of(S::F32_LANES);
        for inner in split_range(0..units, CACHE_BLOCK_DEPTH / layer.width * layer.width) {
            let values = &mut scratch[..inner.len() * width];
            pack_transposed(layer, first_input..first_input + columns, inner.clone(), values, width);
            let mut product = PanelProduct {
                left: &grad_output[inner.start..],
                left_stride: units,
                panel: Panel { values, width },
                output: &mut grad_input,
                columns: 0..columns,
                start: if inner.start == 0 { Start::Row(&[0.0; MAX_TILE_COLUMNS]) } else { Start::Output },
                epilogue: if inner.end == units { Epilogue::Mask(input.view()) } else { Epilogue::None },
            };
            split_range(0..rows, TILE_ROWS).for_each(|rows| product.compute(simd, rows));
        }
    }
}

/// Packs the weights between these inputs and these units, which start with a panel, into (units, width).
#[inline(always)]
fn pack_transposed(
    layer: &PackedLayer,
    inputs: Range<usize>,
    units: Range<usize>,
    to: &mut [f32],
    width: usize,
) {
    for panel_units in split_range(units.clone(), layer.width) {
        let panel = layer.panel(panel_units.start / layer.width);
        for group in split_range(inputs.clone(), TRANSPOSE_ROWS) {
            let to = &mut to[(panel_units.start - units.start) * width + group.start - inputs.start..];
            transpose(
                group.len(),
                panel_units.len(),
                |row| panel.rows_from(group.start + row).values,
                to,
                width,
            );
        }
    }
}
