// Scores each of m rows, and overwrites its outputs with the gradient of its weighted loss. A loss is never negative, and it
// is NaN if an output is not finite.

@group(0) @binding(0) var<storage> metadata: array<RowMetadata>;
// (m, k) logits, or m predictions.
@group(0) @binding(4) var<storage, read_write> outputs: array<f32>;
@group(0) @binding(5) var<storage, read_write> scores: array<RowScore>;

@compute @workgroup_size(THREADS)
fn cross_entropy(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(ids) * THREADS + thread;
    if row >= params.m {
        return;
    }
    let first = row * params.k;
    let end = first + params.k;
    let label = first + u32(metadata[params.offset + row].label);
    var best = first;
    var largest = outputs[first];
    var all_finite = true;
    for (var at = first; at < end; at++) {
        let logit = outputs[at];
        all_finite &= is_finite(bitcast<u32>(logit));
        best = select(best, at, logit > largest);
        largest = max(largest, logit);
    }
    var total = 0.0;
    for (var at = first; at < end; at++) {
        total += exp(outputs[at] - largest);
    }
    let loss = relu(Bits(bitcast<u32>(log(total) + (largest - outputs[label])))).x;
    scores[params.offset + row] = RowScore(select(NAN, loss, all_finite), f32(best - first), outputs[end - 1] - outputs[first]);
    let weight = metadata[params.offset + row].weight;
    for (var at = first; at < end; at++) {
        outputs[at] = (exp(outputs[at] - largest) / total - f32(at == label)) * weight;
    }
}

@compute @workgroup_size(THREADS)
fn squared_error(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(ids) * THREADS + thread;
    if row < params.m {
        let prediction = outputs[row];
        let error = prediction - metadata[params.offset + row].label;
        let loss = select(NAN, bitcast<u32>(error * error), is_finite(bitcast<u32>(prediction)));
        scores[params.offset + row] = RowScore(loss, prediction, 0.0);
        outputs[row] = 2 * error;
    }
}
