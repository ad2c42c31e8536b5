//! An epoch's shuffle, as a function of the seed and the place. It needs no table, so any worker
//! can start anywhere in any epoch at once.

const ROUNDS: usize = 6;

/// A Feistel network over the next power of four, walked until it lands on a row.
#[derive(Clone, Copy)]
pub struct RowOrder {
    rows: u64,
    half_bits: u32,
    keys: [u64; ROUNDS],
}

/// SplitMix64's output function.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl RowOrder {
    pub fn new(rows: u64, seed: u64, epoch: u32) -> Self {
        let key = mix(mix(seed) ^ u64::from(epoch));
        Self {
            rows,
            half_bits: rows.next_power_of_two().ilog2().div_ceil(2),
            keys: std::array::from_fn(|round| mix(key ^ round as u64)),
        }
    }

    /// The row at this place in the epoch.
    pub fn row(&self, place: u64) -> u64 {
        assert!(place < self.rows, "place {place} among {} rows", self.rows);
        let mask = (1 << self.half_bits) - 1;
        let mut value = place;
        loop {
            let halves = (value >> self.half_bits, value & mask);
            let (left, right) =
                self.keys.iter().fold(halves, |(left, right), key| (right, left ^ (mix(right ^ key) & mask)));
            value = (left << self.half_bits) | right;
            if value < self.rows {
                return value;
            }
        }
    }
}
