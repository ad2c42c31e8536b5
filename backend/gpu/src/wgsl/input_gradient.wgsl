// Ends a backward pass through a layer. `output` is the gradient at the layer's input.

@group(0) @binding(2) var<storage> input: array<f32>;

const IS_GRADIENT = false;
const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = true;

// The ReLU that produced the input masks its gradient. A dropped unit is zero too, so the same mask stops its gradient.
fn finish(chunk: u32, row: u32, column: u32, sums: Bits) {
    let at = four_from(row, params.m) * params.n + column;
    let is_active = vec4(input[at.x], input[at.y], input[at.z], input[at.w]) > vec4(0.0);
    store(at, select(Bits(0), bitcast<Bits>(bitcast<vec4<f32>>(sums) * params.scale), is_active));
}
