//! Each kernel refuses an operand of the wrong shape, even one that has the right number of values.

use ndarray::{Array1, Array2};

use super::*;

const DENSE: Dense = Dense { fan_in: 3, units: 2 };

fn dense_forward(parameters: &[f32], input: ArrayView2<f32>, output_shape: [usize; 2]) {
    let threads = &mut KernelThreads::single(Dense::scratch_len(4));
    DENSE.forward(&[parameters], input, false, Array2::zeros(output_shape).view_mut(), threads);
}

#[test]
#[should_panic(expected = "dense forward: `output` has the shape [2, 4], and needs [4, 2]")]
fn an_output_with_swapped_axes_is_refused() {
    dense_forward(&[0.0; 8], Array2::zeros((4, 3)).view(), [2, 4]);
}

#[test]
#[should_panic(expected = "dense forward: `input` is not contiguous in row-major order")]
fn a_transposed_view_is_refused() {
    dense_forward(&[0.0; 8], Array2::zeros((3, 4)).t(), [4, 2]);
}

#[test]
#[should_panic(expected = "dense forward: `parameters` has blocks of [9] values, and needs [4, 2]")]
fn another_layers_parameters_are_refused() {
    dense_forward(&[0.0; 9], Array2::zeros((4, 3)).view(), [4, 2]);
}

#[test]
#[should_panic(expected = "convolution gradient: `pool_indices` has the shape [1, 12], and needs [2, 12]")]
fn pool_indices_for_too_few_images_are_refused() {
    let layer = Convolution { image: ImageShape { height: 4, width: 4, channels: 1 }, units: 3 };
    layer.gradient(
        Array2::zeros((2, 16)).view(),
        Array2::zeros((2, 12)).view(),
        Array2::zeros((1, 12)).view(),
        &mut vec![0.0; layer.packed_len()],
        &mut KernelThreads::single(layer.scratch_len()),
    );
}

#[test]
#[should_panic(expected = "cross_entropy: `labels` has the shape [3], and needs [2]")]
fn labels_of_another_batch_are_refused() {
    cross_entropy(Array2::zeros((2, 3)).view_mut(), Array1::zeros(3).view(), &mut [RowScore::default(); 2]);
}
