// Arithmetic on f32 with the bits that the CPU's kernels give: each result is rounded to the nearest, and a denormal one is
// zero.
//
// WGSL promises less. A driver may fuse a product with a sum, reorder sums, and be a few units off in a quotient or a
// root. So values travel as integers, which no driver may rearrange, and quotients and roots are corrected with integers.
// An operand that is not finite always gives a result that is not.

fn exponents(values: Bits) -> vec4<i32> {
    return vec4<i32>((values & Bits(MAGNITUDE)) >> vec4(23u)) - 127;
}

// Returns integers from 2^23 up to 2^24.
fn significands(values: Bits) -> vec4<u32> {
    return (values & Bits(FRACTION)) | Bits(MIN_NORMAL);
}

// Returns `values` × 2^`powers`, where each of the values is positive and normal.
fn scaled(values: vec4<f32>, powers: vec4<i32>) -> Bits {
    let bits = bitcast<Bits>(values);
    let biased = vec4<i32>(bits >> vec4(23u)) + powers;
    let normal = (bits & Bits(FRACTION)) | (vec4<u32>(biased) << vec4(23u));
    return select(select(normal, Bits(0), biased <= vec4(0)), Bits(INFINITY), biased >= vec4(255));
}

fn signed_result(magnitudes: Bits, signs: Bits, is_zero: vec4<bool>, is_valid: vec4<bool>) -> Bits {
    return select(Bits(NAN), select(magnitudes, Bits(0), is_zero) | (signs & Bits(SIGN)), is_valid);
}

// Neither operand may be denormal.
fn add(x: Bits, y: Bits) -> Bits {
    return select(Bits(NAN), add_sums(x, y), are_finite(x) & are_finite(y));
}

fn subtract(x: Bits, y: Bits) -> Bits {
    return add(x, y ^ Bits(SIGN));
}

fn multiply(x: Bits, y: Bits) -> Bits {
    let one = Bits(0x3f800000u);
    let product = bitcast<vec4<f32>>((x & Bits(FRACTION)) | one) * bitcast<vec4<f32>>((y & Bits(FRACTION)) | one);
    let magnitudes = scaled(product, exponents(x) + exponents(y));
    return signed_result(magnitudes, x ^ y, are_zero(x) | are_zero(y), are_finite(x) & are_finite(y));
}

// An estimate of a 25-bit result is lowered by this much, which is more than any driver's error. The remainder is then
// positive and fits in 32 bits, so it can be computed with products that wrap around.
const MARGIN = 24u;

// Rounds away the last bit of a truncated quotient or root. Neither is ever exactly halfway between two floats.
fn rounded(truncated: vec4<u32>) -> vec4<f32> {
    return vec4<f32>((truncated + 1) / 2);
}

fn divide(x: Bits, y: Bits) -> Bits {
    let dividend = significands(x);
    let divisor = significands(y);
    let shift = select(vec4(24u), vec4(25u), dividend < divisor);
    let estimate = vec4<u32>(vec4<f32>(dividend) / vec4<f32>(divisor) * vec4<f32>(vec4(1u) << shift)) - MARGIN;
    let quotient = estimate + ((dividend << shift) - estimate * divisor) / divisor;
    let magnitudes = scaled(rounded(quotient), exponents(x) - exponents(y) + 1 - vec4<i32>(shift));
    return signed_result(magnitudes, x ^ y, are_zero(x), are_finite(x) & are_finite(y) & !are_zero(y));
}

fn square_root(x: Bits) -> Bits {
    let shift = 25 + vec4<u32>(exponents(x) & vec4(1));
    let square = significands(x) << shift;
    let estimate = vec4<u32>(sqrt(vec4<f32>(significands(x)) * vec4<f32>(vec4(1u) << shift))) - MARGIN;
    // One step of Newton's method gives the truncated root, or one more.
    let improved = estimate + (square - estimate * estimate) / (2 * estimate);
    let root = improved - ((square - improved * improved) >> vec4(31u));
    let magnitudes = scaled(rounded(root), (exponents(x) - 21 - vec4<i32>(shift)) >> vec4(1u));
    return signed_result(magnitudes, x, are_zero(x), (x < Bits(INFINITY)) | are_zero(x));
}
