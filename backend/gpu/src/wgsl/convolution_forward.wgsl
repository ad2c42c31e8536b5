// A convolution's forward pass: the input's patches times the parameters. Each four rows of the product are
// one pooling window.
//
// `a` is the input, (rows, height, width, channels), and `b` the parameters, (9 × channels + 1, units). `out`
// is the pooled output and `aux_out` the index of each window's largest pixel, both (rows, windows, units).
// In a tie the first pixel is taken.

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    return patch_value(row, term);
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * params.n + column];
}

fn initial(column: u32) -> f32 {
    return b[params.k * params.n + column];
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    var best = 0u;
    for (var pixel = 1u; pixel < 4; pixel++) {
        best = select(best, pixel, values[pixel] > values[best]);
    }
    let at = row / 4 * params.n + column;
    out[at] = relu(values[best]);
    aux_out[at] = best;
}
