//! Fused steps give the bits of a worker and a parameter server.

use serde_json::json;
use shoal_protocol::{GpuSpec, OptimizerSpec, Spec};

use super::*;
use crate::shaders::Tile;

pub fn optimizer(optimizer: serde_json::Value) -> OptimizerSpec {
    Spec::parse(json!({"dataset": "d", "optimizer": optimizer}).to_string().as_bytes()).unwrap().optimizer
}

fn optimizers() -> Vec<OptimizerSpec> {
    let specs = [
        json!({"type": "sgd", "lr": 0.05}),
        json!({"type": "sgd", "lr": 0.05, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
        json!({"type": "sgd", "lr": 0.05, "momentum": 0.8, "nesterov": true, "clip_norm": 0.3}),
        json!({"type": "adam", "lr": 0.01, "weight_decay": 0.01}),
        // These moments decay into denormal numbers within a few steps of a zero gradient.
        json!({"type": "adam", "lr": 0.01, "betas": [1e-6, 1e-6]}),
        json!({"type": "adamw", "lr": 0.01, "weight_decay": 0.1, "clip_norm": 0.05}),
    ];
    specs.map(optimizer).into()
}

#[track_caller]
fn check(gpu: Gpu, probe: &Probe, optimizer: OptimizerSpec, steps: usize, is_cached: bool) -> Gpu {
    let mut workspace = probe.workspace(gpu, &GpuSpec::default()).unwrap();
    if is_cached {
        workspace.cache_data(&[probe]).unwrap();
    }
    let steps: Vec<_> = probe.steps(optimizer.lr()).take(steps).collect();
    let sharded = probe.train_sharded(&mut workspace, optimizer, &steps).unwrap();
    let fused = probe.train_fused(&mut workspace, optimizer, &steps).unwrap();
    assert_eq!(sharded.losses.len(), steps.len());
    assert_eq!(fused.losses, sharded.losses, "{optimizer:?}");
    assert!(fused.state == sharded.state && fused.state[0] != probe.weights, "{optimizer:?}");
    workspace.into_gpu()
}

#[test]
fn every_model_and_optimizer_gives_the_bits_of_sharded_steps() {
    let mut gpu = open();
    let mlp = ModelSpec::Mlp { hidden: vec![37, 11], dropout: 0.2 };
    for (model, classes, shards) in [(ModelSpec::Linear, 0, 1), (mlp, 3, 8), (cnn(), 4, 11)] {
        let probe = Probe { batch_rows: 13, ..probe(&model, classes, 45, shards) };
        for optimizer in optimizers() {
            gpu = check(gpu, &probe, optimizer, 19, true);
        }
    }
}

#[test]
fn so_do_data_from_the_host_large_tiles_long_shards_and_a_layer_of_several_blocks() {
    let clipped = *optimizers().last().unwrap();
    let mut gpu = check(open(), &Probe { batch_rows: 13, ..probe(&cnn(), 3, 45, 3) }, clipped, 19, false);
    gpu = check(gpu, &probe(&ModelSpec::Linear, 3, 33_001, 2), optimizers()[3], 2, true);
    let mut wide = probe(&ModelSpec::mlp(&[401]), 3, 20, 5);
    gpu = check(gpu, &wide, clipped, 3, true);
    wide.summation.along_tree = false;
    gpu.tile = Some(Tile::Large);
    check(gpu, &wide, optimizers()[3], 3, true);
}

#[test]
fn a_sound_gpu_passes_the_self_test_with_every_optimizer() {
    let mut gpu = open();
    let mut fingerprints = Vec::new();
    for optimizer in optimizers() {
        let test;
        (test, gpu) = self_test(gpu, Some(optimizer)).unwrap();
        assert!(test.has_exact_fused_steps, "{optimizer:?}");
        fingerprints.push(test.fingerprint);
    }
    fingerprints.dedup();
    assert_eq!(fingerprints.len(), 1);
}
