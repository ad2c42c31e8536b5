// A dense layer's parameter gradient: the transposed input, with a row of ones for the bias, times the gradient at the
// output. With chunks, `output` is (shards, chunks, fan_in + 1, units).

// (rows, fan_in)
@group(0) @binding(0) var<storage> input: array<f32>;
// (rows, units)
@group(0) @binding(1) var<storage> grad_output: array<f32>;

const IS_GRADIENT = true;
const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> vec4<f32> {
    let fan_in = params.m - 1;
    let at = term * fan_in + four_from(row, fan_in);
    let values = vec4(input[at.x], input[at.y], input[at.z], input[at.w]);
    return select(values, vec4(1.0), four_from(row, params.m) == vec4(fan_in));
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let at = term * params.n + four_from(column, params.n);
    return vec4(grad_output[at.x], grad_output[at.y], grad_output[at.z], grad_output[at.w]);
}

fn finish(chunk: u32, row: u32, column: u32, sums: Bits) {
    deliver((chunk * params.m + four_from(row, params.m)) * params.n + column, sums);
}
