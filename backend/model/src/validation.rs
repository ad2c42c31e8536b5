//! Accumulates a validation's metrics from the outcomes of its rows.
//!
//! Outcomes must be added in the rows' order, so that the result does not depend on which worker computed
//! them.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use shoal_dataset::{Target, TargetScale};
use shoal_protocol::{ClassFigures, ConfusedPair, Figures, RowOutcome};

/// A model with more classes gets no per-class metrics.
const MAX_CLASSES_LISTED: usize = 1000;
/// A model with more classes gets no confusion matrix.
const MAX_CONFUSION_CLASSES: usize = 100;
/// It lists this many of its most frequent mistakes instead.
const CONFUSED_PAIRS: usize = 50;
/// A regression keeps up to this many (actual, predicted) pairs for a scatter plot.
const SCATTER_POINTS: u64 = 200;

/// The running totals of one validation. Call `add` for each batch, `figures` at the end, and `clear` to
/// reuse it.
#[derive(Clone)]
pub struct ValidationAccumulator {
    target: Target,
    expected_rows: u64,
    /// The rows whose class the model does not have, in ascending order. They count as wrong, and have no
    /// loss.
    unknown_rows: Arc<[u64]>,
    rows: u64,
    loss: f64,
    classification: ClassificationTotals,
    regression: RegressionTotals,
}

/// The numbers of rows that concern one class.
#[derive(Clone, Copy, Default)]
struct ClassRows {
    actual: u64,
    predicted: u64,
    correct: u64,
}

#[derive(Clone)]
struct ClassificationTotals {
    counts: Vec<ClassRows>,
    /// The confusion matrix: (actual, predicted). It is empty if there are too many classes.
    confusion: Vec<Vec<u64>>,
    /// The rows of each wrong (actual, predicted), if there is no matrix.
    mistakes: HashMap<(usize, usize), u64>,
    /// The log-odds of each class's rows, for the AUC. They are kept only if there are two classes.
    log_odds: [Vec<f32>; 2],
}

#[derive(Clone, Default)]
struct RegressionTotals {
    /// The sum of the targets. They are taken relative to the centre of the training rows' targets, so that a
    /// large mean does not cancel a small variance.
    target_sum: f64,
    squared_target_sum: f64,
    absolute_error_sum: f64,
    squared_error_sum: f64,
    /// The (actual, predicted) pairs for the scatter plot.
    points: Vec<[f64; 2]>,
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

impl ClassificationTotals {
    fn new(classes: usize) -> Self {
        let side = if classes <= MAX_CONFUSION_CLASSES { classes } else { 0 };
        Self {
            counts: vec![ClassRows::default(); classes],
            confusion: vec![vec![0; side]; side],
            mistakes: HashMap::new(),
            log_odds: Default::default(),
        }
    }

    fn add(&mut self, [actual, predicted, _, log_odds]: RowOutcome, is_known: bool) {
        let last_class = self.counts.len() - 1;
        let actual = (actual as usize).min(last_class);
        let predicted = (predicted as usize).min(last_class);
        self.counts[predicted].predicted += 1;
        if is_known {
            self.counts[actual].actual += 1;
            self.counts[actual].correct += u64::from(actual == predicted);
            if let Some(row) = self.confusion.get_mut(actual) {
                row[predicted] += 1;
            } else if actual != predicted {
                *self.mistakes.entry((actual, predicted)).or_default() += 1;
            }
            if self.counts.len() == 2 {
                self.log_odds[actual].push(log_odds);
            }
        }
    }

    /// Returns the probability that a row of the second class outranks one of the first, where a tie counts
    /// for half.
    fn auc(&self) -> Option<f64> {
        let [mut negatives, positives] = self.log_odds.clone();
        negatives.sort_unstable_by(f32::total_cmp);
        let doubled_wins = |positive: &f32| {
            (negatives.partition_point(|other| other < positive)
                + negatives.partition_point(|other| other <= positive)) as u64
        };
        ratio(positives.iter().map(doubled_wins).sum(), 2 * negatives.len() as u64 * positives.len() as u64)
    }

    fn confused_pairs(&self, classes: &[String]) -> Arc<[ConfusedPair]> {
        let mut mistakes: Vec<_> = self.mistakes.iter().collect();
        mistakes.sort_unstable_by_key(|(pair, rows)| (Reverse(*rows), *pair));
        let named = |(&(actual, predicted), &rows): (&(usize, usize), &u64)| ConfusedPair {
            actual: classes[actual].clone(),
            predicted: classes[predicted].clone(),
            rows,
        };
        mistakes.into_iter().take(CONFUSED_PAIRS).map(named).collect()
    }

