// The parameters that every shader is given. This file is put before each shader's source.
//
// Each shader declares its own buffers. The bindings 0 to 3 are read-only, and 4 to 7 are writable.

struct ShaderParams {
    // A product's rows and columns are m and n, and k is its depth. In a gradient, k is the number of terms
    // that each row of the batch adds. Most other shaders have m × n threads.
    m: u32,
    n: u32,
    k: u32,
    // A gradient is summed separately for each of `shards` shards, which begin at `first_row`. Each has
    // `shard_rows` rows, and the first `longer_shards` have one more. A shard is split into at most `chunks`
    // chunks of `chunk_rows` rows. If `chunks` is 0, one workgroup sums all the shards.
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
    // Dropout drops a unit whose draw is below `threshold`, and hashes `layer` into the draw. It multiplies the
    // other units by `scale`, in both passes.
    threshold: u32,
    layer: u32,
    scale: f32,
    // The index of the batch's first row in the rows' metadata and scores, or as the shader says.
    offset: u32,
    // This is 1 if a gradient goes into the optimizer, and 0 if it is stored.
    updates: u32,
    // The index of a fused step in its burst.
    step: u32,
}

var<immediate> params: ShaderParams;

// What the shaders know of a row, apart from its features. `rows.rs` explains the fields.
struct RowMetadata {
    source: u32,
    label: f32,
    weight: f32,
    seed: u32,
}

struct RowScore {
    loss: u32,
    prediction: f32,
    log_odds: f32,
}

struct WorkgroupIds {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}

// The size of a workgroup, in every shader but a product.
const THREADS = 64u;

// Returns the workgroup's flat index. A large dispatch is folded into two axes.
fn workgroup_index(ids: WorkgroupIds) -> u32 {
    return ids.group.y * ids.groups.x + ids.group.x;
}

// Returns the index of a shard's first row among the loaded rows.
fn shard_first_row(shard: u32) -> u32 {
    return params.first_row + shard * params.shard_rows + min(shard, params.longer_shards);
}

// Returns four consecutive indices, of which those from `end` on repeat the last valid one.
fn four_from(first: u32, end: u32) -> vec4<u32> {
    return min(first + vec4(0u, 1u, 2u, 3u), vec4(end - 1));
}

// WGSL lets a driver assume that no float is infinite or NaN, so every test for those reads the bits.
alias Bits = vec4<u32>;
const SIGN = 0x80000000u;
const MAGNITUDE = 0x7fffffffu;
const FRACTION = 0x007fffffu;
const MIN_NORMAL = 0x00800000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

fn is_finite(value: u32) -> bool {
    return (value & MAGNITUDE) < INFINITY;
}

fn are_finite(values: Bits) -> vec4<bool> {
    return (values & Bits(MAGNITUDE)) < Bits(INFINITY);
}

fn are_nan(values: Bits) -> vec4<bool> {
    return (values & Bits(MAGNITUDE)) > Bits(INFINITY);
}

// The CPU's kernels treat a denormal number as zero, and a GPU may or may not.
fn are_zero(values: Bits) -> vec4<bool> {
    return (values & Bits(MAGNITUDE)) < Bits(MIN_NORMAL);
}

fn flush(values: Bits) -> Bits {
    return select(values, values & Bits(SIGN), are_zero(values));
}

// Adding this changes no value, not even the sign of a zero.
const EMPTY_SUM = Bits(SIGN);

// Adds two partial sums as a parameter server does. Since the result passes through integer operations, no driver can
// reorder a tree of these.
fn add_sums(left: Bits, right: Bits) -> Bits {
    return flush(bitcast<Bits>(bitcast<vec4<f32>>(left) + bitcast<vec4<f32>>(right)));
}

// This ReLU lets a NaN through, so that divergence is noticed.
fn relu(values: Bits) -> Bits {
    return select(values, Bits(0), (values >= Bits(SIGN)) & !are_nan(values));
}
