//! An epoch's shuffle, as a pure function of the seed, the epoch and the position. It needs no table, so any
//! worker can start anywhere in any epoch at once.

const ROUNDS: usize = 6;

/// A permutation of `0..rows`. It is a Feistel network over the next power of four, which is applied again
/// until the result is in range (cycle walking). `shoal_gpu` computes the same from these fields.
#[derive(Clone, Copy)]
pub struct RowOrder {
    pub rows: u64,
    pub half_bits: u32,
    pub keys: [u64; ROUNDS],
}

/// Hashes a number with SplitMix64's output function.
pub fn splitmix64(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl RowOrder {
    pub fn new(rows: u64, seed: u64, epoch: u32) -> Self {
        let key = splitmix64(splitmix64(seed) ^ u64::from(epoch));
        Self {
            rows,
            half_bits: rows.next_power_of_two().ilog2().div_ceil(2),
            keys: std::array::from_fn(|round| splitmix64(key ^ round as u64)),
        }
    }

    /// Returns the row at this position in the epoch.
    pub fn row(&self, position: u64) -> u64 {
        assert!(position < self.rows, "position {position} among {} rows", self.rows);
        let mask = (1 << self.half_bits) - 1;
        let mut value = position;
        loop {
            let halves = (value >> self.half_bits, value & mask);
            let (left, right) = self
                .keys
                .iter()
                .fold(halves, |(left, right), key| (right, left ^ (splitmix64(right ^ key) & mask)));
            value = (left << self.half_bits) | right;
            if value < self.rows {
                return value;
            }
        }
    }
}
