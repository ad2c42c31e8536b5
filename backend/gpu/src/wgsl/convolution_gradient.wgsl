// A convolution's parameter gradient: the input's transposed patches, with a row of ones for the bias, times the
// gradient at each pixel that pooling selected. `output` is (shards, chunks, 9 × channels + 1, units).

// (rows, windows, units)
@group(0) @binding(1) var<storage> grad_output: array<f32>;
// (rows, windows, units)
@group(0) @binding(2) var<storage> pool_indices: array<u32>;

const IS_GRADIENT = true;
const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> vec4<f32> {
    let fan_in = params.m - 1;
    let values = patch_values(term / 4, vec4(term % 4), four_from(row, fan_in));
    return select(values, vec4(1.0), four_from(row, params.m) == vec4(fan_in));
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let at = term / 4 * params.n + four_from(column, params.n);
    let chosen = vec4(pool_indices[at.x], pool_indices[at.y], pool_indices[at.z], pool_indices[at.w]);
    let values = vec4(grad_output[at.x], grad_output[at.y], grad_output[at.z], grad_output[at.w]);
    return select(vec4(0.0), values, chosen == vec4(term % 4));
}

fn finish(chunk: u32, row: u32, column: u32, sums: Bits) {
    store((chunk * params.m + four_from(row, params.m)) * params.n + column, sums);
}
