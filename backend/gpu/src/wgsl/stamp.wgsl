// Counts the compute passes that have run to their end.

@compute @workgroup_size(1)
fn stamp() {
    output[0] += 1;
}
