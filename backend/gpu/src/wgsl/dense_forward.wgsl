// The input `a` times the parameters `b`, with the bias and the ReLU.

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    return a[row * call.k + term];
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * call.n + column];
}

fn initial(column: u32) -> f32 {
    return b[call.k * call.n + column];
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    store(0, row, column, select(values, vec4(0.0), (values < vec4(0.0)) & vec4(call.relu != 0)));
}
