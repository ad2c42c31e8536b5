//! Tells a user when more workers do no good.

use std::{collections::VecDeque, time::Duration};

use shoal_protocol::{Cause, EpochSnapshot, Spec, StepReport};

/// A speed is judged over at least this long, and this many steps.
const WINDOW: Duration = Duration::from_secs(3);
const FEWEST_STEPS: usize = 10;
/// Smaller falls are within a shared machine's noise.
const SLOWER: f64 = 0.75;

#[derive(Default)]
pub struct Adviser {
    /// Of the present group's latest steps: rows and seconds, and their sums.
    recent: VecDeque<(u64, f64)>,
    total: (u64, f64),
    /// The size and speed of the group before the joins that are being judged.
    before: Option<(u32, f64)>,
    world_size: u32,
}

impl Adviser {
    fn speed(&self) -> Option<f64> {
        let (rows, seconds) = self.total;
        (self.recent.len() >= FEWEST_STEPS && seconds >= WINDOW.as_secs_f64()).then(|| rows as f64 / seconds)
    }

    /// Something other than the membership has changed the speed.
    pub fn forget(&mut self) {
        *self = Self { world_size: self.world_size, ..Self::default() };
    }

    pub fn regrouped(&mut self, snapshot: &EpochSnapshot, spec: &Spec) -> Option<String> {
        let joined = snapshot.cause == Cause::Join;
        let before = self.before.or(self.speed().map(|speed| (self.world_size, speed))).filter(|_| joined);
        *self = Self { before, world_size: snapshot.world_size, ..Self::default() };
        (joined && snapshot.world_size == spec.shards + 1).then(|| {
            format!("the group has more workers than `shards` ({}), and the rest are idle spares; a run with more shards would use them", spec.shards)
        })
    }

    /// `parameters` is the model's size.
    pub fn stepped(&mut self, step: &StepReport, parameters: usize) -> Option<String> {
        let seconds = step.rows as f64 / step.samples_per_second;
        self.recent.push_back((step.rows, seconds));
        self.total = (self.total.0 + step.rows, self.total.1 + seconds);
        while let Some(&(rows, seconds)) = self.recent.front()
            && self.recent.len() > FEWEST_STEPS
            && self.total.1 - seconds >= WINDOW.as_secs_f64()
        {
            self.recent.pop_front();
            self.total = (self.total.0 - rows, self.total.1 - seconds);
        }
        let speed = self.speed()?;
        let (size, earlier) = self.before.take().filter(|(_, earlier)| speed < SLOWER * earlier)?;
        Some(format!(
            "going from {size} to {} workers slowed the run from {earlier:.0} to {speed:.0} samples a second; each step \
             moves {} of weights to every worker, and a gradient back; remove the newest, or train with a larger \
             batch_size, `compression`, or the `sync` mode `local`",
            self.world_size,
            bytesize::ByteSize(4 * parameters as u64)
        ))
    }
}

#[cfg(test)]
mod tests {
    use shoal_coordinator::Group;
    use shoal_protocol::Step;

    use super::*;

    /// Each part is a change to a group of some size, and then ten seconds at some speed.
    fn advice(parts: &[(Cause, u32, f64)]) -> Vec<String> {
        let (spec, mut adviser, mut said) =
            (Spec::parse(br#"{"dataset": "d", "shards": 3}"#).unwrap(), Adviser::default(), Vec::new());
        for &(cause, world_size, samples_per_second) in parts {
            let snapshot =
                EpochSnapshot { cause, world_size, ..Group::restarted(Default::default(), Step(0)) };
            said.extend(adviser.regrouped(&snapshot, &spec));
            let step = StepReport {
                step: Step(1),
                loss: 0.0,
                lr: 0.0,
                rows: 10,
                world_size,
                staleness: 0,
                samples_per_second,
            };
            said.extend((0..samples_per_second as usize).filter_map(|_| adviser.stepped(&step, 1 << 18)));
        }
        said
    }

    #[test]
    fn only_a_join_that_slows_the_run_is_reported_once_with_its_figures() {
        let said = advice(&[
            (Cause::Join, 1, 1000.0),
            (Cause::Join, 2, 1900.0),
            (Cause::Join, 3, 400.0),
            (Cause::Leave, 2, 100.0),
        ]);
        assert!(
            matches!(&said[..], [one] if one.contains("2 to 3 workers slowed the run from 1900 to 400") && one.contains("1.0 MiB"))
        );
    }

    #[test]
    fn the_first_spare_is_reported() {
        let said = advice(&[
            (Cause::Join, 3, 100.0),
            (Cause::Join, 4, 100.0),
            (Cause::Join, 5, 100.0),
            (Cause::Leave, 4, 100.0),
        ]);
        assert!(matches!(&said[..], [one] if one.contains("more workers than `shards` (3)")));
    }
}
