//! Tells whether two machines compute the same bits.

use shoal_protocol::{ModelSpec, Summation};

use crate::{Ends, Network, Workspace};

/// A checksum of one fixed gradient, as this build computes it on this CPU.
pub fn fingerprint() -> u32 {
    const ROWS: usize = 23;
    let network = Network::new(
        &ModelSpec::Cnn { conv: vec![3, 5], hidden: vec![37], dropout: 0.0 },
        Ends { features: 40, shape: Some([4, 5, 2]), classes: 5 },
    )
    .expect("the image is large enough");
    let (mut weights, mut gradient) = (vec![0.0; network.parameters()], [vec![0.0; network.parameters()]]);
    network.initialise(1, &mut weights);

    let (summation, mut rng) = (Summation { shards: 3, along_tree: true }, fastrand::Rng::with_seed(2));
    let mut workspace = Workspace::new(network, summation, ROWS);
    workspace.load(summation, ROWS, summation.root(), |_, features, labels| {
        features.fill_with(|| rng.f32());
        labels.fill_with(|| rng.u8(0..5).into());
    });
    workspace.forward(&weights);
    workspace.judge(&mut Vec::new());
    workspace.backward(&weights, &mut gradient);
    crc32fast::hash(bytemuck::cast_slice(&gradient[0]))
}
