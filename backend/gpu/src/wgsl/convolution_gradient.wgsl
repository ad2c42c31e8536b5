// Transposed patches of the input `a`, with a row of ones for the bias, times the gradient `b` at each window's winner.

const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    if row == call.m - 1 {
        return 1.0;
    }
    return patch_value(term, row);
}

fn right(term: u32, column: u32) -> f32 {
    let output = term / 4 * call.n + column;
    return select(0.0, b[output], tags[output] == term % 4);
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    store(run, row, column, values);
}
