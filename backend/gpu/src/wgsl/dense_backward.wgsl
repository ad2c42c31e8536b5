// A dense layer's backward pass: the gradient at the output times the transposed weights.
//
// `a` is that gradient, (rows, units), and `b` the parameters, (fan_in + 1, units). `c` is the input and
// `out` its gradient, both (rows, fan_in).

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = true;

fn left(row: u32, term: u32) -> f32 {
    return a[row * params.k + term];
}

fn right(term: u32, column: u32) -> f32 {
    return b[column * params.k + term];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    store_masked(row, column, values);
}
