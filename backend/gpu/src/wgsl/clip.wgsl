// Finds the factor that clips a fused step's gradient, in the order of sums that the parameter servers use.

// One layer's gradient, of m values.
@group(0) @binding(0) var<storage> gradient: array<u32>;
// The squared norm of each block of the model.
@group(0) @binding(4) var<storage, read_write> squared_norms: array<Double>;
@group(0) @binding(5) var<storage, read_write> steps: array<StepSettings>;

// These match `BLOCK_VALUES`, and the lanes of `squared_norm`, in `shoal_kernels`.
const BLOCK_VALUES = 16384u;
const LANES = 16u;
var<workgroup> lane_sums: array<Double, LANES>;

// A workgroup sums one block. The layer's first block has the index `offset` in the model.
@compute @workgroup_size(LANES)
fn block_norms(ids: WorkgroupIds, @builtin(local_invocation_index) lane: u32) {
    let block = workgroup_index(ids);
    let end = min((block + 1) * BLOCK_VALUES, params.m);
    var sum = DOUBLE_ZERO;
    for (var at = block * BLOCK_VALUES + lane; at < end; at += LANES) {
        sum = add_doubles(sum, exact_product(flush(Bits(gradient[at])).xx));
    }
    lane_sums[lane] = sum;
    workgroupBarrier();
    if lane == 0 && block * BLOCK_VALUES < params.m {
        for (var other = 1u; other < LANES; other++) {
            sum = add_doubles(sum, lane_sums[other]);
        }
        squared_norms[params.offset + block] = sum;
    }
}

// Adds the m blocks' squared norms, and lowers the step's `scale` if the norm is above the limit.
@compute @workgroup_size(1)
fn clip() {
    var sum = DOUBLE_ZERO;
    for (var block = 0u; block < params.m; block++) {
        sum = add_doubles(sum, squared_norms[block]);
    }
    let step = &steps[params.step];
    let norm = divide_doubles(double_square_root(sum), step.divisor);
    let factor = divide_doubles(step.max_norm, add_doubles(norm, step.norm_epsilon));
    if factor.exponent + 62 < 0 {
        step.scale = divide(narrowed(factor), narrowed(step.divisor)).x;
    }
}
