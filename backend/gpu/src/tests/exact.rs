//! The shaders' exact arithmetic gives IEEE 754's results, on random operands and on those at the edges.

use bytemuck::Zeroable;

use super::*;
use crate::{
    fused::Double,
    shaders::{Shader, ShaderParams},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Operands {
    singles: [f32; 2],
    doubles: [Double; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Results {
    singles: [f32; 5],
    doubles: [Double; 4],
}

/// Returns `count` random bits. They are often nearly all zeros or ones, which makes ties and carries likely.
fn fraction(rng: &mut Rng, count: u32) -> u64 {
    let sparse = 1 << rng.u32(..count) & rng.u64(..) | rng.u64(..4);
    [rng.u64(..), rng.u64(..), sparse, !sparse][rng.usize(..4)] & ((1 << count) - 1)
}

fn single(rng: &mut Rng) -> f32 {
    let exponent = [rng.u32(..256), rng.u32(120..135), rng.u32(..3), rng.u32(62..66)][rng.usize(..4)];
    f32::from_bits(rng.u32(..2) << 31 | exponent << 23 | fraction(rng, 23) as u32)
}

fn double(rng: &mut Rng) -> f64 {
    f64::from_bits(rng.u64(980..1060) << 52 | fraction(rng, 52))
}

/// Rounds as the CPU's kernels do. An f64 has enough bits for rounding twice to make no difference.
fn rounded(exact: f64) -> f32 {
    let is_tiny = ((exact * 4.0) as f32).abs() < 4.0 * f32::MIN_POSITIVE;
    if is_tiny { 0f32.copysign(exact as f32) } else { exact as f32 }
}

#[test]
fn each_operation_is_correctly_rounded_and_passes_on_what_is_not_finite() {
    let rng = &mut Rng::with_seed(3);
    let cases: Vec<_> =
        (0..300_000).map(|_| ([single(rng), single(rng)], [double(rng), double(rng)])).collect();
    let operands =
        cases.iter().map(|&(singles, doubles)| Operands { singles, doubles: doubles.map(Double::new) });
    let mut gpu = open();
    let values = cases.len() * size_of::<Results>() / 4;
    let (input, output) = (gpu.upload(&operands.collect::<Vec<_>>()), gpu.poisoned(values));
    gpu.commands.dispatch(
        Shader::ExactTest,
        ShaderParams::sized(cases.len(), 1),
        &[Some(&input)],
        &[Some(&output)],
    );

    for (&(singles, [a, b]), results) in cases.iter().zip(gpu.read::<Results>(&output, values)) {
        let [x, y] =
            singles.map(|value| f64::from(if value.is_subnormal() { 0f32.copysign(value) } else { value }));
        let are_finite = x.is_finite() && y.is_finite();
        let expected =
            [(x + y, are_finite), (x * y, are_finite), (x / y, are_finite), (x.sqrt(), true), (a, true)];
        for (operation, (got, (exact, is_valid))) in results.singles.into_iter().zip(expected).enumerate() {
            let expected = rounded(exact);
            let agrees = if is_valid && expected.is_finite() {
                got.to_bits() == expected.to_bits()
            } else {
                !got.is_finite()
            };
            assert!(
                agrees,
                "operation {operation} of {x:e}, {y:e} or {a:e} gave {got:e}, and not {expected:e}"
            );
        }
        let [sum, quotient, root, product] = results.doubles.map(Double::value);
        assert_eq!([sum, quotient, root], [a + b, a / b, a.sqrt()], "{a:e}, {b:e}");
        assert!(
            !are_finite || product == (f64::from(singles[0]) * f64::from(singles[1])).abs(),
            "{singles:?}"
        );
    }
}
