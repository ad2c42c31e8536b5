//! Which rows each step takes, when the weights are validated, and when the run is over.

use shoal_protocol::{Position, Ramp, ScalingSpec, Spec, Step, SyncSpec};

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub rows: u64,
    /// Zero for no validation.
    pub validation_rows: u64,
    pub batch_size: u32,
    pub scaling: ScalingSpec,
    pub sync: SyncSpec,
    pub epochs: u32,
    pub max_steps: Option<Step>,
    /// Steps between two validations, in place of an epoch.
    pub validate_every: Option<u64>,
    /// The length of plateau that ends the run.
    pub patience: Option<u32>,
}

impl Schedule {
    pub fn new(spec: &Spec, rows: u64, validation_rows: u64) -> Self {
        let Spec { batch_size, scaling, sync, epochs, max_steps, .. } = *spec;
        let validate_every = spec.validation.as_ref().and_then(|validation| validation.every_steps);
        let patience = spec.early_stopping.map(|rule| rule.patience);
        Self { rows, validation_rows, batch_size, scaling, sync, epochs, max_steps, validate_every, patience }
    }

    fn step_rows(&self) -> u32 {
        self.batch_size * self.sync.batches_a_step()
    }

    /// None where it depends on the membership.
    pub fn total_steps(&self) -> Option<Step> {
        let steps = Step(self.rows.div_ceil(self.step_rows().into()) * u64::from(self.epochs));
        (self.scaling == ScalingSpec::Fixed).then(|| self.max_steps.map_or(steps, |most| most.min(steps)))
    }

    pub(crate) fn is_over(&self, at: Position) -> bool {
        at.epoch >= self.epochs || self.max_steps.is_some_and(|most| at.step >= most) || self.stops_early(at)
    }

    pub fn stops_early(&self, at: Position) -> bool {
        self.patience.is_some_and(|patience| at.plateau.length >= patience)
    }

    /// The steps done and the steps in all, for a rate's schedule. Where the number of steps is unknown,
    /// `batch_size` rows count as one, and the total is where `max_steps` would fall if steps stay as large.
    pub(crate) fn clock(&self, at: Position) -> (f64, f64) {
        if let Some(total) = self.total_steps() {
            return (at.step.0 as f64, total.0 as f64);
        }
        let [done, total] = [at.samples_seen, self.rows * u64::from(self.epochs)]
            .map(|rows| rows as f64 / f64::from(self.batch_size));
        let cut_short =
            self.max_steps.filter(|_| at.step > Step(0)).map(|most| done * most.0 as f64 / at.step.0 as f64);
        (done, cut_short.map_or(total, |sooner| sooner.min(total)))
    }

    /// The size of the step that starts at `offset`. It never crosses an epoch's end.
    pub(crate) fn training_batch(&self, offset: u64, shards: u32) -> u32 {
        (self.rows - offset).min(self.scaling.batch(self.step_rows(), shards).into()) as u32
    }

    pub(crate) fn validation_batch(&self, offset: u64) -> u32 {
        (self.validation_rows - offset).min(self.batch_size.into()) as u32
    }

    pub(crate) fn after_step(&self, before: Position, rows: u32, ramp: Ramp) -> Position {
        let offset = (before.offset + u64::from(rows)) % self.rows;
        let after = Position {
            step: before.step.next(),
            epoch: before.epoch + u32::from(offset == 0),
            offset,
            samples_seen: before.samples_seen + u64::from(rows),
            validation_due: false,
            ramp: Some(ramp),
            plateau: before.plateau,
        };
        let is_time = self.validate_every.map_or(offset == 0, |every| after.step.0.is_multiple_of(every));
        Position { validation_due: self.validation_rows > 0 && (is_time || self.is_over(after)), ..after }
    }
}
