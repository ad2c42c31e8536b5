// The gradient at the output, `a`, times the transposed weights, `b`.

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = true;

fn left(row: u32, term: u32) -> f32 {
    return a[row * call.k + term];
}

fn right(term: u32, column: u32) -> f32 {
    return b[column * call.k + term];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    store_masked(row, column, values);
}
