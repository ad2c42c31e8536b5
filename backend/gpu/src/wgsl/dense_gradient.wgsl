// A dense layer's parameter gradient: the transposed input, with a row of ones for the bias, times the
// gradient at the output.
//
// `a` is the input, (rows, fan_in), and `b` that gradient, (rows, units). `out` is
// (shards, chunks, fan_in + 1, units).

const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    if row == params.m - 1 {
        return 1.0;
    }
    return a[term * (params.m - 1) + row];
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * params.n + column];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    store(chunk, row, column, values);
}
