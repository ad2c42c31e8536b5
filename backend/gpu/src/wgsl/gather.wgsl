// Copies the batch's rows from one part of the cached data to `output`, (m, n).

// This has the k rows from `first_row` on: (k, n).
@group(0) @binding(0) var<storage> cached: array<u32>;
@group(0) @binding(1) var<storage> metadata: array<RowMetadata>;

@compute @workgroup_size(THREADS)
fn gather(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at >= params.m * params.n {
        return;
    }
    // A row of an earlier part wraps around, so one comparison catches those of all other parts.
    let row = metadata[params.offset + at / params.n].source - params.first_row;
    if row < params.k {
        output[at] = cached[row * params.n + at % params.n];
    }
}
