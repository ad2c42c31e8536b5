//! Summarizes a column's numbers well enough to detect a constant, an id or a sentinel, whatever the order of
//! the rows.

use std::collections::BTreeMap;

use shoal_dataset::splitmix64;

use super::sentinels::{self, Extreme, Sentinel};

/// A column with fewer rows than this may count up by chance.
const MIN_COUNTER_ROWS: u64 = 20;
const MIN_ID_ROWS: u64 = 3;
const MAX_EXACT_F32: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
/// How far from zero a column may lie, in units of its range. Past this, an f32 has only a few thousand values
/// in that range.
const MAX_F32_OFFSET: f64 = 4096.0;
/// The number of hashes in one column's sketch.
const SKETCH_HASHES: usize = 1024;
/// The number of hashes in the sketches of all columns together.
const TOTAL_SKETCH_HASHES: usize = 2048 * SKETCH_HASHES;

/// A summary of one column's numbers.
pub struct NumberStats {
    /// The extreme of the negated values.
    lowest: Extreme,
    highest: Extreme,
    /// The number of values. Like `hash_sum` and `sketch`, it is updated only while `all_whole` holds.
    count: u64,
    all_whole: bool,
    /// The sum of the values' hashes, which is the same in any order.
    hash_sum: u64,
    /// How often each of the smallest hashes came, which is a fair sample of the values. Only a column that is
    /// named as an id has one.
    sketch: Option<BTreeMap<u64, u64>>,
    sketch_size: usize,
}

impl NumberStats {
    /// `id_columns` is the number of columns that are named as ids, which share the memory for sketches.
    pub fn new(named_as_id: bool, id_columns: usize) -> Self {
        let sketch_size = (TOTAL_SKETCH_HASHES / id_columns.max(1)).min(SKETCH_HASHES);
        let sketch = named_as_id.then(BTreeMap::new);
        Self {
            lowest: Extreme::default(),
            highest: Extreme::default(),
            count: 0,
            all_whole: true,
            hash_sum: 0,
            sketch,
            sketch_size,
        }
    }

    #[inline]
    pub fn add(&mut self, value: f64) {
        self.lowest.add(-value);
        self.highest.add(value);
        if self.all_whole {
            self.add_whole(value);
        }
    }

    #[inline]
    fn add_whole(&mut self, value: f64) {
        let hash = splitmix64(value as i64 as u64);
        self.all_whole = value as i64 as f64 == value;
        self.count += 1;
        self.hash_sum = self.hash_sum.wrapping_add(hash);
        if let Some(sketch) = &mut self.sketch
            && (sketch.len() < self.sketch_size
                || sketch.last_key_value().is_some_and(|(largest, _)| hash <= *largest))
        {
            *sketch.entry(hash).or_default() += 1;
            if sketch.len() > self.sketch_size {
                sketch.pop_last();
            }
        }
    }

    fn min(&self) -> f64 {
        -self.lowest.value
    }

    fn max(&self) -> f64 {
        self.highest.value
    }

    pub fn has_one_sign(&self) -> bool {
        self.min() >= 0.0 || self.max() <= 0.0
    }

    /// Returns the values that seem to stand for "missing". `values` is the number of values that were added.
    pub fn sentinels(&self, values: u64) -> Vec<Sentinel> {
        sentinels::find(self.lowest, self.highest, values)
    }

    pub fn is_constant(&self) -> bool {
        self.min() == self.max()
    }

    /// Returns whether an f32 would round whole numbers, or leave few values between the minimum and the maximum.
    pub fn needs_double(&self) -> bool {
        let range = self.max() - self.min();
        let largest = self.max().max(-self.min());
        largest > MAX_EXACT_F32 || (range > 0.0 && largest > MAX_F32_OFFSET * range)
    }

    /// Returns whether each whole number from 0 or 1 up comes exactly once.
    pub fn counts_rows(&self) -> bool {
        let range = self.min() as u64..=self.max() as u64;
        self.all_whole
            && self.count >= MIN_COUNTER_ROWS
            && [0.0, 1.0].contains(&self.min())
            && self.max() - self.min() + 1.0 == self.count as f64
            && range.map(splitmix64).fold(0, u64::wrapping_add) == self.hash_sum
    }

    /// Returns whether the column is named as an id, and its whole numbers hardly repeat.
    pub fn is_id(&self) -> bool {
        let is_unique =
            |sketch: &BTreeMap<u64, u64>| sketch.len() as u64 * 10 >= sketch.values().sum::<u64>() * 9;
        self.all_whole && self.count >= MIN_ID_ROWS && self.sketch.as_ref().is_some_and(is_unique)
    }
}
