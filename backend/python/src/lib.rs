//! The native part of the Python package.
//!
//! `command.rs` is the `shoal` command. The rest serves `shoal.join`: `link.rs` keeps a script in its run, and
//! `tree_sum.rs` has the arithmetic on its gradients. `arrays.rs` lends both of them the memory of Python's arrays.

mod arrays;
mod command;
mod link;
mod tree_sum;

use pyo3::{buffer::PyBuffer, prelude::*};
use shoal_buffers::tensor_bytes::TensorHasher;
use shoal_dataset::RowOrder;

/// Returns the indices of a data set's rows, in the order in which an epoch visits them.
#[pyfunction]
fn row_order(rows: u64, seed: u64, epoch: u32) -> Vec<u64> {
    rows_at(rows, seed, epoch, 0, rows)
}

/// Returns `row_order(rows, seed, epoch)[start:end]`.
#[pyfunction]
fn rows_at(rows: u64, seed: u64, epoch: u32, start: u64, end: u64) -> Vec<u64> {
    let order = RowOrder::new(rows, seed, epoch);
    (start..end.min(rows)).map(|position| order.row(position)).collect()
}

/// Returns the hash by which a state's index identifies a tensor with these bytes.
#[pyfunction]
fn hash_bytes(py: Python, bytes: PyBuffer<u8>) -> PyResult<String> {
    let bytes = arrays::read(&bytes)?;
    Ok(py.detach(|| TensorHasher::hash(bytes)))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("BLOCK_VALUES", shoal_protocol::BLOCK_VALUES)?;
    module.add("MAX_METRICS", shoal_protocol::MAX_METRICS)?;
    module.add("MAX_METRIC_NAME_CHARS", shoal_protocol::MAX_METRIC_NAME_CHARS)?;
    module.add_function(wrap_pyfunction!(command::main, module)?)?;
    module.add_function(wrap_pyfunction!(row_order, module)?)?;
    module.add_function(wrap_pyfunction!(rows_at, module)?)?;
    module.add_function(wrap_pyfunction!(hash_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(tree_sum::add_weighted, module)?)?;
    module.add_function(wrap_pyfunction!(tree_sum::multiply_and_divide, module)?)?;
    module.add_class::<link::Link>()?;
    module.add_class::<link::Round>()?;
    module.add_class::<link::Task>()
}
