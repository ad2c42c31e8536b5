//! Measures how fast a worker's link can be, from the times at which a round's blocks crossed it.

use std::time::Instant;

/// A rate is taken over this share of a round's bytes. Over the whole round, every link would seem as slow as the slowest.
const WINDOW_DIVISOR: u64 = 4;
/// A shorter window would measure buffers and bursts.
const MIN_WINDOW_BYTES: u64 = 256 << 10;

/// One direction's traffic in one round.
#[derive(Default)]
pub struct RateMeter {
    /// When each block crossed, with the bytes up to and including it.
    crossings: Vec<(Instant, u64)>,
}

impl RateMeter {
    fn total(&self) -> u64 {
        self.crossings.last().map_or(0, |(_, bytes)| *bytes)
    }

    pub fn record(&mut self, bytes: u64, now: Instant) {
        self.crossings.push((now, self.total() + bytes));
    }

    /// Returns the highest rate in bytes a second, or `None` if too few have crossed.
    pub fn peak(&self) -> Option<f64> {
        let window = self.total() / WINDOW_DIVISOR;
        if window < MIN_WINDOW_BYTES {
            return None;
        }
        let rate_from = |&(start, before): &(Instant, u64)| {
            let (end, after) =
                self.crossings.get(self.crossings.partition_point(|(_, bytes)| *bytes < before + window))?;
            Some((after - before) as f64 / (*end - start).as_secs_f64().max(1e-6))
        };
        self.crossings.iter().map_while(rate_from).reduce(f64::max)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_link_that_later_waits_for_a_slower_one_shows_its_own_rate() {
        let mut meter = RateMeter::default();
        let mut now = Instant::now();
        for block in 0..200 {
            assert_eq!(meter.peak().is_some(), block >= 21);
            now += Duration::from_millis(if block < 80 { 1 } else { 10 });
            meter.record(50_000, now);
        }
        assert_eq!(meter.peak().unwrap().round(), 50e6);
    }
}
