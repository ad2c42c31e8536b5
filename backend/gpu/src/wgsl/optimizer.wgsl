// Stores a finished gradient, or updates the parameters with it. The rules are those of `shoal_kernels`, operation for
// operation. In an update, `output` has the parameters.

@group(0) @binding(3) var<storage> steps: array<StepSettings>;
@group(0) @binding(5) var<storage, read_write> results: array<StepResult>;
// SGD's velocity, or Adam's first moment.
@group(0) @binding(6) var<storage, read_write> first_moment: array<u32>;
@group(0) @binding(7) var<storage, read_write> second_moment: array<u32>;

const NESTEROV = 1u;
const ADAM = 2u;

// Where two indices are equal, their sums must be too.
fn deliver(at: vec4<u32>, sums: Bits) {
    if params.updates == 0 {
        store(at, sums);
        return;
    }
    let step = &steps[params.step];
    var weights = flush(Bits(output[at.x], output[at.y], output[at.z], output[at.w]));
    var first = flush(Bits(first_moment[at.x], first_moment[at.y], first_moment[at.z], first_moment[at.w]));
    var second = Bits(0);
    let gradient = add(multiply(sums, Bits(step.scale)), multiply(Bits(step.weight_decay), weights));

    var direction: Bits;
    if step.rule == ADAM {
        second = Bits(second_moment[at.x], second_moment[at.y], second_moment[at.z], second_moment[at.w]);
        first = add(first, multiply(Bits(step.gradient_share), subtract(gradient, first)));
        let square = multiply(multiply(Bits(step.square_share), gradient), gradient);
        second = add(multiply(Bits(step.momentum), second), square);
        let root = multiply(square_root(second), Bits(step.root_correction));
        direction = divide(first, add(root, flush(Bits(step.epsilon))));
        weights = multiply(weights, Bits(step.decay_factor));
        second_moment[at.x] = second.x;
        second_moment[at.y] = second.y;
        second_moment[at.z] = second.z;
        second_moment[at.w] = second.w;
    } else {
        first = add(multiply(Bits(step.momentum), first), multiply(Bits(step.gradient_share), gradient));
        direction = first;
        if step.rule == NESTEROV {
            direction = add(gradient, multiply(Bits(step.momentum), first));
        }
    }
    weights = subtract(weights, multiply(Bits(step.step_size), direction));

    store(at, weights);
    first_moment[at.x] = first.x;
    first_moment[at.y] = first.y;
    first_moment[at.z] = first.z;
    first_moment[at.w] = first.w;
    // Every value above reaches the weights, so they show whether all were finite.
    if !all(are_finite(weights)) {
        results[params.step].has_failed = 1;
    }
}
