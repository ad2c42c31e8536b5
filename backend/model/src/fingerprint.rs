//! Tells whether two workers compute the same bits.

use shoal_protocol::{ModelSpec, Summation};

use crate::{Ends, Network, Workspace};

/// One fixed gradient, which uses every kind of layer.
pub struct Probe {
    pub network: Network,
    pub weights: Vec<f32>,
}

impl Probe {
    pub const ROWS: usize = 23;
    pub const SUMMATION: Summation = Summation { shards: 3, along_tree: true };

    pub fn fill(features: &mut [f32], labels: &mut [f32]) {
        let mut rng = fastrand::Rng::with_seed(2);
        features.fill_with(|| rng.f32());
        labels.fill_with(|| rng.u8(0..5).into());
    }

    pub fn checksum(gradient: &[f32]) -> u32 {
        crc32fast::hash(bytemuck::cast_slice(gradient))
    }
}

impl Default for Probe {
    fn default() -> Self {
        let network = Network::new(
            &ModelSpec::Cnn { conv: vec![3, 5], hidden: vec![37], dropout: 0.0 },
            Ends { features: 40, shape: Some([4, 5, 2]), classes: 5 },
        )
        .expect("the image is large enough");
        let mut weights = vec![0.0; network.parameters()];
        network.initialise(1, &mut weights);
        Self { network, weights }
    }
}

/// The probe's checksum, as this build computes it on this CPU.
pub fn fingerprint() -> u32 {
    let (Probe { network, weights }, summation) = (Probe::default(), Probe::SUMMATION);
    let mut gradient = [vec![0.0; weights.len()]];
    let mut workspace = Workspace::new(network, summation, Probe::ROWS);
    workspace.sheet.start(summation, Probe::ROWS, summation.root());
    workspace.load(Probe::fill);
    workspace.forward(&weights);
    workspace.judge();
    workspace.backward(&weights, &mut gradient);
    Probe::checksum(&gradient[0])
}
