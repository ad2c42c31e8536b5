//! CPU arithmetic, with SIMD chosen at run time.
//!
//! The order of every reduction depends only on the operands' dimensions. It never depends on the
//! vector width, on a tile's shape or on which other rows share the call.

#![allow(unsafe_code)]

mod denormals;
mod elementwise;
pub mod image;
mod loss;
mod matmul;
#[cfg(test)]
mod plain;
#[cfg(test)]
mod tests;
mod tile;

pub use elementwise::{AdamStep, SgdStep, Update, adam, add, all_finite, extrapolate, sgd, squared_norm};
pub use loss::{RowScore, cross_entropy, squared_error};
pub use matmul::{Finish, Scratch, Team, matmul};

/// Runs `op` with the widest vectors that this CPU has, and with denormals flushed.
#[inline(always)]
fn dispatch<Op: pulp::WithSimd>(op: Op) -> Op::Output {
    denormals::flushed(|| pulp::Arch::new().dispatch(op))
}
