mod elementwise;
mod layers;

use std::cell::Cell;

use fastrand::Rng;
use pulp::{Simd, WithSimd};

use crate::*;

/// The vectors that this thread's kernels use. The emulated ones stand in for CPUs that this is not.
#[derive(Clone, Copy, Debug)]
pub enum Width {
    Native,
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    Scalar,
    Emulated128,
}

thread_local!(static CHOSEN: Cell<Width> = const { Cell::new(Width::Native) });

impl Width {
    pub fn chosen() -> Self {
        CHOSEN.get()
    }

    /// Gives `op` back for the native width.
    pub fn dispatch<Op: WithSimd>(self, op: Op) -> Result<Op::Output, Op> {
        match self {
            Self::Native => Err(op),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => Ok(Simd::vectorize(simd, op)),
            Self::Scalar => Ok(pulp::Scalar.vectorize(op)),
            Self::Emulated128 => Ok(pulp::Scalar128b.vectorize(op)),
        }
    }

    /// Calls `check` under each, and tells it whether a multiply-add then rounds once.
    fn each(mut check: impl FnMut(Self, bool)) {
        struct IsFused;
        impl WithSimd for IsFused {
            type Output = bool;
            fn with_simd<S: Simd>(self, simd: S) -> bool {
                let [a, b, c] =
                    [1.0 + f32::EPSILON, 1.0 - f32::EPSILON, -1.0].map(|value| simd.splat_f32s(value));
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

fn assert_close(got: f32, expected: f64) {
    assert!((f64::from(got) - expected).abs() <= 1e-5 * (1.0 + expected.abs()), "{got} is not {expected}");
}
