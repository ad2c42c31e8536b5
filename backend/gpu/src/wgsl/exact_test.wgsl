// Applies each operation of `exact.wgsl` and `double.wgsl` to m pairs of operands, for the tests.

struct Operands {
    singles: vec2<u32>,
    doubles: array<Double, 2>,
}

struct Results {
    singles: array<u32, 5>,
    doubles: array<Double, 4>,
}

@group(0) @binding(0) var<storage> operands: array<Operands>;
@group(0) @binding(4) var<storage, read_write> results: array<Results>;

@compute @workgroup_size(THREADS)
fn test(ids: WorkgroupIds, @builtin(local_invocation_index) thread: u32) {
    let at = workgroup_index(ids) * THREADS + thread;
    if at >= params.m {
        return;
    }
    let x = flush(operands[at].singles.xxxx);
    let y = flush(operands[at].singles.yyyy);
    let a = operands[at].doubles[0];
    let b = operands[at].doubles[1];
    results[at] = Results(
        array(add(x, y).x, multiply(x, y).x, divide(x, y).x, square_root(x).x, narrowed(a).x),
        array(add_doubles(a, b), divide_doubles(a, b), double_square_root(a), exact_product(operands[at].singles)),
    );
}
