//! The forward pass: tiles of patches times panels of weights, pooled while they are in the nearest cache.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Convolution;
use crate::{
    Pages, pages,
    team::carve,
    tile::{self, ROWS, Sums, Tile, WIDEST, cut, load, store, width},
};

/// This many windows are two tiles of pixels.
const WINDOWS: usize = ROWS / 2;

pub struct Forward<'a> {
    pub layer: Convolution,
    pub parameters: Pages<'a>,
    pub input: &'a [f32],
    pub output: &'a mut [f32],
    pub winners: &'a mut [u8],
    pub scratch: &'a mut [f32],
}

impl Forward<'_> {
    pub fn needs(layer: Convolution) -> [usize; 3] {
        let panels = (layer.fan_in() + 1) * layer.units.next_multiple_of(WIDEST);
        [panels, layer.padded(), 4 * layer.output().pixels().next_multiple_of(WINDOWS)]
    }
}

impl WithSimd for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, parameters, input, output, winners, scratch } = self;
        let [panels, padded, corners] = carve(scratch, Self::needs(layer));
        let (corners, depth, outputs) = (layer.corners(corners), layer.fan_in() + 1, layer.output().values());
        padded.fill(0.0);
        tile::pack::<S>(depth, 0..layer.units, panels, |k, unit, to| {
            pages::read(parameters, k * layer.units + unit, to)
        });

        let results = output.chunks_exact_mut(outputs).zip(winners.chunks_exact_mut(outputs));
        for (image, (output, winners)) in input.chunks_exact(layer.image.values()).zip(results) {
            layer.pad(image, padded);
            for (units, panel) in
                cut(0..layer.units, width::<S>()).zip(panels.chunks_exact(depth * width::<S>()))
            {
                tile::compute(
                    simd,
                    ROWS,
                    units.len(),
                    Part { layer, padded, corners, panel, units, output, winners },
                );
            }
        }
    }
}

/// Some units of one image.
struct Part<'a> {
    layer: Convolution,
    padded: &'a [f32],
    corners: &'a [[u32; 4]],
    panel: &'a [f32],
    units: Range<usize>,
    output: &'a mut [f32],
    winners: &'a mut [u8],
}

impl Tile for Part<'_> {
    #[inline(always)]
    fn compute<S: Simd, const R: usize, const V: usize>(self, simd: S) {
        let Self { layer, padded, corners, panel, units, output, winners } = self;
        let (run, stride) = (3 * layer.image.channels, layer.stride());
        let bias: [_; V] = load(simd, &panel[layer.fan_in() * width::<S>()..][..V * S::F32_LANES]);
        let mut results = output.chunks_exact_mut(layer.units).zip(winners.chunks_exact_mut(layer.units));
        let mut convolved = [[bias; 4]; WINDOWS];

        for corners in corners.as_chunks::<WINDOWS>().0 {
            let tiles = convolved.as_flattened_mut().as_chunks_mut::<R>().0;
            for (corners, done) in corners.as_flattened().as_chunks::<R>().0.iter().zip(tiles) {
                let mut sums: Sums<S, R, V> = [bias; R];
                for y in 0..3 {
                    let mut runs = [&padded[..run]; R];
                    (0..R).for_each(|r| runs[r] = &padded[corners[r] as usize + y * stride..][..run]);
                    tile::chain(simd, &mut sums, run, |r, k| runs[r][k], &panel[y * run * width::<S>()..]);
                }
                *done = sums;
            }
            for (window, (output, winners)) in convolved.iter().zip(&mut results) {
                pool(simd, window, &mut output[units.clone()], &mut winners[units.clone()]);
            }
        }
    }
}

/// The ReLU, and the largest of a window.
#[inline(always)]
fn pool<S: Simd, const V: usize>(simd: S, window: &Sums<S, 4, V>, output: &mut [f32], winners: &mut [u8]) {
    let (mut largest, mut places) = ([simd.splat_f32s(0.0); V], [simd.splat_u32s(0); V]);
    for v in 0..V {
        for (place, pixel) in (0..).zip(window) {
            let wins = simd.greater_than_f32s(pixel[v], largest[v]);
            largest[v] = simd.select_f32s(wins, pixel[v], largest[v]);
            places[v] = simd.select_u32s(wins, simd.splat_u32s(place), places[v]);
        }
    }
    store(simd, output, largest);
    let narrow = |to: &mut [u8]| {
        to.iter_mut().zip(bytemuck::cast_slice::<_, u32>(&places)).for_each(|(to, place)| *to = *place as u8)
    };
    // With a constant length, this is one instruction a vector.
    match winners.get_mut(..V * S::F32_LANES) {
        Some(whole) => narrow(whole),
        None => narrow(winners),
    }
}
