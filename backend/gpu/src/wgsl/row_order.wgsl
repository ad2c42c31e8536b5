// Works out the rows of m fused steps from `step` on, as `RowOrder` and `BatchState` do on the host. Each step has room
// for n rows.

// Each training row's class index or quantity.
@group(0) @binding(0) var<storage> labels: array<f32>;
// This has k values, and none if classes are not weighted.
@group(0) @binding(1) var<storage> class_weights: array<f32>;
@group(0) @binding(2) var<storage> steps: array<StepSettings>;
// (m, n)
@group(0) @binding(4) var<storage, read_write> metadata: array<RowMetadata>;

fn splitmix64(value: U64) -> U64 {
    let start = add64(value, U64(0x7f4a7c15, 0x9e3779b9));
    let once = multiply64(start ^ shift_right64(start, 30), U64(0x1ce4e5b9, 0xbf58476d));
    let twice = multiply64(once ^ shift_right64(once, 27), U64(0x133111eb, 0x94d049bb));
    return twice ^ shift_right64(twice, 31);
}

fn shuffled(step: u32, position: u32) -> u32 {
    let half_bits = steps[step].half_bits;
    let mask = (1u << half_bits) - 1;
    var value = position;
    loop {
        var halves = vec2(value >> half_bits, value & mask);
        for (var round = 0; round < 6; round++) {
            halves = vec2(halves.y, halves.x ^ (splitmix64(U64(halves.y, 0) ^ steps[step].order_keys[round]).x & mask));
        }
        value = (halves.x << half_bits) | halves.y;
        continuing {
            break if value < steps[step].epoch_rows;
        }
    }
    return value;
}

@compute @workgroup_size(THREADS)
fn describe_rows(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    let step = params.step + at / params.n;
    if at >= params.m * params.n || at % params.n >= steps[step].rows {
        return;
    }
    let position = steps[step].epoch_offset + at % params.n;
    let source = shuffled(step, position);
    var weight = 1.0;
    if params.k > 0 {
        weight = class_weights[u32(labels[source])];
    }
    let seed = splitmix64(steps[step].dropout_key ^ splitmix64(U64(position, 0))).x;
    metadata[at] = RowMetadata(source, labels[source], weight, seed);
}
