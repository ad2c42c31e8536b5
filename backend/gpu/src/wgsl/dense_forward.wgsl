// A dense layer's forward pass: the input times the weights, with the bias and the ReLU.
//
// `a` is the input, (rows, fan_in), `b` the parameters, (fan_in + 1, units), and `out` the output,
// (rows, units).

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    return a[row * params.k + term];
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * params.n + column];
}

fn initial(column: u32) -> f32 {
    return b[params.k * params.n + column];
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    store(0, row, column, select(values, vec4(0.0), (values < vec4(0.0)) & vec4(params.relu != 0)));
}
