// A dense layer's backward pass: the gradient at the output times the transposed weights.

// (rows, units)
@group(0) @binding(0) var<storage> grad_output: array<f32>;
// (fan_in + 1, units)
@group(0) @binding(1) var<storage> parameters: array<f32>;

fn left(row: u32, term: u32) -> vec4<f32> {
    let at = four_from(row, params.m) * params.k + term;
    return vec4(grad_output[at.x], grad_output[at.y], grad_output[at.z], grad_output[at.w]);
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let at = four_from(column, params.n) * params.k + term;
    return vec4(parameters[at.x], parameters[at.y], parameters[at.z], parameters[at.w]);
}
