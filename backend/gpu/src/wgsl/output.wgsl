// A shader's first writable buffer, whose values are floats.

@group(0) @binding(4) var<storage, read_write> output: array<u32>;

// Where two indices are equal, their values must be too.
fn store(at: vec4<u32>, values: Bits) {
    output[at.x] = values.x;
    output[at.y] = values.y;
    output[at.z] = values.z;
    output[at.w] = values.w;
}
