// A dense layer's forward pass: the input times the weights, with the bias, the ReLU and the dropout. `output` is
// (rows, units).

// (rows, fan_in)
@group(0) @binding(0) var<storage> input: array<f32>;
// (fan_in + 1, units)
@group(0) @binding(1) var<storage> parameters: array<f32>;
@group(0) @binding(2) var<storage> metadata: array<RowMetadata>;

const IS_GRADIENT = false;
const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> vec4<f32> {
    let at = four_from(row, params.m) * params.k + term;
    return vec4(input[at.x], input[at.y], input[at.z], input[at.w]);
}

fn right(term: u32, column: u32) -> vec4<f32> {
    let at = term * params.n + four_from(column, params.n);
    return vec4(parameters[at.x], parameters[at.y], parameters[at.z], parameters[at.w]);
}

// This is the hash of the CPU's dropout, so that both devices drop the same units.
fn hash(value: vec4<u32>) -> vec4<u32> {
    let once = (value ^ (value >> vec4(16u))) * 0x7feb352du;
    let twice = (once ^ (once >> vec4(15u))) * 0x846ca68bu;
    return twice ^ (twice >> vec4(16u));
}

// A value that is not finite is never dropped, so that it reaches the loss.
fn dropout(rows: vec4<u32>, column: u32, values: Bits) -> Bits {
    let at = params.offset + rows;
    let seeds = vec4(metadata[at.x].seed, metadata[at.y].seed, metadata[at.z].seed, metadata[at.w].seed);
    let is_kept = hash(hash(seeds + params.layer) ^ vec4(column)) >= vec4(params.threshold);
    let scaled = bitcast<Bits>(bitcast<vec4<f32>>(values) * params.scale);
    return select(values, select(Bits(0), scaled, is_kept), are_finite(values));
}

fn finish(chunk: u32, row: u32, column: u32, sums: Bits) {
    let rows = four_from(row, params.m);
    var values = bitcast<Bits>(bitcast<vec4<f32>>(sums) + parameters[params.k * params.n + column]);
    if params.relu != 0 {
        values = relu(values);
    }
    if params.scale != 0.0 {
        values = dropout(rows, column, values);
    }
    store(rows * params.n + column, values);
}
