// A convolution's backward pass. Each input pixel sums the gradients of the nine pixels that read it, times their
// weights.

// (rows, windows, units)
@group(0) @binding(0) var<storage> grad_output: array<f32>;
// (9 × channels + 1, units)
@group(0) @binding(1) var<storage> parameters: array<f32>;
// (rows, windows, units)
@group(0) @binding(3) var<storage> pool_indices: array<u32>;

fn left(row: u32, term: u32) -> vec4<f32> {
    let pixels = four_from(row, params.m);
    let lines = pixels / params.width;
    let images = lines / params.height;
    let tap = term / params.units;
    // A coordinate of -1 wraps around, so one comparison catches both edges.
    let y = lines - images * params.height + 1 - tap / 3;
    let x = pixels - lines * params.width + 1 - tap % 3;
    let down = params.height / 2;
    let across = params.width / 2;
    let is_pooled = (y / 2 < vec4(down)) & (x / 2 < vec4(across));
    let windows = (images * down + y / 2) * across + x / 2;
    let at = select(vec4(0u), (windows - tap) * params.units + term, is_pooled);
    let chosen = vec4(pool_indices[at.x], pool_indices[at.y], pool_indices[at.z], pool_indices[at.w]);
    let values = vec4(grad_output[at.x], grad_output[at.y], grad_output[at.z], grad_output[at.w]);
    return select(vec4(0.0), values, is_pooled & (chosen == y % 2 * 2 + x % 2));
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let tap = term / params.units;
    let at = (tap * params.n + four_from(column, params.n) - tap) * params.units + term;
    return vec4(parameters[at.x], parameters[at.y], parameters[at.z], parameters[at.w]);
}
