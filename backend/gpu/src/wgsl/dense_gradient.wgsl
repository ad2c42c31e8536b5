// The transposed input `a`, with a row of ones for the bias, times the gradient at the output, `b`.

const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    if row == call.m - 1 {
        return 1.0;
    }
    return a[term * (call.m - 1) + row];
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * call.n + column];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    store(run, row, column, values);
}
