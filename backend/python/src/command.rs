//! The `shoal` command, for the script that the wheel installs.

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command and returns its exit status. `program` is the command line that would start it again.
#[pyfunction]
pub fn main(py: Python, program: Vec<String>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| shoal_cli::main_within(program, arguments))
}
