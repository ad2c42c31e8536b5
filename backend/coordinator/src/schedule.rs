//! Which rows each step takes, when the weights are validated, and when the run is over.

use shoal_protocol::{DataPosition, LrRamp, ScalingSpec, Spec, Step, SyncSpec, TrainingPosition};

/// The parts of a spec, and the sizes of its data, that fix the sequence of batches.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The number of training rows.
    pub rows: u64,
    /// The number of validation rows, which is zero for a run without validation.
    pub validation_rows: u64,
    pub batch_size: u32,
    pub scaling: ScalingSpec,
    pub sync: SyncSpec,
    pub epochs: u32,
    pub max_steps: Option<Step>,
    /// The number of steps between two validations. Without it, each epoch ends with one.
    pub validate_every: Option<u64>,
    /// The number of validations without improvement that ends the run.
    pub patience: Option<u32>,
    /// Where these settings took effect. The steps before a fork may have had another size.
    pub start: DataPosition,
}

impl Schedule {
    pub fn new(spec: &Spec, rows: u64, validation_rows: u64) -> Self {
        let Spec { batch_size, scaling, sync, epochs, max_steps, .. } = *spec;
        let validate_every = spec.validation.as_ref().and_then(|validation| validation.every_steps);
        let patience = spec.early_stopping.map(|rule| rule.patience);
        let start = DataPosition::default();
        Self {
            rows,
            validation_rows,
            batch_size,
            scaling,
            sync,
            epochs,
            max_steps,
            validate_every,
            patience,
            start,
        }
    }

    /// Returns the number of rows in a full step, before scaling.
    fn step_rows(&self) -> u32 {
        self.batch_size * self.sync.batches_per_step()
    }

    /// Returns the number of steps in the run, or `None` if it depends on the group's size.
    pub fn total_steps(&self) -> Option<Step> {
        if self.scaling != ScalingSpec::Fixed {
            return None;
        }
        let DataPosition { step, epoch, offset } = self.start;
        let steps_for = |rows: u64| rows.div_ceil(self.step_rows().into());
        let later_epochs = self.epochs.saturating_sub(epoch + 1);
        let steps =
            Step(step.0 + steps_for(self.rows - offset) + steps_for(self.rows) * u64::from(later_epochs));
        Some(self.max_steps.map_or(steps, |limit| limit.min(steps)))
    }

    /// Returns whether no training step follows this position.
    pub fn is_over(&self, position: TrainingPosition) -> bool {
        position.epoch >= self.epochs
            || self.max_steps.is_some_and(|limit| position.step >= limit)
            || self.stops_early(position)
    }

    /// Returns whether early stopping ends the run at this position.
    pub fn stops_early(&self, position: TrainingPosition) -> bool {
        self.patience.is_some_and(|patience| position.plateau.length >= patience)
    }

    /// Returns the steps done and the steps in all, for the learning-rate schedule.
    ///
    /// Where the number of steps is unknown, `batch_size` rows count as one step, and the total is where `max_steps`
    /// would fall if steps stay as large as they have been.
    pub(crate) fn progress(&self, position: TrainingPosition) -> (f64, f64) {
        if let Some(total) = self.total_steps() {
            return (position.step.0 as f64, total.0 as f64);
        }
        let in_batches = |rows: u64| rows as f64 / f64::from(self.batch_size);
        let done = in_batches(position.samples_seen);
        let total = in_batches(self.rows * u64::from(self.epochs));
        match self.max_steps {
            Some(limit) if position.step > Step(0) => {
                (done, (done * limit.0 as f64 / position.step.0 as f64).min(total))
            }
            _ => (done, total),
        }
    }

    /// Returns the number of rows in the step that starts at `offset`. A step never crosses an epoch's end.
    pub fn training_batch(&self, offset: u64, shards: u32) -> u32 {
        (self.rows - offset).min(self.scaling.batch(self.step_rows(), shards).into()) as u32
    }

    /// Returns the number of rows in the validation batch that starts at `offset`.
    pub(crate) fn validation_batch(&self, offset: u64) -> u32 {
        (self.validation_rows - offset).min(self.batch_size.into()) as u32
    }

    /// Returns the position after a step of `rows` rows.
    pub fn after_step(&self, before: TrainingPosition, rows: u32, ramp: LrRamp) -> TrainingPosition {
        let offset = (before.offset + u64::from(rows)) % self.rows;
        let after = TrainingPosition {
            step: before.step.next(),
            epoch: before.epoch + u32::from(offset == 0),
            offset,
            samples_seen: before.samples_seen + u64::from(rows),
            validation_due: false,
            ramp: Some(ramp),
            plateau: before.plateau,
        };
        TrainingPosition { validation_due: self.validates_at(after), ..after }
    }

    /// Returns whether the weights at this position are validated. The last ones always are.
    pub fn validates_at(&self, position: TrainingPosition) -> bool {
        self.validation_rows > 0
            && (position.has_scheduled_validation(self.validate_every) || self.is_over(position))
    }
}
