//! CPU arithmetic, with SIMD chosen at run time.
//!
//! The order of every reduction depends only on the operands' dimensions. It never depends on the
//! vector width, on a tile's shape or on which other rows share the call.

#![allow(unsafe_code)]
// Indices name registers here, and iterators over three arrays would hide that.
#![allow(clippy::needless_range_loop)]

mod convolution;
mod denormals;
mod dense;
mod dropout;
mod elementwise;
mod loss;
mod pages;
pub mod plain;
mod team;
#[cfg(test)]
mod tests;
mod tile;

pub use convolution::{Convolution, Shape};
pub use dense::Dense;
pub use dropout::Dropout;
pub use elementwise::{AdamStep, SgdStep, Update, adam, add, all_finite, extrapolate, sgd, squared_norm};
pub use loss::{RowScore, cross_entropy, squared_error};
pub use pages::{PAGE, Pages, PagesMut};
pub use team::Team;

/// Runs `op` with the widest vectors that this CPU has, and with denormals flushed.
#[inline(always)]
fn dispatch<Op: pulp::WithSimd>(op: Op) -> Op::Output {
    #[cfg(test)]
    let op = match tests::Width::chosen().dispatch(op) {
        Ok(output) => return output,
        Err(op) => op,
    };
    denormals::flushed(|| pulp::Arch::new().dispatch(op))
}
