//! Which rows each step takes, and when the weights are validated.

use shoal_protocol::{Position, Spec, Step};

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub rows: u64,
    /// Zero for no validation.
    pub validation_rows: u64,
    pub batch_size: u32,
    pub total_steps: Step,
}

impl Schedule {
    pub fn new(spec: &Spec, rows: u64, validation_rows: u64) -> Self {
        let steps = Step(rows.div_ceil(spec.batch_size.into()) * u64::from(spec.epochs));
        let total_steps = spec.max_steps.map_or(steps, |most| most.min(steps));
        Self { rows, validation_rows, batch_size: spec.batch_size, total_steps }
    }

    /// The size of the batch that starts at `offset` among `rows`. It never crosses their end.
    pub(crate) fn batch(&self, offset: u64, rows: u64) -> u32 {
        (rows - offset).min(self.batch_size.into()) as u32
    }

    pub(crate) fn after_step(&self, before: Position, rows: u32) -> Position {
        let (step, offset) = (before.step.next(), (before.offset + u64::from(rows)) % self.rows);
        Position {
            step,
            epoch: before.epoch + u32::from(offset == 0),
            offset,
            samples_seen: before.samples_seen + u64::from(rows),
            validation_due: self.validation_rows > 0 && (offset == 0 || step == self.total_steps),
        }
    }
}
