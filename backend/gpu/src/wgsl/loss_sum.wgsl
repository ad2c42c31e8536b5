// Sums the losses of m fused steps from `step` on, in the order of `BatchState::piece_scores`. Each step has room for k
// rows and n shards.

@group(0) @binding(0) var<storage> metadata: array<RowMetadata>;
@group(0) @binding(1) var<storage> scores: array<RowScore>;
@group(0) @binding(2) var<storage> steps: array<StepSettings>;
// (m, n)
@group(0) @binding(4) var<storage, read_write> shard_losses: array<Double>;
@group(0) @binding(5) var<storage, read_write> results: array<StepResult>;

// Adds up to `chunk_rows` more rows of each shard, from its row `first_row` on.
@compute @workgroup_size(THREADS)
fn add_row_losses(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at >= params.m * params.n {
        return;
    }
    let step = params.step + at / params.n;
    let shards = steps[step].shards;
    let edges = min(at % params.n + vec2(0u, 1u), vec2(shards));
    let rows = at / params.n * params.k + edges * (steps[step].rows / shards) + min(edges, vec2(steps[step].rows % shards));
    var sum = DOUBLE_ZERO;
    if params.first_row > 0 {
        sum = shard_losses[at];
    }
    let first = rows.x + params.first_row;
    for (var row = first; row < min(rows.y, first + params.chunk_rows); row++) {
        sum = add_doubles(sum, exact_product(vec2(bitcast<u32>(metadata[row].weight), scores[row].loss)));
        if !is_finite(scores[row].loss) {
            results[step].has_failed = 1;
        }
    }
    shard_losses[at] = sum;
}

// Each of m threads adds one step's shards along the tree.
@compute @workgroup_size(THREADS)
fn add_shard_losses(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(ids) * THREADS + thread;
    if index >= params.m {
        return;
    }
    let first = index * params.n;
    let shards = steps[params.step + index].shards;
    for (var span = 1u; span < shards; span *= 2) {
        for (var at = first; at + span < first + shards; at += 2 * span) {
            shard_losses[at] = add_doubles(shard_losses[at], shard_losses[at + span]);
        }
    }
    results[params.step + index].loss = shard_losses[first];
}