    fn figures(&self, classes: &[String], base: Figures) -> Figures {
        let class = |(class, rows): (&String, &ClassRows)| ClassFigures {
            class: class.clone(),
            rows: rows.actual,
            precision: ratio(rows.correct, rows.predicted),
            recall: ratio(rows.correct, rows.actual),
            f1: ratio(2 * rows.correct, rows.actual + rows.predicted),
        };
        // The classes that the model lacks count as one class, which it never predicts.
        let known_rows: u64 = self.counts.iter().map(|rows| rows.actual).sum();
        let unknown = ClassRows { actual: base.rows - known_rows, ..ClassRows::default() };
        let recalls: Vec<f64> = self
            .counts
            .iter()
            .chain([&unknown])
            .filter_map(|rows| ratio(rows.correct, rows.actual))
            .collect();
        let majority_rows = self.counts.iter().map(|rows| rows.actual).max().unwrap_or_default();
        Figures {
            accuracy: ratio(self.counts.iter().map(|rows| rows.correct).sum(), base.rows),
            majority_accuracy: ratio(majority_rows, base.rows),
            balanced_accuracy: (!recalls.is_empty())
                .then(|| recalls.iter().sum::<f64>() / recalls.len() as f64),
            auc: self.auc(),
            per_class: (classes.len() <= MAX_CLASSES_LISTED)
                .then(|| classes.iter().zip(&self.counts).map(class).collect()),
            confusion: (classes.len() <= MAX_CONFUSION_CLASSES).then(|| self.confusion.clone().into()),
            confused_pairs: (classes.len() > MAX_CONFUSION_CLASSES).then(|| self.confused_pairs(classes)),
            ..base
        }
    }
}

impl RegressionTotals {
    fn add(&mut self, scale: TargetScale, [actual, predicted, ..]: RowOutcome, is_point: bool) {
        let actual = scale.decode(actual);
        let predicted = scale.predict(predicted);
        let target = actual - scale.decode(0.0);
        let error = predicted - actual;
        self.target_sum += target;
        self.squared_target_sum += target * target;
        self.absolute_error_sum += error.abs();
        self.squared_error_sum += error * error;
        if is_point {
            // Seven digits are all that the model's output has, so more would only lengthen the history.
            let shorten = |value: f64| {
                if scale.needs_double() { value } else { format!("{value:.6e}").parse().unwrap_or(value) }
            };
            self.points.push([actual, predicted].map(shorten));
        }
    }

    fn figures(&self, base: Figures) -> Figures {
        let rows = base.rows as f64;
        let mean = self.target_sum / rows;
        let mean_square = self.squared_target_sum / rows;
        let mean_squared_error = self.squared_error_sum / rows;
        let variance = mean_square - mean * mean;
        Figures {
            rmse: Some(mean_squared_error.sqrt()),
            mae: Some(self.absolute_error_sum / rows),
            r2: (variance > 1e-12 * mean_square).then(|| 1.0 - mean_squared_error / variance),
            points: Some(self.points.as_slice().into()),
            ..base
        }
    }
}

impl ValidationAccumulator {
    pub fn new(target: Target, expected_rows: u64, unknown_rows: Arc<[u64]>) -> Self {
        let classification = ClassificationTotals::new(target.classes().len());
        Self {
            target,
            expected_rows,
            unknown_rows,
            rows: 0,
            loss: 0.0,
            classification,
            regression: RegressionTotals::default(),
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.target.clone(), self.expected_rows, self.unknown_rows.clone());
    }

    /// Adds the next rows. `loss` is the sum of their losses.
    pub fn add(&mut self, loss: f64, outcomes: impl IntoIterator<Item = RowOutcome>) {
        self.loss += loss;
        for outcome @ [_, _, row_loss, _] in outcomes {
            if let Target::Regression { scale, .. } = self.target {
                let is_point = self.rows.is_multiple_of(self.expected_rows.div_ceil(SCATTER_POINTS));
                self.regression.add(scale, outcome, is_point);
            } else {
                let is_known = self.unknown_rows.binary_search(&self.rows).is_err();
                self.classification.add(outcome, is_known);
                self.loss -= if is_known { 0.0 } else { row_loss.into() };
            }
            self.rows += 1;
        }
    }

    pub fn figures(&self) -> Figures {
        let known_rows = self.rows.saturating_sub(self.unknown_rows.len() as u64);
        let base = Figures { rows: self.rows, loss: self.loss / known_rows as f64, ..Figures::default() };
        match &self.target {
            Target::Classification { classes, .. } => self.classification.figures(classes, base),
            Target::Regression { .. } => self.regression.figures(base),
        }
    }
}
