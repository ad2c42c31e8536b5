//! Tells a user when more workers do no good.

use std::{collections::VecDeque, time::Duration};

use bytesize::ByteSize;
use shoal_protocol::{Cause, Codec, GroupSnapshot, Spec, StepReport, SyncSpec};

/// A speed is measured over at least this long, and at least this many steps.
const MIN_DURATION: Duration = Duration::from_secs(3);
const MIN_STEPS: usize = 10;
/// A speed counts as lower below this share of the earlier one. Smaller falls are within a shared machine's noise.
const SLOWDOWN: f64 = 0.75;

/// Returns advice if the group has members that get no shard, because there are too few.
pub fn advice_on_spares(snapshot: &GroupSnapshot, shards: u32) -> Option<String> {
    let has_spares = snapshot.shard_assignment.iter().any(|member| member.start == member.end);
    (has_spares && snapshot.world_size > shards).then(|| {
        format!("the group has more workers than `shards` ({shards}), and the rest are idle spares; a run with more shards would use them")
    })
}

/// Returns what would shorten a run's transfers, of the things that its spec allows and does not have yet.
pub fn transfer_remedy(spec: &Spec) -> &'static str {
    let can_take_local_steps = !spec.is_external() && spec.sync == SyncSpec::Sync;
    match (spec.compression.codec == Codec::None, can_take_local_steps) {
        (true, true) => "use a larger `batch_size`, `compression` or `local` steps",
        (true, false) => "use a larger `batch_size`, or `bf16` compression",
        (false, true) => "use a larger `batch_size`, or `local` steps",
        (false, false) => "use a larger `batch_size`",
    }
}

/// The rows and the time of one step, or of several.
#[derive(Clone, Copy, Default)]
struct Throughput {
    rows: u64,
    seconds: f64,
}

/// The speed of the latest steps.
#[derive(Default)]
struct SpeedWindow {
    steps: VecDeque<Throughput>,
    total: Throughput,
}

impl SpeedWindow {
    fn add(&mut self, step: Throughput) {
        self.steps.push_back(step);
        self.total.rows += step.rows;
        self.total.seconds += step.seconds;
        while self.steps.len() > MIN_STEPS
            && let Some(oldest) = self
                .steps
                .pop_front_if(|oldest| self.total.seconds - oldest.seconds >= MIN_DURATION.as_secs_f64())
        {
            self.total.rows -= oldest.rows;
            self.total.seconds -= oldest.seconds;
        }
    }

    /// Returns the samples per second, once there are enough steps to tell.
    fn speed(&self) -> Option<f64> {
        let Throughput { rows, seconds } = self.total;
        (self.steps.len() >= MIN_STEPS && seconds >= MIN_DURATION.as_secs_f64())
            .then(|| rows as f64 / seconds)
    }
}

#[derive(Clone, Copy)]
struct GroupSpeed {
    world_size: u32,
    speed: f64,
}

#[derive(Default)]
pub struct Adviser {
    world_size: u32,
    window: SpeedWindow,
    /// The group before the latest joins, until the present group's speed has been compared with it.
    before_joins: Option<GroupSpeed>,
}

impl Adviser {
    pub fn forget_speed(&mut self) {
        self.window = SpeedWindow::default();
        self.before_joins = None;
    }

    pub fn handle_snapshot(&mut self, snapshot: &GroupSnapshot) {
        let current = self.window.speed().map(|speed| GroupSpeed { world_size: self.world_size, speed });
        let before_joins = self.before_joins.or(current);
        self.forget_speed();
        self.world_size = snapshot.world_size;
        self.before_joins = before_joins.filter(|_| snapshot.cause == Cause::Join);
    }

    /// Returns advice when it turns out that the latest joins have slowed the run.
    pub fn handle_step(&mut self, step: &StepReport, parameters: usize, spec: &Spec) -> Option<String> {
        self.window.add(Throughput { rows: step.rows, seconds: step.rows as f64 / step.samples_per_second });
        let speed = self.window.speed()?;
        let before = self.before_joins.take()?;
        let moved = if spec.is_external() { "a summed gradient" } else { "weights" };
        (speed < SLOWDOWN * before.speed).then(|| {
            format!(
                "going from {} to {} workers slowed the run from {:.0} to {speed:.0} samples a second; each step moves {} \
                 of {moved} to every worker, and a gradient back; remove the newest, or {}",
                before.world_size,
                self.world_size,
                before.speed,
                ByteSize(4 * parameters as u64),
                transfer_remedy(spec)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use shoal_coordinator::Group;
    use shoal_protocol::Step;

    use super::*;

    /// Each period is a change to a group of some size, and then ten seconds at some speed.
    fn advice(periods: &[(Cause, u32, f64)]) -> Vec<String> {
        let spec = Spec::parse(br#"{"dataset": "a"}"#).unwrap();
        let mut adviser = Adviser::default();
        let mut advice = Vec::new();
        for &(cause, world_size, samples_per_second) in periods {
            let snapshot =
                GroupSnapshot { cause, world_size, ..Group::restart_snapshot(Default::default(), Step(0)) };
            adviser.handle_snapshot(&snapshot);
            let step = StepReport {
                step: Step(1),
                loss: 0.0,
                lr: 0.0,
                rows: 10,
                world_size,
                staleness: 0,
                samples_per_second,
                metrics: Default::default(),
            };
            advice.extend(
                (0..samples_per_second as usize).filter_map(|_| adviser.handle_step(&step, 1 << 18, &spec)),
            );
        }
        advice
    }

    #[test]
    fn only_a_join_that_slows_the_run_is_reported_once_with_its_figures() {
        let advice = advice(&[
            (Cause::Join, 1, 1000.0),
            (Cause::Join, 2, 1900.0),
            (Cause::Join, 3, 400.0),
            (Cause::Leave, 2, 100.0),
        ]);
        let [only] = &advice[..] else { panic!("{advice:?}") };
        assert!(
            only.contains("2 to 3 workers slowed the run from 1900 to 400") && only.contains("1.0 MiB"),
            "{only}"
        );
    }
}
