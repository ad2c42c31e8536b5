// Arithmetic on f64 values that are not negative, in integers. The host sums losses and squared gradients in f64, and
// these give its bits on any GPU.
//
// A `Double`'s significand has its 53 bits from bit 62 down. Its exponent has room for any sum of f32 products.

const DOUBLE_ZERO = Double(0, 0, -100000);

fn significand(x: Double) -> U64 {
    return U64(x.low, x.high);
}

// Shifts right, and sets the last bit if any that is lost was set, so that rounding can tell a tie from more.
fn shift_right_sticky(x: U64, count: u32) -> U64 {
    let shifted = shift_right64(x, count);
    return shifted | U64(u32(any(shift_left64(shifted, count) != x)), 0);
}

// Rounds `value` × 2^`exponent` to the nearest, and a tie to the even one.
fn round_double(value: U64, exponent: i32) -> Double {
    if all(value == U64(0)) {
        return DOUBLE_ZERO;
    }
    let zeros = select(countLeadingZeros(value.y), 32 + countLeadingZeros(value.x), value.y == 0);
    let aligned = shift_right_sticky(shift_left64(value, zeros), 1);
    let sum = add64(aligned, U64(0x1ff + (aligned.x >> 10) % 2, 0));
    let carry = sum.y >> 31;
    return Double(sum.x & ~0x3ffu, sum.y >> carry, exponent + 1 - i32(zeros) + i32(carry));
}

// Returns the product of the magnitudes of two finite f32s, which is exact.
fn exact_product(factors: vec2<u32>) -> Double {
    let biased = (factors & vec2(MAGNITUDE)) >> vec2(23u);
    let integers = (factors & vec2(FRACTION)) | select(vec2(MIN_NORMAL), vec2(0u), biased == vec2(0u));
    return round_double(wide_product(integers.x, integers.y), i32(max(biased.x, 1) + max(biased.y, 1)) - 300);
}

fn add_doubles(x: Double, y: Double) -> Double {
    let is_x_larger = x.exponent > y.exponent;
    let larger = select(significand(y), significand(x), is_x_larger);
    let smaller = select(significand(x), significand(y), is_x_larger);
    let aligned = shift_right_sticky(smaller, u32(min(abs(x.exponent - y.exponent), 63)));
    return round_double(add64(larger, aligned), max(x.exponent, y.exponent));
}

fn with_remainder(value: U64, remainder: U64) -> U64 {
    return value | U64(u32(any(remainder != U64(0))), 0);
}

// This is long division. `y` must not be zero.
fn divide_doubles(x: Double, y: Double) -> Double {
    var remainder = significand(x);
    var quotient = U64(0);
    for (var bit = 0; bit < 62; bit++) {
        let fits = !is_less64(remainder, significand(y));
        quotient = shift_left64(quotient, 1) | U64(u32(fits), 0);
        remainder = shift_left64(select(remainder, subtract64(remainder, significand(y)), fits), 1);
    }
    return round_double(with_remainder(quotient, remainder), x.exponent - y.exponent - 61);
}

// This finds one bit of the root for each two of the significand, followed by 56 zeros.
fn double_square_root(x: Double) -> Double {
    let is_odd = x.exponent & 1;
    var square = shift_right64(significand(x), u32(is_odd));
    var remainder = U64(0);
    var root = U64(0);
    for (var bit = 0; bit < 60; bit++) {
        remainder = shift_left64(remainder, 2) | U64(square.y >> 30, 0);
        square = shift_left64(square, 2);
        let trial = shift_left64(root, 2) | U64(1, 0);
        let fits = !is_less64(remainder, trial);
        remainder = select(remainder, subtract64(remainder, trial), fits);
        root = shift_left64(root, 1) | U64(u32(fits), 0);
    }
    return round_double(with_remainder(root, remainder), (x.exponent + is_odd) / 2 - 28);
}

// Rounds a value that is not zero to f32, and returns it four times.
fn narrowed(x: Double) -> Bits {
    let high = x.high | u32(x.low != 0);
    return scaled(vec4(f32((high + 0x3f + (high >> 7) % 2) >> 7)), vec4(x.exponent + 39));
}
