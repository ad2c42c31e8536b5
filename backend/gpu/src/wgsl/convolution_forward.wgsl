// Patches of the input `a` times the parameters `b`. Four rows are a window, which is pooled, and `marks` keeps its
// winner: the first, in a tie.

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = false;

fn left(row: u32, term: u32) -> f32 {
    return patch_value(row, term);
}

fn right(term: u32, column: u32) -> f32 {
    return b[term * call.n + column];
}

fn initial(column: u32) -> f32 {
    return b[call.k * call.n + column];
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    var best = 0u;
    for (var pixel = 1u; pixel < 4; pixel++) {
        best = select(best, pixel, values[pixel] > values[best]);
    }
    let at = row / 4 * call.n + column;
    out[at] = relu(values[best]);
    marks[at] = best;
}
