//! The arithmetic of a pass, on gradients in the host's memory. Each call takes many tensors, since most are small.

use pyo3::{buffer::PyBuffer, exceptions::PyValueError, prelude::*};
use shoal_kernels::weighted_sum;

use crate::arrays;

/// Computes `sum = sum × sum_weight + other × other_weight` for each `(sum, sum_weight, other, other_weight)`.
#[pyfunction]
pub fn add_weighted(py: Python, mut pairs: Vec<(PyBuffer<f32>, f32, PyBuffer<f32>, f32)>) -> PyResult<()> {
    py.detach(|| {
        for (sum, sum_weight, other, other_weight) in &mut pairs {
            if sum.item_count() != other.item_count() {
                return Err(PyValueError::new_err("the arrays must have the same length"));
            }
            weighted_sum::add(arrays::write(sum)?, *sum_weight, arrays::read(other)?, *other_weight);
        }
        Ok(())
    })
}

/// Computes `values = values × weight ÷ divisor` for each `(values, weight, divisor)`. Returns whether all are finite.
#[pyfunction]
pub fn multiply_and_divide(py: Python, mut sums: Vec<(PyBuffer<f32>, f32, f32)>) -> PyResult<bool> {
    py.detach(|| {
        sums.iter_mut().try_fold(true, |is_finite, (values, weight, divisor)| {
            Ok(is_finite & weighted_sum::multiply_and_divide(arrays::write(values)?, *weight, *divisor))
        })
    })
}
