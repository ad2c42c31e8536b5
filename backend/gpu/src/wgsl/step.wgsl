// What the shaders are told of a fused step, and what they report. `fused/settings.rs` explains the fields.

// This is `significand` × 2^`exponent`, where the significand is (low, high). See `double.wgsl`.
struct Double {
    low: u32,
    high: u32,
    exponent: i32,
}

struct StepSettings {
    order_keys: array<vec2<u32>, 6>,
    dropout_key: vec2<u32>,
    epoch_rows: u32,
    half_bits: u32,
    epoch_offset: u32,
    rows: u32,
    shards: u32,
    divisor: Double,
    max_norm: Double,
    norm_epsilon: Double,
    scale: u32,
    rule: u32,
    step_size: u32,
    weight_decay: u32,
    momentum: u32,
    gradient_share: u32,
    square_share: u32,
    root_correction: u32,
    epsilon: u32,
    decay_factor: u32,
}

struct StepResult {
    has_failed: u32,
    loss: Double,
}
