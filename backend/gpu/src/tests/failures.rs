//! A GPU that drops work or is lost, and values that are not finite.

use serde_json::json;
use shoal_protocol::GpuSpec;

use super::{fused::optimizer, *};

#[test]
fn a_lost_device_is_an_error() {
    let probe = probe(&cnn(), 3, 9, 2);
    let mut workspace = probe.workspace(open(), &GpuSpec::default()).unwrap();
    let mut trainer = GpuTrainer::new(&mut workspace, optimizer(json!({"type": "adam"})), 9).unwrap();
    probe.on_gpu(&mut workspace).unwrap();
    workspace.gpu.device.destroy();
    for _ in 0..2 {
        let error = probe.on_gpu(&mut workspace).unwrap_err();
        assert!(matches!(error, Error::Lost(_)), "{error}");
        let error = trainer.take_steps(&mut workspace, &probe, &[probe.first_step()]).unwrap_err();
        assert!(matches!(error, Error::Lost(_)), "{error}");
    }
}

#[test]
fn work_that_never_ran_fails_every_later_readback() {
    let probe = probe(&cnn(), 3, 9, 2);
    let mut workspace = probe.workspace(open(), &GpuSpec::default()).unwrap();
    let mut trainer = GpuTrainer::new(&mut workspace, optimizer(json!({"type": "adam"})), 9).unwrap();
    workspace.cache_data(&[&probe]).unwrap();
    probe.on_gpu(&mut workspace).unwrap();
    workspace.load(&probe, 0, 0..9);
    drop(workspace.gpu.commands.finish());
    assert!(matches!(trainer.read(&mut workspace, 0, 0, |_| ()), Err(Error::DroppedWork)));
    assert!(matches!(
        trainer.take_steps(&mut workspace, &probe, &[probe.first_step()]),
        Err(Error::DroppedWork)
    ));
    assert!(matches!(probe.on_gpu(&mut workspace), Err(Error::DroppedWork)));
}

#[test]
fn a_nan_in_any_pixel_or_layer_reaches_the_loss_whatever_its_sign() {
    let mut gpu = open();
    for classes in [3, 0] {
        let mut probe = probe(&cnn(), classes, 1, 1);
        let mut workspace = probe.workspace(gpu, &GpuSpec::default()).unwrap();
        let mut check = |probe: &Probe, case: &str| {
            assert!(probe.on_gpu(&mut workspace).unwrap().0.loss.is_nan(), "{case} of {classes} classes");
        };
        for nan in [f32::NAN, -f32::NAN] {
            for pixel in (0..90).step_by(7) {
                let kept = std::mem::replace(&mut probe.features[[0, pixel]], nan);
                check(&probe, &format!("feature {pixel}"));
                probe.features[[0, pixel]] = kept;
            }
            for at in probe.network.layers.clone().iter().flat_map(|layer| layer.bias_range()) {
                let kept = std::mem::replace(&mut probe.weights[at], nan);
                check(&probe, &format!("parameter {at}"));
                probe.weights[at] = kept;
            }
        }
        gpu = workspace.into_gpu();
    }
}

#[test]
fn a_burst_ends_before_its_first_step_that_is_not_finite_with_the_state_of_that_time() {
    let sgd = optimizer(json!({"type": "sgd", "lr": 0.01, "momentum": 0.9}));
    let clipped = optimizer(json!({"type": "adam", "lr": 0.01, "clip_norm": 0.1}));
    let mut gpu = open();
    for (optimizer, failing, has_nan) in
        [(sgd, 20, true), (clipped, 3, true), (sgd, 0, true), (sgd, 17, false)]
    {
        let mut probe = Probe { batch_rows: 2, ..probe(&ModelSpec::mlp(&[7]), 3, 50, 2) };
        let mut steps: Vec<_> = probe.steps(0.01).take(25).collect();
        if has_nan {
            probe.features[[steps[failing].sources().next().unwrap() as usize, 5]] = f32::NAN;
        } else {
            // The loss is finite, and only the update is not.
            steps[failing].lr = 1e300;
        }
        let mut workspace = probe.workspace(gpu, &GpuSpec::default()).unwrap();
        workspace.cache_data(&[&probe]).unwrap();
        let expected = probe.train_sharded(&mut workspace, optimizer, &steps).unwrap();
        assert_eq!(expected.losses.len(), failing);
        assert!(probe.train_fused(&mut workspace, optimizer, &steps).unwrap() == expected, "step {failing}");
        gpu = workspace.into_gpu();
    }
}
