//! The weights as a safetensors file, named and laid out as PyTorch's `nn.Sequential` would.

use std::{collections::HashMap, ops::Range};

use ndarray::{ArrayViewD, ArrayViewMutD};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use crate::Network;

const FORMAT_VERSION: &str = "1";

pub(crate) fn to_file<'a>(views: impl IntoIterator<Item = (&'a String, TensorView<'a>)>) -> Vec<u8> {
    // One key only: a second would make the header follow a hash map's order.
    let metadata = HashMap::from([("shoal_format".to_owned(), FORMAT_VERSION.to_owned())]);
    safetensors::serialize(views, Some(metadata)).expect("the header is small and its tensors are whole")
}

/// A tensor of the file, and how the flat buffer holds it.
struct Tensor {
    name: String,
    /// In the file.
    shape: Vec<usize>,
    range: Range<usize>,
    /// Its axes in the flat buffer, and their order in the file.
    stored: Vec<usize>,
    order: &'static [usize],
}

impl Network {
    fn tensors(&self) -> Vec<Tensor> {
        let (mut tensors, mut flattened) = (Vec::new(), None);
        for layer in &self.layers {
            // PyTorch puts channels first, and so flattens an image in another order.
            let (shape, stored, order): (_, _, &[usize]) = match (layer.image, flattened) {
                (Some(image), _) => (
                    vec![layer.units, image.channels, 3, 3],
                    vec![3, 3, image.channels, layer.units],
                    &[3, 2, 0, 1],
                ),
                (None, channels) => {
                    let channels = channels.unwrap_or(1);
                    (
                        vec![layer.units, layer.fan_in],
                        vec![layer.fan_in / channels, channels, layer.units],
                        &[2, 1, 0],
                    )
                }
            };
            flattened = layer.image.map(|_| layer.units);
            let (weight, bias, units) =
                (format!("{}.weight", layer.place), format!("{}.bias", layer.place), vec![layer.units]);
            tensors.push(Tensor { name: weight, shape, range: layer.weight_range(), stored, order });
            tensors.push(Tensor {
                name: bias,
                shape: units.clone(),
                range: layer.bias_range(),
                stored: units,
                order: &[0],
            });
        }
        tensors
    }

    /// The same weights always give the same bytes.
    pub fn to_safetensors(&self, flat: &[f32]) -> Vec<u8> {
        let arrange = |Tensor { name, shape, range, stored, order }| {
            let stored = ArrayViewD::from_shape(stored, &flat[range]).expect("cut to that shape");
            (name, shape, stored.permuted_axes(order).iter().copied().collect::<Vec<f32>>())
        };
        let tensors: Vec<_> = self.tensors().into_iter().map(arrange).collect();
        let views = tensors.iter().map(|(name, shape, values)| {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
            (name, view.expect("the shape is that of the values"))
        });
        to_file(views)
    }

    /// The flat buffer, or what is wrong with the file.
    pub fn read_safetensors(&self, file: &[u8]) -> Result<Vec<f32>, String> {
        let file = SafeTensors::deserialize(file)
            .map_err(|error| format!("it is not a whole safetensors file ({error})"))?;
        let mut flat = Vec::new();
        for Tensor { name, shape, range, stored, order } in self.tensors() {
            let found = file
                .tensor(&name)
                .ok()
                .filter(|found| (found.dtype(), found.shape()) == (Dtype::F32, &shape));
            let found =
                found.ok_or_else(|| format!("it has no f32 tensor {name:?} of the shape {shape:?}"))?;
            flat.resize(range.end, 0.0);
            let mut stored = ArrayViewMutD::from_shape(stored, &mut flat[range])
                .expect("cut to that shape")
                .permuted_axes(order);
            stored
                .iter_mut()
                .zip(found.data().as_chunks().0)
                .for_each(|(to, value)| *to = f32::from_le_bytes(*value));
        }
        Ok(flat)
    }
}
