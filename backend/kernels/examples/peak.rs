//! Prints the GFLOP/s of multiply-adds that one core reaches in registers, with the vectors that the kernels
//! use.

#![expect(unused_crate_dependencies, reason = "an example gets all of its crate's dependencies")]

use std::{hint::black_box, time::Instant};

use pulp::{Arch, Simd, WithSimd};

/// This many independent sums hide the latency of a multiply-add on any CPU.
const SUMS: usize = 12;
const ROUNDS: usize = 2_000_000;

/// One timed run of multiply-adds, which gives its GFLOP/s.
struct Burst;

impl WithSimd for Burst {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f64 {
        let [factor, term] = black_box([simd.splat_f32s(0.5), simd.splat_f32s(1.0)]);
        let mut sums = black_box([term; SUMS]);
        let started = Instant::now();
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, term);
            }
        }
        black_box(sums);
        (2 * S::F32_LANES * SUMS * ROUNDS) as f64 / started.elapsed().as_secs_f64() / 1e9
    }
}

fn main() {
    let mut bursts = [(); 61].map(|()| Arch::new().dispatch(Burst));
    bursts.sort_by(f64::total_cmp);
    println!("{:.1}", bursts[bursts.len() / 2]);
}
