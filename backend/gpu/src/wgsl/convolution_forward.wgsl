// A convolution's forward pass: the input's patches times the parameters. Each four rows of the product are one pooling
// window. `output` is the pooled result, (rows, windows, units).

// (9 × channels + 1, units)
@group(0) @binding(1) var<storage> parameters: array<f32>;
// The position of each window's largest pixel, or in a tie of the first: (rows, windows, units).
@group(0) @binding(5) var<storage, read_write> pool_indices: array<u32>;

const IS_GRADIENT = false;
const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> vec4<f32> {
    return patch_values(min(row, params.m - 1) / 4, vec4(0u, 1u, 2u, 3u), vec4(term));
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let at = term * params.n + four_from(column, params.n);
    return vec4(parameters[at.x], parameters[at.y], parameters[at.z], parameters[at.w]);
}

fn finish(chunk: u32, row: u32, column: u32, sums: Bits) {
    let values = relu(bitcast<Bits>(bitcast<vec4<f32>>(sums) + parameters[params.k * params.n + column]));
    // After the ReLU the bits are in the order of the values, and a NaN is above them all.
    let largest = max(max(values.x, values.y), max(values.z, values.w));
    let positions = select(vec4(3u), vec4(0u, 1u, 2u, 3u), values == Bits(largest));
    let at = row / 4 * params.n + column;
    output[at] = largest;
    pool_indices[at] = min(min(positions.x, positions.y), positions.z);
}
