// The parameters and the buffers that every shader is given. This file is put before each shader's source.

struct ShaderParams {
    // A product's rows and columns are m and n, and k is its depth. In a gradient, k is the number of terms
    // that each row of the batch adds. An elementwise shader has m × n threads.
    m: u32,
    n: u32,
    k: u32,
    // A gradient is summed separately for each of `shards` shards, which begin at `first_row`. Each has
    // `shard_rows` rows, and the first `longer_shards` have one more. A shard is split into at most `chunks`
    // chunks of `chunk_rows` rows.
    first_row: u32,
    shard_rows: u32,
    longer_shards: u32,
    shards: u32,
    chunk_rows: u32,
    chunks: u32,
    // These are the shape of a convolution's input, and the number of its output's channels.
    height: u32,
    width: u32,
    channels: u32,
    units: u32,
    // This is 1 if a dense layer applies a ReLU.
    relu: u32,
    // Dropout multiplies the units that it keeps by this, in both passes.
    scale: f32,
    // A gradient's total is written at this index of `out`.
    offset: u32,
    // Dropout drops a unit whose draw is below `threshold`, and hashes `layer` into the draw.
    threshold: u32,
    layer: u32,
}

var<immediate> params: ShaderParams;
// Each shader says what its operands `a`, `b` and `c` hold.
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage> c: array<f32>;
// This holds the rows' metadata, or a convolution's pool indices.
@group(0) @binding(3) var<storage> aux_in: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;
// This receives the rows' scores, or a convolution's pool indices.
@group(0) @binding(5) var<storage, read_write> aux_out: array<u32>;

struct WorkgroupIds {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}

const THREADS = 64u;

// Returns the workgroup's flat index. A large dispatch is folded into two axes.
fn workgroup_index(ids: WorkgroupIds) -> u32 {
    return ids.group.y * ids.groups.x + ids.group.x;
}

// Returns the index of a shard's first row among the loaded rows.
fn shard_first_row(shard: u32) -> u32 {
    return params.first_row + shard * params.shard_rows + min(shard, params.longer_shards);
}

// This ReLU lets a NaN through, so that divergence is noticed.
fn relu(value: f32) -> f32 {
    return select(value, 0.0, value < 0.0);
}
