//! The GPU's tests share these functions. Without a real GPU, the tests run on a software driver.

mod kernels;
mod passes;

use fastrand::Rng;
use shoal_protocol::Adapter;

use crate::*;

/// Opens the best adapter, which is a real GPU where there is one.
fn open() -> Gpu {
    let usable =
        Adapter::usable(adapters(), None).expect("the tests need a driver, such as mesa-vulkan-drivers");
    Gpu::open(usable[0]).unwrap()
}

fn values(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

#[track_caller]
fn assert_close<T: Into<f64>>(got: &[f32], expected: impl IntoIterator<Item = T>, case: &str) {
    let expected: Vec<f64> = expected.into_iter().map(Into::into).collect();
    assert_eq!(got.len(), expected.len(), "{case}");
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        let is_close = (f64::from(*got) - expected).abs() <= 1e-4 * (1.0 + expected.abs());
        assert!(is_close, "{case}: the value {at} is {got}, and not {expected}");
    }
}

#[test]
#[should_panic(expected = "is NaN")]
fn a_nan_is_not_close() {
    assert_close(&[f32::NAN], [0.0], "");
}
