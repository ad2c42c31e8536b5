//! The native part of the Python package.
//!
//! `command.rs` is the `shoal` command. `worker.rs` keeps a script in its run, and `fit/` computes that run's tasks with
//! the model of a script that calls `shoal.fit`.

mod command;
mod fit;
mod worker;

use pyo3::prelude::*;

/// Returns the indices of a data set's rows, in the order in which an epoch visits them.
#[pyfunction]
fn row_order(rows: u64, seed: u64, epoch: u32) -> Vec<u64> {
    let order = shoal_dataset::RowOrder::new(rows, seed, epoch);
    (0..rows).map(|position| order.row(position)).collect()
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(command::main, module)?)?;
    module.add_function(wrap_pyfunction!(row_order, module)?)?;
    module.add_class::<worker::Worker>()?;
    module.add_class::<worker::WorkerExit>()
}
