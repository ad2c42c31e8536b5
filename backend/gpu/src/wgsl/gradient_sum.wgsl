// Ends the sum of a layer's gradient, which has m values. A thread delivers four of them.

@group(0) @binding(0) var<storage> partial: array<u32>;
@group(0) @binding(1) var<storage> second_half: array<u32>;

const MAX_SHARDS = 8u;
var<workgroup> shard_sums: array<Bits, THREADS>;

fn partial_values(at: vec4<u32>) -> Bits {
    return Bits(partial[at.x], partial[at.y], partial[at.z], partial[at.w]);
}

fn add_four_shards(first: u32) -> Bits {
    let first_pair = add_sums(shard_sums[first], shard_sums[first + 8]);
    return add_sums(first_pair, add_sums(shard_sums[first + 16], shard_sums[first + 24]));
}

// `partial` is (shards, chunks, m). Each of eight threads adds one shard's chunks in their order, and the first then adds
// the shards along the tree.
@compute @workgroup_size(THREADS)
fn add_chunks(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let first = 4 * (workgroup_index(ids) * THREADS / MAX_SHARDS + thread % 8);
    let at = four_from(first, params.m);
    let shard = thread / 8;
    var sum = EMPTY_SUM;
    for (var chunk = 0u; chunk < params.chunks && shard < params.shards; chunk++) {
        sum = add_sums(sum, partial_values((shard * params.chunks + chunk) * params.m + at));
    }
    shard_sums[thread] = sum;
    workgroupBarrier();
    if shard == 0 && first < params.m {
        deliver(at, add_sums(add_four_shards(thread), add_four_shards(thread + 32)));
    }
}

// Adds the two children of a node of the tree. With one shard, `partial` is already the whole sum.
@compute @workgroup_size(THREADS)
fn add_halves(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let first = 4 * (workgroup_index(ids) * THREADS + thread);
    if first >= params.m {
        return;
    }
    let at = four_from(first, params.m);
    var sum = partial_values(at);
    if params.shards > 1 {
        sum = add_sums(sum, Bits(second_half[at.x], second_half[at.y], second_half[at.z], second_half[at.w]));
    }
    deliver(at, sum);
}
