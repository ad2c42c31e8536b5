//! What a worker checks before it joins a run. WGSL leaves a driver much freedom, and drivers have bugs.

use shoal_model::FingerprintProbe;
use shoal_protocol::{GpuSpec, OptimizerSpec, ShardRange};

use crate::{
    Error, Gpu, GpuWorkspace,
    probe::{Piece, Probe},
    shaders::Tile,
};

/// How far a GPU's result may be from the CPU's, relative to 1 more than the CPU's.
pub(crate) const TOLERANCE: f64 = 1e-4;

pub struct SelfTest {
    /// A checksum that identifies this GPU's arithmetic.
    pub fingerprint: u32,
    /// Whether fused steps gave the bits of sharded ones. It is false if they were not tried.
    pub has_exact_fused_steps: bool,
}

/// Checks the kernels on a small model, and fused steps too if there is an `optimizer`. Hands the GPU back.
pub fn self_test(gpu: Gpu, optimizer: Option<OptimizerSpec>) -> Result<(SelfTest, Gpu), Error> {
    let probe = Probe::default();
    let mut workspace = probe.workspace(gpu, &GpuSpec::default())?;
    check_nan(&mut workspace)?;
    workspace.cache_data(&[&probe])?;
    let whole = probe.on_gpu(&mut workspace)?;
    check_against_cpu(&probe, &whole)?;
    check_tree(&probe, &mut workspace, &whole)?;
    // A software driver takes seconds to compile them.
    if !workspace.gpu.adapter.software {
        check_tiles(&probe, &mut workspace, &whole)?;
    }

    let mut has_exact_fused_steps = false;
    if let Some(optimizer) = optimizer {
        // The limit is low enough to clip, and the rate low enough for any rule to stay finite.
        let optimizer = OptimizerSpec { clip_norm: optimizer.clip_norm.map(|_| 0.01), ..optimizer };
        let steps: Vec<_> = probe.steps(1e-3).take(3).collect();
        let sharded = probe.train_sharded(&mut workspace, optimizer, &steps)?;
        has_exact_fused_steps = probe.train_fused(&mut workspace, optimizer, &steps)? == sharded;
    }
    let fingerprint = FingerprintProbe::checksum(&whole.1);
    Ok((SelfTest { fingerprint, has_exact_fused_steps }, workspace.into_gpu()))
}

/// Checks that large tiles give the bits of small ones.
fn check_tiles(probe: &Probe, workspace: &mut GpuWorkspace, whole: &Piece) -> Result<(), Error> {
    workspace.gpu.tile = Some(Tile::Large);
    let with_large_tiles = probe.on_gpu(workspace)?;
    workspace.gpu.tile = None;
    require(with_large_tiles == *whole, "a gradient depends on the size of its tiles")
}

fn require(holds: bool, fault: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::WrongAnswers(fault)) }
}

fn check_against_cpu(probe: &Probe, (loss, gradient): &Piece) -> Result<(), Error> {
    let is_close = |got: f64, expected: f64| (got - expected).abs() <= TOLERANCE * (1.0 + expected.abs());
    let (expected_loss, expected) = probe.on_cpu();
    require(is_close(loss.loss, expected_loss.loss), "a small model's loss is not the CPU's")?;
    let agrees =
        gradient.iter().zip(expected).all(|(got, expected)| is_close((*got).into(), expected.into()));
    require(agrees, "a small model's gradient is not the CPU's")
}

/// The probe has three shards, so the host adds them along the tree by adding them in their order.
fn check_tree(probe: &Probe, workspace: &mut GpuWorkspace, (_, whole): &Piece) -> Result<(), Error> {
    let mut sum = vec![0.0; whole.len()];
    for shard in 0..probe.summation.shards {
        let pieces = probe.pieces(
            workspace,
            &probe.weights,
            &probe.first_step(),
            ShardRange::new(shard, shard + 1),
        )?;
        shoal_kernels::add(&mut sum, &pieces[0].1);
    }
    require(sum == *whole, "a gradient depends on which shards are computed together")
}

fn check_nan(workspace: &mut GpuWorkspace) -> Result<(), Error> {
    let mut probe = Probe::default();
    probe.features[[1, 1]] = f32::NAN;
    require(!probe.on_gpu(workspace)?.0.loss.is_finite(), "a NaN in the input does not reach the loss")
}
