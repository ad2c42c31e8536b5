// The tiled matrix product behind every layer.
//
// A workgroup computes one tile of the result. Its threads form four slices, and each slice sums a range of the terms
// for the whole tile, in one chain of multiply-adds for each output. The slices' sums are then added as
// (s0 + s1) + (s2 + s3). The ranges depend only on the layer and on a shard's rows, so the tile's size changes no bit.
//
// A layer's file defines the rest. `left(row, term)` and `right(term, column)` read four rows or columns of an
// operand, and may be asked for some beyond the last. `LEFT_ALONG_TERMS` and `RIGHT_ALONG_TERMS` say whether consecutive
// terms are adjacent in memory. `finish(chunk, row, column, sums)` stores four rows of a column. `BLOCKS`, which is 1
// or 2, is the number of 32 × 32 blocks along each side of a tile.
//
// The inner loops are written out, so that every index into registers is a constant, and because Mesa's software driver
// ends a thread's loops after 65,535 turns in all.

const SLICES = 4u;
const LANES = 64u;
const BLOCK = 32u;
const TILE = BLOCK * BLOCKS;
// A slice takes this many terms at a time.
const DEPTH = 8u;
// A gradient's chunk with no more terms than this is one chain. It must match the constant in `gradient.rs`.
const MAX_CHAIN_TERMS = 256u;

// A term's values are padded to an odd number of vectors, so that threads which store different terms use different banks.
const STRIDE = TILE / 4 + 1;
const OPERAND = SLICES * DEPTH * STRIDE;
// This holds both operands' current terms, (2, SLICES, DEPTH, STRIDE), and later a block of each slice's sums.
var<workgroup> staged: array<vec4<f32>, max(2 * OPERAND, SLICES * BLOCK * BLOCK / 4)>;
// A thread has 4 columns of 4 rows in each block.
var<private> sums: array<mat4x4<f32>, 4>;

// A slice's range of terms, and the length of the longest range in its workgroup.
struct Terms {
    start: u32,
    end: u32,
    longest: u32,
}

fn quarter(terms: u32) -> u32 {
    return (terms + SLICES * DEPTH - 1) / (SLICES * DEPTH) * DEPTH;
}

fn part(start: u32, end: u32, length: u32, slice: u32) -> Terms {
    return Terms(min(start + slice * length, end), min(start + (slice + 1) * length, end), length);
}

// In a gradient without chunks, each slice has a shard, so that adding the slices follows the tree of shards. A second
// round has the next four shards. Otherwise the slices divide one sum.
fn slice_terms(chunk: u32, round: u32, slice: u32) -> Terms {
    if !IS_GRADIENT {
        return part(0, params.k, quarter(params.k), slice);
    }
    if params.chunks == 0 {
        let shard = round * SLICES + slice;
        let start = shard_first_row(min(shard, params.shards));
        let end = shard_first_row(min(shard + 1, params.shards));
        return Terms(start, end, params.shard_rows + min(params.longer_shards, 1));
    }
    let shard = chunk / params.chunks;
    let end_row = shard_first_row(shard + 1);
    let first_row = min(shard_first_row(shard) + chunk % params.chunks * params.chunk_rows, end_row);
    let terms = min(params.chunk_rows, end_row - first_row) * params.k;
    let start = first_row * params.k;
    return part(start, start + terms, select(quarter(terms), terms, terms <= MAX_CHAIN_TERMS), slice);
}

// Returns which vector across a block a lane loads, and of which term. Neighbouring lanes then read neighbouring values.
fn load_position(lane: u32, along_terms: bool) -> vec2<u32> {
    return select(vec2(lane % 8, lane / 8), vec2(lane / 8, lane % 8), along_terms);
}

// Loads a lane's share of the terms from `first` on: one vector of each operand for each block. Past the slice's end it
// loads term 0, which `stage` replaces.
fn load(corner: vec2<u32>, lane: u32, first: u32, end: u32) -> mat4x4<f32> {
    let l = load_position(lane, LEFT_ALONG_TERMS);
    let r = load_position(lane, RIGHT_ALONG_TERMS);
    let terms = select(vec2(0u), first + vec2(l.y, r.y), first + vec2(l.y, r.y) < vec2(end));
    let at = corner + 4 * vec2(l.x, r.x);
    var values: mat4x4<f32>;
    values[0] = left(at.x, terms.x);
    values[1] = right(terms.y, at.y);
    if BLOCKS == 2 {
        values[2] = left(at.x + BLOCK, terms.x);
        values[3] = right(terms.y, at.y + BLOCK);
    }
    return values;
}

fn stage(values: mat4x4<f32>, slice: u32, lane: u32, first: u32, end: u32) {
    let l = load_position(lane, LEFT_ALONG_TERMS);
    let r = load_position(lane, RIGHT_ALONG_TERMS);
    let at = (slice * DEPTH + vec2(l.y, r.y)) * STRIDE + vec2(l.x, OPERAND + r.x);
    let is_term = first + vec2(l.y, r.y) < vec2(end);
    staged[at.x] = select(vec4(0.0), values[0], is_term.x);
    staged[at.y] = select(vec4(0.0), values[1], is_term.y);
    if BLOCKS == 2 {
        staged[at.x + BLOCK / 4] = select(vec4(0.0), values[2], is_term.x);
        staged[at.y + BLOCK / 4] = select(vec4(0.0), values[3], is_term.y);
    }
}

