//! Converts between the flat buffer and a safetensors file whose tensors are named and laid out as in
//! PyTorch's `nn.Sequential`.

use std::{
    io::{self, Write},
    ops::Range,
};

use ndarray::{ArrayViewD, ArrayViewMutD};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use crate::{
    Network,
    safetensors_file::{TensorEntry, WeightsFileError, open_safetensors, write_safetensors_file},
};

/// A tensor of the file, and how the flat buffer holds it.
struct TensorMapping {
    name: String,
    /// Its shape in the file.
    shape: Vec<usize>,
    /// Where it lies in the flat buffer.
    range: Range<usize>,
    /// Its shape in the flat buffer.
    flat_shape: Vec<usize>,
    /// The permutation of those axes that gives the file's order.
    axis_order: &'static [usize],
}

impl TensorMapping {
    fn find_in<'a>(&self, file: &SafeTensors<'a>) -> Result<TensorView<'a>, WeightsFileError> {
        match file.tensor(&self.name) {
            Ok(found) if found.dtype() == Dtype::F32 && found.shape() == self.shape => Ok(found),
            _ => Err(WeightsFileError::MissingTensor { name: self.name.clone(), shape: self.shape.clone() }),
        }
    }
}

impl Network {
    fn tensor_mappings(&self) -> Vec<TensorMapping> {
        let mut tensors = Vec::new();
        let mut flattened_channels = None;
        for layer in &self.layers {
            let name = format!("{}.weight", layer.module_index);
            let range = layer.weight_range();
            tensors.push(match layer.image {
                Some(image) => TensorMapping {
                    name,
                    shape: vec![layer.units, image.channels, 3, 3],
                    range,
                    flat_shape: vec![3, 3, image.channels, layer.units],
                    axis_order: &[3, 2, 0, 1],
                },
                None => {
                    // PyTorch puts channels first, so it flattens a convolution's output in another order.
                    let channels = flattened_channels.unwrap_or(1);
                    TensorMapping {
                        name,
                        shape: vec![layer.units, layer.fan_in],
                        range,
                        flat_shape: vec![layer.fan_in / channels, channels, layer.units],
                        axis_order: &[2, 1, 0],
                    }
                }
            });
            flattened_channels = layer.image.map(|_| layer.units);
            tensors.push(TensorMapping {
                name: format!("{}.bias", layer.module_index),
                shape: vec![layer.units],
                range: layer.bias_range(),
                flat_shape: vec![layer.units],
                axis_order: &[0],
            });
        }
        tensors
    }

    /// Writes the flat buffer as a safetensors file. The same weights always give the same bytes.
    pub fn write_safetensors(&self, flat: &[f32], out: &mut dyn Write) -> io::Result<()> {
        let entry = |TensorMapping { name, shape, range, flat_shape, axis_order }| {
            let view = ArrayViewD::from_shape(flat_shape, &flat[range]).expect("the slice has that shape");
            TensorEntry { name, dtype: Dtype::F32, shape, values: view.permuted_axes(axis_order) }
        };
        write_safetensors_file(self.tensor_mappings().into_iter().map(entry).collect(), out, |values, out| {
            values.outer_iter().try_for_each(|unit| {
                out.write_all(bytemuck::cast_slice(&unit.iter().copied().collect::<Vec<f32>>()))
            })
        })
    }

    /// Checks that a file holds this network's weights, without copying them.
    pub fn check_safetensors(&self, file: &[u8]) -> Result<(), WeightsFileError> {
        let file = open_safetensors(file)?;
        self.tensor_mappings().iter().try_for_each(|tensor| tensor.find_in(&file).map(drop))
    }

    /// Reads a safetensors file into a flat buffer.
    pub fn read_safetensors(&self, file: &[u8]) -> Result<Vec<f32>, WeightsFileError> {
        let file = open_safetensors(file)?;
        let mut flat = Vec::new();
        for tensor in self.tensor_mappings() {
            let found = tensor.find_in(&file)?;
            let TensorMapping { range, flat_shape, axis_order, .. } = tensor;
            flat.reserve_exact(range.len());
            flat.resize(range.end, 0.0);
            let mut view = ArrayViewMutD::from_shape(flat_shape, &mut flat[range])
                .expect("the slice has that shape")
                .permuted_axes(axis_order);
            view.iter_mut()
                .zip(found.data().as_chunks().0)
                .for_each(|(to, value)| *to = f32::from_le_bytes(*value));
        }
        Ok(flat)
    }
}
