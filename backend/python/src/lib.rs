//! The native part of the Python package: the `shoal` command, and the worker loop with a script as its source.

mod flat;
mod script;
mod worker;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `shoal` command, which `program` would start again, and gives its exit status.
#[pyfunction]
fn main(py: Python, program: Vec<String>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| shoal_cli::main_within(program, arguments))
}

/// The rows of a data set in the order of an epoch.
#[pyfunction]
fn row_order(rows: u64, seed: u64, epoch: u32) -> Vec<u64> {
    let order = shoal_dataset::RowOrder::new(rows, seed, epoch);
    (0..rows).map(|place| order.row(place)).collect()
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(row_order, module)?)?;
    module.add_class::<worker::Worker>()
}
