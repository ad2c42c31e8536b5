// Reads the patches of a padded 3×3 convolution straight from the images, with no im2col buffer.
//
// The convolved pixels are indexed by (image, pooling window, position in the window), and a patch's values by
// (y, x, channel). Each call reads four values, and divides only for what they have in common.

// (rows, height, width, channels)
@group(0) @binding(0) var<storage> images: array<f32>;

// Returns a pooling window's image, and the y and x of its first pixel. An odd last row or column is in no window.
fn window_corner(window: u32) -> vec3<u32> {
    let down = params.height / 2;
    let across = params.width / 2;
    let line = window / across;
    let image = line / down;
    return vec3(image, 2 * (line - image * down), 2 * (window - line * across));
}

// Returns values of the patches of the pixels at these positions in a window.
fn patch_values(window: u32, positions: vec4<u32>, values: vec4<u32>) -> vec4<f32> {
    let corner = window_corner(window);
    let taps = values / params.channels;
    // A coordinate of -1 wraps around, so one comparison catches both edges.
    let y = corner.y + positions / 2 + taps / 3 - 1;
    let x = corner.z + positions % 2 + taps % 3 - 1;
    let is_inside = (y < vec4(params.height)) & (x < vec4(params.width));
    let pixels = (corner.x * params.height + y) * params.width + x;
    let at = select(vec4(0u), (pixels - taps) * params.channels + values, is_inside);
    return select(vec4(0.0), vec4(images[at.x], images[at.y], images[at.z], images[at.w]), is_inside);
}
