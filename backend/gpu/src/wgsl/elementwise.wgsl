// The shaders that are not matrix products. `aux_in` holds each row's `RowMetadata`, (rows, 4), and `aux_out`
// receives its `RowScore`, (rows, 3).

// These are the indices of the fields of `RowMetadata`.
const SOURCE = 0u;
const TARGET = 1u;
const WEIGHT = 2u;
const SEED = 3u;

fn row_metadata(row: u32, field: u32) -> u32 {
    return aux_in[4 * row + field];
}

fn store_score(row: u32, loss: f32, prediction: f32, log_odds: f32) {
    aux_out[3 * row] = bitcast<u32>(loss);
    aux_out[3 * row + 1] = bitcast<u32>(prediction);
    aux_out[3 * row + 2] = bitcast<u32>(log_odds);
}

// Copies the batch's rows from the cached data, `a`, to `out`: (m, n).
@compute @workgroup_size(THREADS)
fn gather(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at < params.m * params.n {
        out[at] = a[row_metadata(at / params.n, SOURCE) * params.n + at % params.n];
    }
}

// This is the hash of the CPU's dropout, so that both devices drop the same units.
fn hash(value: u32) -> u32 {
    let once = (value ^ (value >> 16)) * 0x7feb352du;
    let twice = (once ^ (once >> 15)) * 0x846ca68bu;
    return twice ^ (twice >> 16);
}

// Drops units of `out`, (m, n), in place.
@compute @workgroup_size(THREADS)
fn dropout(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at < params.m * params.n {
        let draw = hash(hash(row_metadata(at / params.n, SEED) + params.layer) ^ (at % params.n));
        out[at] *= select(0.0, params.scale, draw >= params.threshold);
    }
}

// Scores each row of the logits in `out`, (m, k), and overwrites it with the gradient of its weighted loss.
@compute @workgroup_size(THREADS)
fn cross_entropy(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(ids) * THREADS + thread;
    if row >= params.m {
        return;
    }
    let first = row * params.k;
    let end = first + params.k;
    let label = first + u32(bitcast<f32>(row_metadata(row, TARGET)));
    var best = first;
    for (var at = first + 1; at < end; at++) {
        best = select(best, at, out[at] > out[best]);
    }
    let largest = out[best];
    var total = 0.0;
    for (var at = first; at < end; at++) {
        total += exp(out[at] - largest);
    }
    store_score(row, log(total) + (largest - out[label]), f32(best - first), out[end - 1] - out[first]);
    for (var at = first; at < end; at++) {
        out[at] = (exp(out[at] - largest) / total - f32(at == label)) * bitcast<f32>(row_metadata(row, WEIGHT));
    }
}

// Scores each of the m outputs in `out`, and overwrites it with the gradient of its loss.
@compute @workgroup_size(THREADS)
fn squared_error(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(ids) * THREADS + thread;
    if row < params.m {
        let error = out[row] - bitcast<f32>(row_metadata(row, TARGET));
        store_score(row, error * error, out[row], 0.0);
        out[row] = 2 * error;
    }
}

// Sums the partial gradients in `a`, (shards, chunks, m). A shard's chunks are added in their order, and then
// up to eight shards along the tree.
@compute @workgroup_size(THREADS)
fn tree_sum(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at >= params.m {
        return;
    }
    var sums: array<f32, 8>;
    for (var shard = 0u; shard < params.shards; shard++) {
        let rows = shard_first_row(shard + 1) - shard_first_row(shard);
        for (var chunk = 0u; chunk * params.chunk_rows < rows; chunk++) {
            sums[shard] += a[(shard * params.chunks + chunk) * params.m + at];
        }
    }
    for (var span = 1u; span < params.shards; span *= 2) {
        for (var shard = 0u; shard + span < params.shards; shard += 2 * span) {
            sums[shard] += sums[shard + span];
        }
    }
    out[params.offset + at] = sums[0];
}

// Adds the m values that follow them to the m values of `out` at `offset`.
@compute @workgroup_size(THREADS)
fn add_next(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at < params.m {
        out[params.offset + at] += out[params.offset + params.m + at];
    }
}
