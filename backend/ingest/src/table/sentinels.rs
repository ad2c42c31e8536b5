//! Finds a number such as -999 or 9999999, which stands for "missing" and lies far from a column's real values.

/// How far a number such as 999 must lie from the other values to be a sentinel, in units of their range.
const MIN_DISTANCE_OF_NINES: f64 = 5.0;
/// The same distance for a number that is not written in nines.
const MIN_DISTANCE: f64 = 1000.0;
/// A column with fewer values has no sentinels.
const MIN_VALUES: u64 = 20;

/// Tracks the largest of some numbers, how often it came, and the next largest.
#[derive(Clone, Copy)]
pub struct Extreme {
    pub value: f64,
    count: u64,
    runner_up: f64,
}

impl Default for Extreme {
    fn default() -> Self {
        Self { value: f64::NEG_INFINITY, count: 0, runner_up: f64::NEG_INFINITY }
    }
}

impl Extreme {
    #[inline]
    pub fn add(&mut self, value: f64) {
        if value > self.runner_up {
            if value > self.value {
                *self = Self { value, count: 1, runner_up: self.value };
            } else if value == self.value {
                self.count += 1;
            } else {
                self.runner_up = value;
            }
        }
    }

    /// Returns whether the value is written in nines. A single 99 does not count, since it may well be real.
    fn is_nines(self) -> bool {
        let digits = self.value.abs().to_string().replace('.', "");
        digits.len() >= if self.count > 1 { 2 } else { 3 } && digits.bytes().all(|digit| digit == b'9')
    }

    /// `range` is the range of the values that lie between the two extremes.
    fn is_sentinel(self, range: f64) -> bool {
        let distance = (self.value - self.runner_up) / range;
        (self.is_nines() && distance > MIN_DISTANCE_OF_NINES)
            || (self.count > 1 && distance > MIN_DISTANCE && self.value != 0.0)
    }
}

/// A number that seems to stand for "missing", and the number of rows that have it.
pub struct Sentinel {
    pub value: f64,
    pub rows: u64,
}

/// Returns the sentinels at either end of a column. `lowest` is the extreme of the negated values, and `values`
/// is their number.
pub fn find(lowest: Extreme, highest: Extreme, values: u64) -> Vec<Sentinel> {
    let range = highest.runner_up + lowest.runner_up;
    if values < MIN_VALUES || range <= 0.0 {
        return Vec::new();
    }
    // However wide their range, numbers that are never negative do not have a real -999.
    let is_only_negative = lowest.value >= 99.0 && lowest.runner_up <= 0.0;
    let mut found = Vec::new();
    if (lowest.is_sentinel(range) || (is_only_negative && lowest.is_nines())) && 2 * lowest.count < values {
        found.push(Sentinel { value: -lowest.value, rows: lowest.count });
    }
    if highest.is_sentinel(range) && 2 * highest.count < values {
        found.push(Sentinel { value: highest.value, rows: highest.count });
    }
    found
}
