//! Tests of a worker's tasks: their bits and their memory.

use shoal_kernels::add;
use shoal_protocol::{GpuSpec, ShardRange};

use super::*;
use crate::{probe::Piece, shaders::Tile};

#[test]
fn a_pass_with_dropout_and_class_weights_agrees_with_the_cpus_whatever_is_in_flight() {
    let mut probe = probe(&cnn(), 3, 39, 8);
    let mut gpu = open();
    let mut bytes = 0;
    for (along_tree, transfers_in_flight) in [(false, 1), (true, 1), (true, 2), (true, 16)] {
        probe.summation.along_tree = along_tree;
        let (expected_score, expected) = probe.on_cpu();
        let mut workspace =
            probe.workspace(gpu, &GpuSpec { transfers_in_flight, ..GpuSpec::default() }).unwrap();
        let (score, gradient) = probe.on_gpu(&mut workspace).unwrap();
        assert!(gradient.iter().filter(|value| value.abs() > 0.01).count() > 200);
        assert_close(&gradient, expected, "the gradient");
        assert_close(&[score.loss as f32], [expected_score.loss], "the loss");
        assert!(std::mem::replace(&mut bytes, workspace.bytes) < workspace.bytes);
        gpu = workspace.into_gpu();
    }
}

#[test]
fn a_piece_has_the_bits_of_its_shards_computed_alone_with_any_tile() {
    fn tree(alone: &[Piece], node: ShardRange) -> Piece {
        if node.len() == 1 {
            return alone[node.start as usize].clone();
        }
        let mut left = tree(alone, node.halves().0);
        let right = tree(alone, node.halves().1);
        left.0 += right.0;
        add(&mut left.1, &right.1);
        left
    }

    // The cases have shards of two chunks and of one, more shards than one dispatch sums, more shards than rows, and
    // shards on both sides of the length that a dense layer sums in one chain.
    let mut gpu = open();
    for (rows, shards) in [(97, 3), (39, 8), (45, 7), (50, 19), (3, 5), (769, 3)] {
        let probe = probe(&cnn(), 3, rows, shards);
        let mut workspace = probe.workspace(gpu, &GpuSpec::default()).unwrap();
        let mut pieces = |range, tile| {
            workspace.gpu.tile = Some(tile);
            probe.pieces(&mut workspace, &probe.weights, &probe.first_step(), range).unwrap()
        };
        let alone: Vec<_> =
            (0..shards).flat_map(|shard| pieces(ShardRange::new(shard, shard + 1), Tile::Small)).collect();
        for range in
            [(0, shards), (1, shards), (1, shards - 1)].map(|(start, end)| ShardRange::new(start, end))
        {
            let expected: Vec<_> = probe.summation.pieces(range).map(|node| tree(&alone, node)).collect();
            for tile in [Tile::Small, Tile::Large] {
                assert!(pieces(range, tile) == expected, "{range} of {shards}, with {tile:?} tiles");
            }
        }
        gpu = workspace.into_gpu();
    }
}

#[test]
fn data_that_is_cached_in_several_buffers_gives_the_bits_of_data_from_the_host() {
    let probe = probe(&cnn(), 3, 39, 8);
    let mut workspace = probe.workspace(open(), &GpuSpec::default()).unwrap();
    let expected = probe.on_gpu(&mut workspace).unwrap();
    workspace.gpu.max_buffer_values = 7 * 90 + 1;
    workspace.cache_data(&[&probe, &probe]).unwrap();
    assert!(workspace.has_cached_data());
    // Another batch overwrites the features that the host has sent.
    probe
        .pieces(&mut workspace, &probe.weights, &probe.steps(0.0).nth(1).unwrap(), probe.summation.root())
        .unwrap();
    assert!(probe.on_gpu(&mut workspace).unwrap() == expected);
}

#[test]
#[should_panic(expected = "GPU forward: `parameters` has 3 values, and needs [19, 3]")]
fn weights_of_another_shape_are_refused() {
    probe(&cnn(), 3, 1, 1).workspace(open(), &GpuSpec::default()).unwrap().write_weights(0, &[&[0.0; 3]]);
}

#[test]
fn what_does_not_fit_is_refused_with_its_size() {
    let probe = probe(&cnn(), 3, 9, 2);
    let spec = GpuSpec { memory_limit_bytes: Some(1000), ..GpuSpec::default() };
    assert!(matches!(probe.workspace(open(), &spec), Err(Error::OverLimit { .. })));
    let huge = GpuWorkspace::new(open(), probe.network, probe.summation, 1 << 30, &GpuSpec::default());
    assert!(matches!(huge, Err(Error::ArrayTooLarge { .. })));
}
