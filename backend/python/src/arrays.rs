//! Borrows the memory of a Python array as a slice.
//!
//! The package passes only tensors that the script's thread owns, and that thread is inside the call while they are
//! borrowed. It never passes the same memory twice to a call that writes it.

#![allow(unsafe_code)]

use pyo3::{
    buffer::{Element, PyBuffer},
    exceptions::PyValueError,
    prelude::*,
};

fn not_contiguous() -> PyErr {
    PyValueError::new_err("the array must be contiguous")
}

pub fn read<T: Element>(array: &PyBuffer<T>) -> PyResult<&[T]> {
    if array.item_count() == 0 {
        return Ok(&[]);
    }
    // SAFETY: The buffer keeps its memory alive, and nothing writes it during the borrow, as the module's comment says.
    Ok(unsafe { array.as_slice_ptr().ok_or_else(not_contiguous)?.as_ref() })
}

pub fn write<T: Element>(array: &mut PyBuffer<T>) -> PyResult<&mut [T]> {
    if array.readonly() {
        return Err(PyValueError::new_err("the array must be writable"));
    }
    if array.item_count() == 0 {
        return Ok(&mut []);
    }
    // SAFETY: The memory is writable and alive, and nothing else touches it during the borrow.
    Ok(unsafe { array.as_slice_ptr().ok_or_else(not_contiguous)?.as_mut() })
}
