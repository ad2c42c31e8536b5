//! The weights as a safetensors file, named and laid out as PyTorch's `nn.Sequential` would.

use std::collections::HashMap;

use safetensors::{Dtype, tensor::TensorView};

use crate::Network;

const FORMAT_VERSION: &str = "1";

impl Network {
    /// The same weights always give the same bytes.
    pub fn to_safetensors(&self, flat: &[f32]) -> Vec<u8> {
        let mut tensors: Vec<(String, Vec<usize>, Vec<f32>)> = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            // The ReLUs take the odd places in the sequence.
            let place = 2 * index;
            let weights = layer.weights(flat).reversed_axes().iter().copied().collect();
            tensors.push((format!("{place}.weight"), vec![layer.outputs, layer.inputs], weights));
            tensors.push((format!("{place}.bias"), vec![layer.outputs], flat[layer.bias_range()].to_vec()));
        }
        let views = tensors.iter().map(|(name, shape, values)| {
            let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
            (name, view.expect("the shape is that of the values"))
        });
        // One key only: a second would make the header follow a hash map's order.
        let metadata = HashMap::from([("shoal_format".to_owned(), FORMAT_VERSION.to_owned())]);
        safetensors::serialize(views, Some(metadata)).expect("the header is small and its tensors are whole")
    }
}
