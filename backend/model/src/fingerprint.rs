//! Tells whether two workers compute the same bits, by the checksum of a fixed gradient.

use ndarray::{ArrayViewMut1, ArrayViewMut2};
use shoal_protocol::{ModelSpec, Summation};

use crate::{CpuWorkspace, ModelDimensions, Network};

/// A small fixed model and batch, which use every kind of layer.
pub struct FingerprintProbe {
    pub network: Network,
    pub weights: Vec<f32>,
}

impl FingerprintProbe {
    pub const ROWS: usize = 23;
    pub const SUMMATION: Summation = Summation { shards: 3, along_tree: true };

    /// Writes the probe's batch.
    pub fn fill(mut features: ArrayViewMut2<f32>, mut labels: ArrayViewMut1<f32>) {
        let mut rng = fastrand::Rng::with_seed(2);
        features.iter_mut().for_each(|feature| *feature = rng.f32());
        labels.iter_mut().for_each(|label| *label = rng.u8(0..5).into());
    }

    pub fn checksum(gradient: &[f32]) -> u32 {
        crc32fast::hash(bytemuck::cast_slice(gradient))
    }
}

impl Default for FingerprintProbe {
    fn default() -> Self {
        let network = Network::new(
            &ModelSpec::Cnn { conv: vec![3, 5], hidden: vec![37], dropout: 0.0 },
            ModelDimensions { features: 40, shape: Some([4, 5, 2]), classes: 5 },
        )
        .expect("the image is large enough");
        let mut weights = vec![0.0; network.parameters()];
        network.initialise(1, &mut weights);
        Self { network, weights }
    }
}

/// Returns the checksum of the probe's gradient, as this build computes it on this CPU.
pub fn fingerprint() -> u32 {
    let FingerprintProbe { network, weights } = FingerprintProbe::default();
    let summation = FingerprintProbe::SUMMATION;
    let mut gradient = [vec![0.0; weights.len()]];
    let mut workspace = CpuWorkspace::new(network, summation, FingerprintProbe::ROWS);
    workspace.batch.start(summation, FingerprintProbe::ROWS, summation.root());
    workspace.load(FingerprintProbe::fill);
    workspace.forward(&weights);
    workspace.compute_loss();
    workspace.backward(&weights, &mut gradient);
    FingerprintProbe::checksum(&gradient[0])
}
