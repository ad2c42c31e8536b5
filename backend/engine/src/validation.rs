//! Adds up the batches of a validation, and remembers the latest and the best one.

use std::mem;

use shoal_model::ValidationAccumulator;
use shoal_protocol::{Criterion, Figures, LossSum, Plateau, ScriptMetrics, TrainingPosition, Validation};
use shoal_store::Checkpoint;

use crate::{ModelKind, rounds::RoundResults};

/// Further names are dropped, so that a script that makes up new ones cannot fill the history.
const MAX_SCRIPT_METRICS: usize = 256;

pub struct Validator {
    totals: Totals,
    has_class_weights: bool,
    latest: Option<Validation>,
    best: Option<Validation>,
}

/// The totals of the validation under way.
enum Totals {
    Builtin(Box<ValidationAccumulator>),
    Script(ScriptTotals),
}

pub struct FinishedValidation {
    pub validation: Validation,
    pub is_best: bool,
    /// How long the run has now gone without an improvement, for early stopping.
    pub plateau: Plateau,
}

impl Validator {
    pub fn new(model: ModelKind, has_class_weights: bool) -> Self {
        let totals = match model {
            ModelKind::Builtin(accumulator) => Totals::Builtin(accumulator),
            ModelKind::External(_) | ModelKind::Awaited => Totals::Script(ScriptTotals::default()),
        };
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
        match &mut self.totals {
            Totals::Builtin(totals) => totals.clear(),
            Totals::Script(totals) => *totals = ScriptTotals::default(),
        }
    }

    pub fn add_batch(&mut self, rows: u64, RoundResults { loss, outcomes, metrics }: RoundResults) {
        match &mut self.totals {
            Totals::Builtin(totals) => totals.add(loss.loss, outcomes.into_values()),
            Totals::Script(totals) => totals.add(rows, loss, metrics.into_values()),
        }
    }

    /// Ends the validation of the weights at `position`, after its last batch.
    pub fn finish(&mut self, position: TrainingPosition) -> FinishedValidation {
        let figures = match &mut self.totals {
            Totals::Builtin(totals) => {
                let figures = totals.figures();
                totals.clear();
                figures
            }
            Totals::Script(totals) => mem::take(totals).into_figures(),
        };
        // The first validation chooses the criterion, so that all of a run's validations are comparable.
        let ranked_by = match &self.best {
            Some(best) => best.ranked_by,
            None => Criterion::suited_to(&figures, self.has_class_weights),
        };
        let validation = Validation { step: position.step, epoch: position.epoch, ranked_by, figures };
        let plateau = position.plateau.after_validation(&validation, self.best.as_ref());
        let is_best = self.best.as_ref().is_none_or(|best| validation.is_better_than(best));
        if is_best {
            self.best = Some(validation.clone());
        }
        self.latest = Some(validation.clone());
        FinishedValidation { validation, is_best, plateau }
    }
}

/// The weighted sums of a script's loss and of its own metrics.
#[derive(Default)]
struct ScriptTotals {
    rows: u64,
    loss: LossSum,
    metrics: ScriptMetrics,
}

impl ScriptTotals {
    fn add(&mut self, rows: u64, loss: LossSum, shards: impl Iterator<Item = ScriptMetrics>) {
        self.rows += rows;
        self.loss += loss;
        for (name, sum) in shards.flatten() {
            if self.metrics.len() < MAX_SCRIPT_METRICS || self.metrics.contains_key(&name) {
                *self.metrics.entry(name).or_default() += sum;
            }
        }
    }

    /// A metric whose mean is not finite is left out.
    fn into_figures(self) -> Figures {
        let means = self.metrics.into_iter().map(|(name, sum)| (name, sum.loss / sum.weight));
        let mut figures = Figures {
            rows: self.rows,
            loss: self.loss.loss / self.loss.divisor(),
            metrics: means.filter(|(_, mean)| mean.is_finite()).collect(),
            ..Figures::default()
        };
        figures.accuracy = figures.metrics.get("accuracy").copied();
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_metrics_are_weighted_means_without_those_that_are_not_finite() {
        let shard = |accuracy, weight| {
            let never_measured = LossSum { loss: 0.0, weight: 0.0 };
            ScriptMetrics::from([
                ("accuracy".into(), LossSum { loss: accuracy, weight }),
                ("f1".into(), never_measured),
            ])
        };
        let mut totals = ScriptTotals::default();
        totals.add(4, LossSum { loss: 2.0, weight: 4.0 }, [shard(1.0, 1.0), shard(0.0, 3.0)].into_iter());
        let figures = totals.into_figures();
        assert_eq!((figures.rows, figures.loss, figures.accuracy), (4, 0.5, Some(0.25)));
        assert!(figures.metrics.keys().eq(["accuracy"]));
    }
}
