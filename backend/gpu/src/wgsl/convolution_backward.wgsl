// A convolution's backward pass. Each input pixel sums the gradients of the nine pixels that read it, times
// their weights.
//
// `a` is the gradient at the output and `aux_in` the pool indices, both (rows, windows, units). `b` is the
// parameters, (9 × channels + 1, units). `c` is the input and `out` its gradient, both (rows, height, width,
// channels).

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = true;

fn left(row: u32, term: u32) -> f32 {
    let image = row / (params.height * params.width);
    let tap = term / params.units;
    // A coordinate of -1 wraps around, so one comparison catches both edges.
    let at = vec2(row / params.width % params.height + 1 - tap / 3, row % params.width + 1 - tap % 3);
    let pooled = windows();
    if any(at / 2 >= pooled) {
        return 0.0;
    }
    let output = ((image * pooled.x + at.x / 2) * pooled.y + at.y / 2) * params.units + term % params.units;
    return select(0.0, a[output], aux_in[output] == at.x % 2 * 2 + at.y % 2);
}

fn right(term: u32, column: u32) -> f32 {
    return b[(term / params.units * params.n + column) * params.units + term % params.units];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    store_masked(row, column, values);
}
