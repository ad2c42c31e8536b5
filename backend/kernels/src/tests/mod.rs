//! The kernels' tests share a way to run a kernel at each vector width, random values and a tolerance.

mod elementwise;
mod layers;
mod shapes;

use std::cell::Cell;

use fastrand::Rng;
use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Simd, WithSimd};

use crate::*;

/// The vector width that this thread's kernels use. The emulated widths stand in for other CPUs.
#[derive(Clone, Copy, Debug)]
pub enum VectorWidth {
    Native,
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    Scalar,
    Emulated128,
}

thread_local!(static CHOSEN: Cell<VectorWidth> = const { Cell::new(VectorWidth::Native) });

impl VectorWidth {
    pub fn chosen() -> Self {
        CHOSEN.get()
    }

    /// Runs `op` at this width, or returns it unrun if the width is the native one.
    pub fn dispatch<Op: WithSimd>(self, op: Op) -> Result<Op::Output, Op> {
        match self {
            Self::Native => Err(op),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => Ok(Simd::vectorize(simd, op)),
            Self::Scalar => Ok(pulp::Scalar.vectorize(op)),
            Self::Emulated128 => Ok(pulp::Scalar128b.vectorize(op)),
        }
    }

    /// Calls `check` at each width, and tells it whether a multiply-add is fused there.
    fn each(mut check: impl FnMut(Self, bool)) {
        struct IsFused;
        impl WithSimd for IsFused {
            type Output = bool;
            fn with_simd<S: Simd>(self, simd: S) -> bool {
                let a = simd.splat_f32s(1.0 + f32::EPSILON);
                let b = simd.splat_f32s(1.0 - f32::EPSILON);
                let c = simd.splat_f32s(-1.0);
                simd.reduce_sum_f32s(simd.mul_add_e_f32s(a, b, c)) != 0.0
            }
        }
        let widths = [Self::Native, Self::Scalar, Self::Emulated128].into_iter();
        #[cfg(target_arch = "x86_64")]
        let widths = widths.chain(pulp::x86::V3::try_new().map(Self::Avx2));
        for width in widths {
            CHOSEN.set(width);
            check(width, dispatch(IsFused));
        }
        CHOSEN.set(Self::Native);
    }
}

fn values(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

fn matrix<T>(values: &[T], columns: usize) -> ArrayView2<'_, T> {
    ArrayView2::from_shape((values.len() / columns, columns), values).unwrap()
}

fn matrix_mut<T>(values: &mut [T], columns: usize) -> ArrayViewMut2<'_, T> {
    ArrayViewMut2::from_shape((values.len() / columns, columns), values).unwrap()
}

fn assert_close(got: f32, expected: f64) {
    assert!((f64::from(got) - expected).abs() <= 1e-5 * (1.0 + expected.abs()), "{got} is not {expected}");
}
