// Unsigned 64-bit integers as (low, high), since not every GPU has them.

alias U64 = vec2<u32>;

fn add64(x: U64, y: U64) -> U64 {
    let low = x.x + y.x;
    return U64(low, x.y + y.y + u32(low < x.x));
}

fn subtract64(x: U64, y: U64) -> U64 {
    return U64(x.x - y.x, x.y - y.y - u32(x.x < y.x));
}

fn is_less64(x: U64, y: U64) -> bool {
    return select(x.y < y.y, x.x < y.x, x.y == y.y);
}

// A shift is by less than 64 bits.
fn shift_left64(x: U64, count: u32) -> U64 {
    let bits = count % 32;
    let low = x.x << bits;
    return select(U64(low, (x.y << bits) | (x.x >> 1 >> (31 - bits))), U64(0, low), count >= 32);
}

fn shift_right64(x: U64, count: u32) -> U64 {
    let bits = count % 32;
    let high = x.y >> bits;
    return select(U64((x.x >> bits) | (x.y << 1 << (31 - bits)), high), U64(high, 0), count >= 32);
}

fn wide_product(x: u32, y: u32) -> U64 {
    let x_halves = vec2(x & 0xffff, x >> 16);
    let y_halves = vec2(y & 0xffff, y >> 16);
    let middle = x_halves * y_halves.yx;
    return add64(add64(x_halves * y_halves, shift_left64(U64(middle.x, 0), 16)), shift_left64(U64(middle.y, 0), 16));
}

fn multiply64(x: U64, y: U64) -> U64 {
    return wide_product(x.x, y.x) + U64(0, x.x * y.y + x.y * y.x);
}