fn add_outer_product(block: mat4x4<f32>, rows: vec4<f32>, columns: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(
        fma(rows, columns.xxxx, block[0]),
        fma(rows, columns.yyyy, block[1]),
        fma(rows, columns.zzzz, block[2]),
        fma(rows, columns.wwww, block[3]),
    );
}

fn add_term(at: vec2<u32>) {
    let rows = staged[at.x];
    let columns = staged[at.y];
    sums[0] = add_outer_product(sums[0], rows, columns);
    if BLOCKS == 2 {
        let more_rows = staged[at.x + BLOCK / 4];
        let more_columns = staged[at.y + BLOCK / 4];
        sums[1] = add_outer_product(sums[1], rows, more_columns);
        sums[2] = add_outer_product(sums[2], more_rows, columns);
        sums[3] = add_outer_product(sums[3], more_rows, more_columns);
    }
}

fn add_four_terms(at: vec2<u32>) {
    add_term(at);
    add_term(at + STRIDE);
    add_term(at + 2 * STRIDE);
    add_term(at + 3 * STRIDE);
}

// Computes `sums`. The next terms are on their way from memory while the present ones are multiplied.
fn sum_slice(corner: vec2<u32>, slice: u32, lane: u32, terms: Terms) {
    let at = slice * DEPTH * STRIDE + vec2(lane / 8, OPERAND + lane % 8);
    sums = array<mat4x4<f32>, 4>();
    var values = load(corner, lane, terms.start, terms.end);
    for (var done = 0u; done < terms.longest; done += DEPTH) {
        stage(values, slice, lane, terms.start + done, terms.end);
        workgroupBarrier();
        values = load(corner, lane, terms.start + done + DEPTH, terms.end);
        add_four_terms(at);
        add_four_terms(at + 4 * STRIDE);
        workgroupBarrier();
    }
}

// Returns where four rows of a block's column are staged. The columns are permuted, so that neither the threads that
// store them nor those that read them share a bank.
fn sum_slot(slice: u32, rows: u32, column: u32) -> u32 {
    return (slice * BLOCK / 4 + rows) * BLOCK + (column ^ (column / 8));
}

// The sign of a zero would depend on how many terms of padding followed it, so it is dropped.
fn stage_sum(slot: u32, sum: vec4<f32>, has_terms: bool) {
    let bits = bitcast<Bits>(sum);
    staged[slot] = bitcast<vec4<f32>>(select(EMPTY_SUM, select(bits, Bits(0), are_zero(bits)), has_terms));
}

fn staged_sum(slice: u32, thread: u32) -> Bits {
    return bitcast<Bits>(staged[sum_slot(slice, thread / BLOCK, thread % BLOCK)]);
}

// Adds the slices' sums of one block, and returns this thread's four rows of one column.
fn add_slices(block: mat4x4<f32>, thread: u32, has_terms: bool) -> Bits {
    let slice = thread / LANES;
    let rows = thread % LANES / 8;
    let column = thread % 8 * 4;
    stage_sum(sum_slot(slice, rows, column), block[0], has_terms);
    stage_sum(sum_slot(slice, rows, column + 1), block[1], has_terms);
    stage_sum(sum_slot(slice, rows, column + 2), block[2], has_terms);
    stage_sum(sum_slot(slice, rows, column + 3), block[3], has_terms);
    workgroupBarrier();
    let first_half = add_sums(staged_sum(0, thread), staged_sum(1, thread));
    let second_half = add_sums(staged_sum(2, thread), staged_sum(3, thread));
    workgroupBarrier();
    return add_sums(first_half, second_half);
}

@compute @workgroup_size(SLICES * LANES)
fn product(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let tiles = (vec2(params.m, params.n) + TILE - 1) / TILE;
    let group = workgroup_index(ids);
    let chunk = group / (tiles.x * tiles.y);
    if chunk >= max(params.shards * params.chunks, 1) {
        return;
    }
    let corner = vec2(group / tiles.y % tiles.x, group % tiles.y) * TILE;
    let rounds = select(1u, 2u, IS_GRADIENT && params.chunks == 0 && params.shards > SLICES);

    var totals = array(EMPTY_SUM, EMPTY_SUM, EMPTY_SUM, EMPTY_SUM);
    for (var round = 0u; round < rounds; round++) {
        let terms = slice_terms(chunk, round, thread / LANES);
        sum_slice(corner, thread / LANES, thread % LANES, terms);
        for (var block = 0u; block < BLOCKS * BLOCKS; block++) {
            var total = add_slices(sums[0], thread, terms.start < terms.end);
            if IS_GRADIENT {
                total = add_sums(totals[0], total);
            }
            // The next block moves to the front, since registers cannot be indexed by a variable.
            if BLOCKS == 2 {
                sums = array(sums[1], sums[2], sums[3], sums[0]);
                totals = array(totals[1], totals[2], totals[3], total);
            } else {
                totals[0] = total;
            }
            let at = corner + BLOCK * vec2(block / 2, block % 2) + vec2(thread / BLOCK * 4, thread % BLOCK);
            if round + 1 == rounds && at.x < params.m && at.y < params.n {
                finish(chunk, at.x, at.y, total);
            }
        }
    }
}
