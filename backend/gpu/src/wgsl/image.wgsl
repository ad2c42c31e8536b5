// The patches of a padded 3×3 convolution, read from the images `a` where they are.

// Down and across. An odd last row or column is in none.
fn windows() -> vec2<u32> {
    return vec2(call.height, call.width) / 2;
}

// Pixels are counted by (image, window, place in the window), and a patch's values by (y, x, channel).
fn patch_value(pixel: u32, value: u32) -> f32 {
    let pooled = windows();
    let window = pixel / 4;
    let tap = value / call.channels;
    // Before the edge these wrap around, and so are past the far one.
    let y = window / pooled.y % pooled.x * 2 + pixel / 2 % 2 + tap / 3 - 1;
    let x = window % pooled.y * 2 + pixel % 2 + tap % 3 - 1;
    if y >= call.height || x >= call.width {
        return 0.0;
    }
    let image = window / (pooled.x * pooled.y);
    return a[((image * call.height + y) * call.width + x) * call.channels + value % call.channels];
}
