// A convolution's parameter gradient: the input's transposed patches, with a row of ones for the bias, times
// the gradient at each pixel that pooling selected.
//
// `a` is the input, (rows, height, width, channels). `b` is the gradient at the output and `aux_in` the pool
// indices, both (rows, windows, units). `out` is (shards, chunks, 9 × channels + 1, units).

const LEFT_ALONG_TERMS = false;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    if row == params.m - 1 {
        return 1.0;
    }
    return patch_value(term, row);
}

fn right(term: u32, column: u32) -> f32 {
    let output = term / 4 * params.n + column;
    return select(0.0, b[output], aux_in[output] == term % 4);
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    store(chunk, row, column, values);
}
