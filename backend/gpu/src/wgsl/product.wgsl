// The tiled matrix product behind every layer. Each output is one chain of multiply-adds, in the order of its
// terms.
//
// A layer's file defines the rest. `left(row, term)` and `right(term, column)` read the operands, and
// `LEFT_ALONG_TERMS` and `RIGHT_ALONG_TERMS` say whether consecutive terms are adjacent in memory.
// `initial(column)` starts a sum, and `finish(chunk, row, column, sums)` stores four rows of a column.

// A workgroup computes TILE × TILE outputs, and takes DEPTH terms at a time.
const TILE = 32u;
const DEPTH = 16u;
// A tile's rows are padded, so that threads which store along the terms use different memory banks.
const STRIDE = 36u;

// These hold the operands' current terms: (DEPTH, STRIDE).
var<workgroup> left_tile: array<f32, DEPTH * STRIDE>;
var<workgroup> right_tile: array<f32, DEPTH * STRIDE>;
// This holds one thread's outputs: (4 columns, 4 rows).
var<private> sums: mat4x4<f32>;

// Returns a slot's position across the tile, and its term. Neighbouring threads then read neighbouring
// values.
fn tile_position(slot: u32, along_terms: bool) -> vec2<u32> {
    return select(vec2(slot % TILE, slot / TILE), vec2(slot / DEPTH, slot % DEPTH), along_terms);
}

// Loads one value of each operand into the workgroup's memory, or zero if it is out of range.
fn fetch(slot: u32, corner: vec2<u32>, term: u32, end: u32) {
    let l = tile_position(slot, LEFT_ALONG_TERMS);
    let r = tile_position(slot, RIGHT_ALONG_TERMS);
    var values = vec2(0.0);
    if corner.x + l.x < params.m && term + l.y < end {
        values.x = left(corner.x + l.x, term + l.y);
    }
    if corner.y + r.x < params.n && term + r.y < end {
        values.y = right(term + r.y, corner.y + r.x);
    }
    left_tile[l.y * STRIDE + l.x] = values.x;
    right_tile[r.y * STRIDE + r.x] = values.y;
}

fn add_term(at: vec2<u32>) {
    let rows = vec4(left_tile[at.x], left_tile[at.x + 1], left_tile[at.x + 2], left_tile[at.x + 3]);
    sums[0] = fma(rows, vec4(right_tile[at.y]), sums[0]);
    sums[1] = fma(rows, vec4(right_tile[at.y + 1]), sums[1]);
    sums[2] = fma(rows, vec4(right_tile[at.y + 2]), sums[2]);
    sums[3] = fma(rows, vec4(right_tile[at.y + 3]), sums[3]);
}

// The inner loops are written out, because Mesa's software driver ends a thread's loops after 65,535 turns in
// all.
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
fn product(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let tiles = (vec2(params.m, params.n) + TILE - 1) / TILE;
    let group = workgroup_index(ids);
    let chunk = group / (tiles.x * tiles.y);
    let shard = chunk / params.chunks;
    if shard >= params.shards {
        return;
    }
    let corner = vec2(group / tiles.y % tiles.x, group % tiles.y) * TILE;
    let thread_offset = vec2(thread / 8, thread % 8) * 4;
    let at = corner + thread_offset;
    let start = shard_first_row(shard) + chunk % params.chunks * params.chunk_rows;
    let end = min(start + params.chunk_rows, shard_first_row(shard + 1)) * params.k;

    for (var column = 0u; column < 4; column++) {
        sums[column] = vec4(initial(min(at.y + column, params.n - 1)));
    }
    for (var term = start * params.k; term < end; term += DEPTH) {
        fetch_four(thread, corner, term, end);
        fetch_four(thread + 4 * THREADS, corner, term, end);
        workgroupBarrier();
        add_four(thread_offset);
        add_four(thread_offset + 4 * STRIDE);
        add_four(thread_offset + 8 * STRIDE);
        add_four(thread_offset + 12 * STRIDE);
        workgroupBarrier();
    }
    for (var column = 0u; column < 4 && at.y + column < params.n && at.x < params.m; column++) {
        finish(chunk, at.x, at.y + column, sums[column]);
    }
}

// Stores four rows of a column in this chunk's matrix.
fn store(chunk: u32, row: u32, column: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4 && row + i < params.m; i++) {
        out[(chunk * params.m + row + i) * params.n + column] = values[i];
    }
}

// Stores four rows of a column, masked by the ReLU that produced the input `c`. A dropped unit is zero in `c`
// too, so the same mask stops its gradient.
fn store_masked(row: u32, column: u32, values: vec4<f32>) {
    for (var i = 0u; i < 4 && row + i < params.m; i++) {
        let at = (row + i) * params.n + column;
        out[at] = select(0.0, values[i] * params.scale, c[at] > 0.0);
    }
}
