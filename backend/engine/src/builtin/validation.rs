//! Adds up the batches of a validation, and remembers the latest and the best one.

use shoal_model::ValidationAccumulator;
use shoal_protocol::{Criterion, Plateau, TrainingPosition, Validation};
use shoal_store::Checkpoint;

use super::rounds::RoundResults;

pub struct Validator {
    /// The totals of the validation under way.
    totals: ValidationAccumulator,
    has_class_weights: bool,
    latest: Option<Validation>,
    best: Option<Validation>,
}

pub struct FinishedValidation {
    pub validation: Validation,
    pub is_best: bool,
    /// How long the run has now gone without an improvement, for early stopping.
    pub plateau: Plateau,
}

impl Validator {
    pub fn new(totals: ValidationAccumulator, has_class_weights: bool) -> Self {
        Self { totals, has_class_weights, latest: None, best: None }
    }

    pub fn latest(&self) -> Option<&Validation> {
        self.latest.as_ref()
    }

    pub fn best(&self) -> Option<&Validation> {
        self.best.as_ref()
    }

    /// Drops the validation under way, and goes back to the checkpoint's.
    pub fn restore(&mut self, checkpoint: &Checkpoint) {
        self.latest.clone_from(&checkpoint.latest);
        self.best = checkpoint.best.as_ref().map(|(validation, _)| validation.clone());
        self.totals.clear();
    }

    pub fn add_batch(&mut self, RoundResults { loss, outcomes }: RoundResults) {
        self.totals.add(loss.loss, outcomes.into_values());
    }

    /// Ends the validation of the weights at `position`, after its last batch.
    pub fn finish(&mut self, position: TrainingPosition) -> FinishedValidation {
        let figures = self.totals.figures();
        self.totals.clear();
        // The first validation chooses the criterion, so that all of a run's validations are comparable.
        let ranked_by = match &self.best {
            Some(best) => best.ranked_by,
            None => Criterion::suited_to(&figures, self.has_class_weights),
        };
        let validation =
            Validation { step: position.step, epoch: position.epoch, ranked_by, monitor: None, figures };
        let plateau = position.plateau.after_validation(&validation, self.best.as_ref());
        let is_best = self.best.as_ref().is_none_or(|best| validation.is_better_than(best));
        if is_best {
            self.best = Some(validation.clone());
        }
        self.latest = Some(validation.clone());
        FinishedValidation { validation, is_best, plateau }
    }
}
