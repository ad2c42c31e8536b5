//! The GPU's tests share these functions. Without a real GPU, the tests run on a software driver.

mod exact;
mod failures;
mod fused;
mod kernels;
mod passes;

use bytemuck::Pod;
use fastrand::Rng;
use ndarray::Array2;
use shoal_model::{ModelDimensions, Network};
use shoal_protocol::{ModelSpec, Summation};
use wgpu::Buffer;

use crate::{probe::Probe, readback::Readback, self_test::TOLERANCE, *};

/// Opens the best adapter, which is a real GPU where there is one.
fn open() -> Gpu {
    Gpu::open(usable_adapters(None).expect("the tests need a driver, such as mesa-vulkan-drivers")[0])
        .unwrap()
}

impl Gpu {
    fn upload<T: Pod>(&self, values: &[T]) -> Buffer {
        let buffer = self.storage_buffer(size_of_val(values) / 4).unwrap();
        self.write(&buffer, 0, &[values]);
        buffer
    }

    /// Returns a buffer of NaNs, so that a value that a shader fails to write is noticed.
    fn poisoned(&self, count: usize) -> Buffer {
        self.upload(&vec![f32::NAN; count])
    }

    fn read<T: Pod>(&mut self, buffer: &Buffer, count: usize) -> Vec<T> {
        Readback::new(self, count).unwrap().read(self, buffer, count, <[T]>::to_vec).unwrap()
    }
}

fn cnn() -> ModelSpec {
    ModelSpec::Cnn { conv: vec![3, 4], hidden: vec![9, 35], dropout: 0.3 }
}

/// Returns a model with one batch of random 5 × 9 images, whose classes are weighted. With no classes it is a regression.
fn probe(model: &ModelSpec, classes: usize, rows: usize, shards: u32) -> Probe {
    let network =
        Network::new(model, ModelDimensions { features: 90, shape: Some([5, 9, 2]), classes }).unwrap();
    let mut weights = vec![0.0; network.parameters()];
    network.initialise(5, &mut weights);
    Probe {
        network,
        weights,
        features: Array2::from_shape_vec((rows, 90), values(&mut Rng::with_seed(6), rows * 90)).unwrap(),
        targets: (0..rows).map(|row| (row % classes.max(2)) as f32).collect(),
        class_weights: (0..classes).map(|class| 0.3 + 1.1 * class as f32).collect(),
        summation: Summation { shards, along_tree: true },
        batch_rows: rows,
    }
}

fn values(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

#[track_caller]
fn assert_close<T: Into<f64>>(got: &[f32], expected: impl IntoIterator<Item = T>, case: &str) {
    let expected: Vec<f64> = expected.into_iter().map(Into::into).collect();
    assert_eq!(got.len(), expected.len(), "{case}");
    for (at, (got, expected)) in got.iter().zip(expected).enumerate() {
        let is_close = (f64::from(*got) - expected).abs() <= TOLERANCE * (1.0 + expected.abs());
        assert!(is_close, "{case}: the value {at} is {got}, and not {expected}");
    }
}

#[test]
#[should_panic(expected = "is NaN")]
fn a_nan_is_not_close() {
    assert_close(&[f32::NAN], [0.0], "");
}
