// The tiled matrix product behind every layer. Each output is one chain of multiply-adds, in the order of its terms.
//
// A layer defines its operands, `left(row, term)` and `right(term, column)`; whether each lies in memory along its
// terms; `initial(column)`; and `finish(run, row, column, sums)`, which takes four rows of a column.

const TILE = 32u;
const DEPTH = 16u;
// Padded, so that threads which store along the terms meet different banks.
const STRIDE = 36u;

var<workgroup> lefts: array<f32, DEPTH * STRIDE>;
var<workgroup> rights: array<f32, DEPTH * STRIDE>;
// A thread's four columns of four rows.
var<private> sums: mat4x4<f32>;

// A slot's place across the tile, and its term. Neighbouring threads read neighbouring values.
fn spot(slot: u32, along_terms: bool) -> vec2<u32> {
    return select(vec2(slot % TILE, slot / TILE), vec2(slot / DEPTH, slot % DEPTH), along_terms);
}

fn fetch(slot: u32, corner: vec2<u32>, term: u32, end: u32) {
    let l = spot(slot, LEFT_ALONG_TERMS);
    let r = spot(slot, RIGHT_ALONG_TERMS);
    var values = vec2(0.0);
    if corner.x + l.x < call.m && term + l.y < end {
        values.x = left(corner.x + l.x, term + l.y);
    }
    if corner.y + r.x < call.n && term + r.y < end {
        values.y = right(term + r.y, corner.y + r.x);
    }
    lefts[l.y * STRIDE + l.x] = values.x;
    rights[r.y * STRIDE + r.x] = values.y;
}

fn add_term(at: vec2<u32>) {
    let rows = vec4(lefts[at.x], lefts[at.x + 1], lefts[at.x + 2], lefts[at.x + 3]);
    sums[0] = fma(rows, vec4(rights[at.y]), sums[0]);
    sums[1] = fma(rows, vec4(rights[at.y + 1]), sums[1]);
    sums[2] = fma(rows, vec4(rights[at.y + 2]), sums[2]);
    sums[3] = fma(rows, vec4(rights[at.y + 3]), sums[3]);
}

// The inner loops are written out, because Mesa's software driver ends a thread's loops after 65,535 turns in all.
fn fetch_four(slot: u32, corner: vec2<u32>, term: u32, end: u32) {
    fetch(slot, corner, term, end);
    fetch(slot + THREADS, corner, term, end);
    fetch(slot + 2 * THREADS, corner, term, end);
    fetch(slot + 3 * THREADS, corner, term, end);
}

fn add_four(at: vec2<u32>) {
    add_term(at);
    add_term(at + STRIDE);
    add_term(at + 2 * STRIDE);
    add_term(at + 3 * STRIDE);
}

@compute @workgroup_size(THREADS)
fn product(place: Place, @builtin(local_invocation_index) thread: u32) {
    let tiles = (vec2(call.m, call.n) + TILE - 1) / TILE;
    let group = group_of(place);
    let run = group / (tiles.x * tiles.y);
    let shard = run / call.runs;
    if shard >= call.shards {
        return;
    }
    let corner = vec2(group / tiles.y % tiles.x, group % tiles.y) * TILE;
    let own = vec2(thread / 8, thread % 8) * 4;
    let at = corner + own;
    let start = first_row(shard) + run % call.runs * call.run;
    let end = min(start + call.run, first_row(shard + 1)) * call.k;

    for (var column = 0u; column < 4; column++) {
        sums[column] = vec4(initial(min(at.y + column, call.n - 1)));
    }
    for (var term = start * call.k; term < end; term += DEPTH) {
        fetch_four(thread, corner, term, end);
        fetch_four(thread + 4 * THREADS, corner, term, end);
        workgroupBarrier();
        add_four(own);
        add_four(own + 4 * STRIDE);
        add_four(own + 8 * STRIDE);
        add_four(own + 12 * STRIDE);
        workgroupBarrier();
    }
    for (var column = 0u; column < 4 && at.y + column < call.n && at.x < call.m; column++) {
        finish(run, at.x, at.y + column, sums[column]);
    }
}

// Into the matrix that is this run's.
fn store(run: u32, row: u32, column: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4 && row + i < call.m; i++) {
        out[(run * call.m + row + i) * call.n + column] = values[i];
    }
}

// Through the ReLU that gave the input, `c`. A unit that was dropped is zero too, and so is stopped alike.
fn store_masked(row: u32, column: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4 && row + i < call.m; i++) {
        let at = (row + i) * call.n + column;
        out[at] = select(0.0, values[i] * call.scale, c[at] > 0.0);
    }
}
