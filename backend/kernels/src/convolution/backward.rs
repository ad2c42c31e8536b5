//! The backward pass. Pooling lets the gradient through to one pixel in four and the ReLU to fewer still, so
//! both of its products are sums over a list of what is not zero.

use bytemuck::{Pod, Zeroable};
use pulp::{Simd, WithSimd};

use super::Convolution;
use crate::{
    PAGE, Pages,
    team::carve,
    tile::{put, vector, vectors},
};

/// The patch at `start`, times `factor`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Term {
    start: u32,
    factor: f32,
}

/// Values in which a patch's three runs are `stride` apart.
struct Patches<Values> {
    values: Values,
    stride: usize,
}

/// Adds the sum of the terms to the patch at the start of `to`. Gives the sum of their factors.
#[inline(always)]
fn add_terms<S: Simd>(
    simd: S,
    terms: &[Term],
    run: usize,
    from: Patches<&[f32]>,
    to: Patches<&mut [f32]>,
) -> f32 {
    let (mut done, mut factors) = (0, 0.0);
    while done < run && !terms.is_empty() {
        let from = Patches { values: &from.values[done..], stride: from.stride };
        let to = Patches { values: &mut to.values[done..], stride: to.stride };
        let count;
        (count, factors) = match (run - done) / S::F32_LANES {
            6.. if const { vectors::<S>() == 4 } => (6, add_vectors::<S, 6>(simd, terms, from, to)),
            4.. => (4, add_vectors::<S, 4>(simd, terms, from, to)),
            2.. => (2, add_vectors::<S, 2>(simd, terms, from, to)),
            _ => (1, add_vectors::<S, 1>(simd, terms, from, to)),
        };
        done += count * S::F32_LANES;
    }
    factors
}

/// The first `V` vectors of each run, in registers.
#[inline(always)]
fn add_vectors<S: Simd, const V: usize>(
    simd: S,
    terms: &[Term],
    from: Patches<&[f32]>,
    to: Patches<&mut [f32]>,
) -> f32 {
    let (mut sums, mut factors, length) = ([[simd.splat_f32s(0.0); V]; 3], 0.0, V * S::F32_LANES);
    let reach = from.values.len() - 2 * from.stride;
    let runs = [0, 1, 2].map(|y| &from.values[y * from.stride..][..reach]);
    for term in terms {
        let (start, factor) = (term.start as usize, simd.splat_f32s(term.factor));
        for y in 0..3 {
            let run = &runs[y][start..start + length];
            for v in 0..V {
                sums[y][v] = simd.mul_add_e_f32s(factor, vector::<S>(&run[v * S::F32_LANES..]), sums[y][v]);
            }
        }
        factors += term.factor;
    }
    for y in 0..3 {
        let run = &mut to.values[y * to.stride..][..length];
        for v in 0..V {
            let to = &mut run[v * S::F32_LANES..];
            put::<S>(to, simd.add_f32s(vector::<S>(to), sums[y][v]));
        }
    }
    factors
}

/// For the units from `first` on: each one's sum of the input's patches at its winners.
pub struct Gradient<'a> {
    pub layer: Convolution,
    pub first: usize,
    pub input: &'a [f32],
    pub delta: &'a [f32],
    pub winners: &'a [u8],
    pub sums: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl Gradient<'_> {
    pub fn needs(layer: Convolution) -> [usize; 3] {
        [layer.padded(), 4 * layer.output().pixels(), 2 * layer.output().pixels()]
    }
}

impl WithSimd for Gradient<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, first, input, delta, winners, sums, scratch } = self;
        let [padded, corners, terms] = carve(scratch, Self::needs(layer));
        let (corners, terms): (_, &mut [Term]) = (layer.corners(corners), bytemuck::cast_slice_mut(terms));
        let (run, outputs) = (layer.run(), layer.output().values());
        padded.fill(0.0);
        sums.fill(0.0);

        let deltas = delta.chunks_exact(outputs).zip(winners.chunks_exact(outputs));
        for (image, (delta, winners)) in input.chunks_exact(layer.image.values()).zip(deltas) {
            layer.pad(image, padded);
            for (unit, record) in (first..).zip(sums.chunks_exact_mut(layer.record())) {
                let mut count = 0;
                for (window, corners) in corners.iter().enumerate() {
                    let (factor, winner) =
                        (delta[window * layer.units + unit], winners[window * layer.units + unit]);
                    terms[count] = Term { start: corners[usize::from(winner & 3)], factor };
                    count += usize::from(factor != 0.0);
                }
                let from = Patches { values: &*padded, stride: layer.stride() };
                record[3 * run] +=
                    add_terms(simd, &terms[..count], run, from, Patches { values: record, stride: run });
            }
        }
    }
}

/// For each pixel: the sum of the weights of the units that it won, added to its patch of the input's gradient.
pub struct Backward<'a> {
    pub layer: Convolution,
    pub parameters: Pages<'a>,
    pub delta: &'a [f32],
    pub winners: &'a [u8],
    pub input: &'a [f32],
    pub before: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl Backward<'_> {
    pub fn needs(layer: Convolution) -> [usize; 4] {
        [layer.sums(), layer.padded(), 4 * layer.output().pixels(), 4 * 2 * layer.units]
    }
}

impl WithSimd for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { layer, parameters, delta, winners, input, before, scratch } = self;
        let [weights, padded, corners, terms] = carve(scratch, Self::needs(layer));
        let (corners, terms): (_, &mut [Term]) = (layer.corners(corners), bytemuck::cast_slice_mut(terms));
        let (units, run, record) = (layer.units, layer.run(), layer.record());
        assert!(units < 1 << 16, "convolution: {units} units");
        weights.fill(0.0);
        for row in 0..layer.fan_in() {
            let column = weights[layer.place_in_record(row)..].iter_mut().step_by(record);
            (row * units..)
                .zip(column)
                .for_each(|(place, weight)| *weight = parameters[place / PAGE][place % PAGE]);
        }

        let (inputs, row) = (layer.image.values(), layer.image.width * layer.image.channels);
        let mut windows = delta.chunks_exact(units).zip(winners.chunks_exact(units));
        for (input, before) in input.chunks_exact(inputs).zip(before.chunks_exact_mut(inputs)) {
            padded.fill(0.0);
            for (corners, (delta, winners)) in corners.iter().zip(&mut windows) {
                // Four counts in one register, since counts in memory would wait for each other.
                let mut counts = 0u64;
                let count = |counts: u64, pixel: usize| usize::from((counts >> (16 * pixel)) as u16);
                for (unit, (&factor, winner)) in delta.iter().zip(winners).enumerate() {
                    let pixel = usize::from(winner & 3);
                    terms[pixel * units + count(counts, pixel)] =
                        Term { start: (unit * record) as u32, factor };
                    counts += u64::from(factor.to_bits() << 1 != 0) << (16 * pixel);
                }
                for pixel in 0..4 {
                    let to =
                        Patches { values: &mut padded[corners[pixel] as usize..], stride: layer.stride() };
                    let terms = &terms[pixel * units..][..count(counts, pixel)];
                    add_terms(simd, terms, run, Patches { values: &*weights, stride: run }, to);
                }
            }
            for (sums, (input, before)) in
                layer.interior(padded).zip(input.chunks_exact(row).zip(before.chunks_exact_mut(row)))
            {
                for ((before, input), sum) in before.iter_mut().zip(input).zip(&*sums) {
                    *before = if *input > 0.0 { *sum } else { 0.0 };
                }
            }
        }
    }
}
