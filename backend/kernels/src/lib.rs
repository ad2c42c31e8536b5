//! The arithmetic of training on a CPU: layers, losses and optimizer updates, with SIMD chosen at run time.
//!
//! The order of every reduction depends only on the operands' dimensions. It never depends on the vector
//! width, on a tile's shape or on which other rows share the call.
//!
//! A batch enters a kernel as an ndarray view with one row for each example, and a layer's parameters as the
//! blocks in which they cross the network. The kernel checks all shapes once, and then works on slices.
//!
//! Start with `reference.rs`, which states what each kernel computes. Then read `dense/mod.rs`,
//! `dense/tiles.rs` and `tile.rs` for the fast matrix product, `dense/packed/` for the fused step, and `elementwise.rs`
//! for the optimizers.

#![allow(unsafe_code)]
// An index here names a register, and iterators over three arrays would hide that.
#![allow(clippy::needless_range_loop)]

mod blocks;
mod convolution;
mod denormals;
mod dense;
mod dropout;
mod elementwise;
mod loss;
mod memory;
pub mod reference;
mod shape_check;
mod team;
#[cfg(test)]
mod tests;
mod threads;
mod tile;
mod transpose;
pub mod weighted_sum;

pub use blocks::{BLOCK_VALUES, GradientBlocks, ParameterBlocks};
pub use convolution::{Convolution, ImageShape};
pub use dense::{Dense, GradientOperands, PackedLayer};
pub use dropout::Dropout;
pub use elementwise::{
    AdamStep, OptimizerStep, ParameterUpdate, SgdStep, adam, add, all_finite, extrapolate, scale_pixels, sgd,
    squared_norm,
};
pub use loss::{RowScore, cross_entropy, squared_error};
pub use memory::{Values, prefetch_bytes};
pub use threads::KernelThreads;

/// Runs `op` with the widest vectors that this CPU has, and with denormals flushed.
#[inline(always)]
fn dispatch<Op: pulp::WithSimd>(op: Op) -> Op::Output {
    #[cfg(test)]
    let op = match tests::VectorWidth::chosen().dispatch(op) {
        Ok(output) => return output,
        Err(op) => op,
    };
    denormals::flushed(|| pulp::Arch::new().dispatch(op))
}
