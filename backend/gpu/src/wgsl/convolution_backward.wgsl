// For each pixel of the input: the gradients `a` of the nine pixels that read it, times the weights `b`.

const LEFT_ALONG_TERMS = true;
const RIGHT_ALONG_TERMS = true;

fn left(row: u32, term: u32) -> f32 {
    let image = row / (call.height * call.width);
    let tap = term / call.units;
    // Before the edge this wraps around, and so is past the far one.
    let at = vec2(row / call.width % call.height + 1 - tap / 3, row % call.width + 1 - tap % 3);
    let pooled = windows();
    if any(at / 2 >= pooled) {
        return 0.0;
    }
    let output = ((image * pooled.x + at.x / 2) * pooled.y + at.y / 2) * call.units + term % call.units;
    return select(0.0, a[output], tags[output] == at.x % 2 * 2 + at.y % 2);
}

fn right(term: u32, column: u32) -> f32 {
    return b[(term / call.units * call.n + column) * call.units + term % call.units];
}

fn initial(column: u32) -> f32 {
    return 0.0;
}

fn finish(run: u32, row: u32, column: u32, values: vec4<f32>) {
    store_masked(row, column, values);
}
