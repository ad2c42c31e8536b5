// Reads the patches of a padded 3×3 convolution straight from the images in `a`, with no im2col buffer.

// Returns the number of pooling windows down and across an image. An odd last row or column is in none.
fn windows() -> vec2<u32> {
    return vec2(params.height, params.width) / 2;
}

// Returns one value of a pixel's patch. Pixels are indexed by (image, window, position in the window), and a
// patch's values by (y, x, channel).
fn patch_value(pixel: u32, value: u32) -> f32 {
    let pooled = windows();
    let window = pixel / 4;
    let tap = value / params.channels;
    // A coordinate of -1 wraps around, so one comparison catches both edges.
    let y = window / pooled.y % pooled.x * 2 + pixel / 2 % 2 + tap / 3 - 1;
    let x = window % pooled.y * 2 + pixel % 2 + tap % 3 - 1;
    if y >= params.height || x >= params.width {
        return 0.0;
    }
    let image = window / (pooled.x * pooled.y);
    return a[((image * params.height + y) * params.width + x) * params.channels + value % params.channels];
}
