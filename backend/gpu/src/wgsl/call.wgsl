// What every shader is given.

struct Call {
    // A product's rows, its columns, and its terms for each row of a run.
    m: u32,
    n: u32,
    k: u32,
    // A gradient is summed apart for `shards` shards from the row `first`. Each has `length` rows, and the first
    // `longer` of them one more. A shard is cut into runs of `run` rows, `runs` at most.
    first: u32,
    length: u32,
    longer: u32,
    shards: u32,
    run: u32,
    runs: u32,
    // A convolution's input, and its output's channels.
    height: u32,
    width: u32,
    channels: u32,
    units: u32,
    relu: u32,
    scale: f32,
    offset: u32,
    threshold: u32,
    layer: u32,
}

var<immediate> call: Call;
@group(0) @binding(0) var<storage> a: array<f32>;
@group(0) @binding(1) var<storage> b: array<f32>;
@group(0) @binding(2) var<storage> c: array<f32>;
@group(0) @binding(3) var<storage> tags: array<u32>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;
@group(0) @binding(5) var<storage, read_write> marks: array<u32>;

struct Place {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
}

const THREADS = 64u;

fn group_of(place: Place) -> u32 {
    return place.group.y * place.groups.x + place.group.x;
}

fn first_row(shard: u32) -> u32 {
    return call.first + shard * call.length + min(shard, call.longer);
}

// A NaN passes.
fn relu(value: f32) -> f32 {
    return select(value, 0.0, value < 0.0);
}
