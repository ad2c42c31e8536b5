//! How well a model does on rows that it was not trained on.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::{Metrics, Step};

/// The result of evaluating one step's weights on the validation rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Validation {
    pub step: Step,
    /// The number of whole epochs that were done.
    pub epoch: u32,
    /// The figure by which the run's best weights are picked.
    #[serde(default)]
    pub ranked_by: Criterion,
    /// The script's metric that ranks the validations, if `ranked_by` is `monitor`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor: Option<Monitor>,
    #[serde(flatten)]
    pub figures: Figures,
}

/// A metric that a script has chosen to rank its validations by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Monitor {
    pub metric: String,
    pub higher_is_better: bool,
}

/// The figure that ranks a run's validations. The loss breaks a tie, and decides alone if the figure is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Criterion {
    #[default]
    Accuracy,
    BalancedAccuracy,
    Loss,
    Monitor,
}

/// A model's metrics on some rows. A classifier has `accuracy`, and a regression has `rmse`, `mae` and `r2`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    /// The number of rows that were evaluated.
    pub rows: u64,
    /// The mean cross-entropy without class weights, or the mean squared error of the encoded target. An external
    /// model reports its own loss, which is null if it has logged none or if it is not finite.
    #[serde(deserialize_with = "null_as_nan")]
    #[schema(value_type = Option<f64>, required)]
    pub loss: f64,
    /// The fraction of the rows whose class was predicted correctly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// The accuracy of always predicting the most common class of these rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub majority_accuracy: Option<f64>,
    /// The mean of the classes' recalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balanced_accuracy: Option<f64>,
    /// The area under the ROC curve, if the model has two classes and these rows have both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auc: Option<f64>,
    /// The root mean squared error, in the target's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The mean absolute error, in the target's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
    /// The coefficient of determination. It is absent if every row has the same target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<f64>,
    /// A script's own metrics. One that is named `accuracy` is also reported in that field. A value that is not
    /// finite is null.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, Option<f64>>)]
    pub metrics: Metrics,
    /// The metrics of each class, in the order of the model's outputs. They are given for up to 1,000 classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ClassFigures>>)]
    pub per_class: Option<Arc<[ClassFigures]>>,
    /// The confusion matrix, with a row for each actual class and a column for each predicted one. It is given for
    /// up to 100 classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<u64>>>)]
    pub confusion: Option<Arc<[Vec<u64>]>>,
    /// For more than 100 classes, the 50 most frequent mistakes in place of `confusion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<ConfusedPair>>)]
    pub confused_pairs: Option<Arc<[ConfusedPair]>>,
    /// Up to 200 evenly spaced rows of a regression, each as its actual and its predicted value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Vec<f64>>>)]
    pub points: Option<Arc<[[f64; 2]]>>,
}

/// How many rows of one class were taken for another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConfusedPair {
    pub actual: String,
    pub predicted: String,
    pub rows: u64,
}

/// A classifier's metrics for one class. A ratio whose denominator is zero is null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClassFigures {
    pub class: String,
    /// The number of rows that have this class.
    pub rows: u64,
    #[schema(required)]
    pub precision: Option<f64>,
    #[schema(required)]
    pub recall: Option<f64>,
    #[schema(required)]
    pub f1: Option<f64>,
}

fn null_as_nan<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}

impl Validation {
    /// Returns whether this validation ranks above `other`, by this one's criterion and then by the loss.
    pub fn is_better_than(&self, other: &Self) -> bool {
        self.rank(&self.figures) > self.rank(&other.figures)
    }

    /// Returns whether it has a figure to be ranked by.
    pub fn can_be_ranked(&self) -> bool {
        self.rank(&self.figures) != (None, None)
    }

    fn rank(&self, figures: &Figures) -> (Option<f64>, Option<f64>) {
        (self.score(figures), figures.loss.is_finite().then_some(-figures.loss))
    }

    /// Returns the figure that this validation's criterion ranks by, of which more is better.
    fn score(&self, figures: &Figures) -> Option<f64> {
        match self.ranked_by {
            Criterion::Accuracy => figures.accuracy,
            Criterion::BalancedAccuracy => figures.balanced_accuracy,
            Criterion::Loss => None,
            Criterion::Monitor => {
                let Monitor { metric, higher_is_better } = self.monitor.as_ref()?;
                let value = (*figures.metrics.get(metric)?)?;
                Some(if *higher_is_better { value } else { -value })
            }
        }
    }
}

impl Criterion {
    /// Once one class has this fraction of the rows, accuracy hardly tells a model from always predicting that
    /// class.
    const IMBALANCE_THRESHOLD: f64 = 0.85;

    /// Chooses the criterion for rows with these figures. The validation loss leaves out the class weights, so it
    /// cannot rank weights that were trained with them.
    pub fn suited_to(figures: &Figures, has_class_weights: bool) -> Self {
        match figures.majority_accuracy {
            Some(Self::IMBALANCE_THRESHOLD..) if has_class_weights => Self::BalancedAccuracy,
            Some(Self::IMBALANCE_THRESHOLD..) => Self::Loss,
            _ => Self::Accuracy,
        }
    }
}

/// Tracks how long validation has not improved, for early stopping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plateau {
    pub lowest_loss: Option<f64>,
    /// The number of validations since the last one that raised the ranking figure or lowered the loss.
    pub length: u32,
}

impl Plateau {
    /// The smallest decrease in the loss that counts as an improvement. Without it, a run that has converged would
    /// never stop.
    const MIN_LOSS_DECREASE: f64 = 1e-4;

    /// Returns the plateau after `validation`, given the `best` validation before it.
    #[must_use]
    pub fn after_validation(self, validation: &Validation, best: Option<&Validation>) -> Self {
        self.after(validation, best, Self::MIN_LOSS_DECREASE)
    }

    /// Works like `after_validation`. A script's loss has no known scale, so its smallest decrease is relative.
    #[must_use]
    pub fn after_script_validation(self, validation: &Validation, best: Option<&Validation>) -> Self {
        self.after(validation, best, Self::MIN_LOSS_DECREASE * self.lowest_loss.unwrap_or_default().abs())
    }

    fn after(self, validation: &Validation, best: Option<&Validation>, min_decrease: f64) -> Self {
        let loss = validation.figures.loss;
        let is_more_accurate =
            best.is_none_or(|best| validation.score(&validation.figures) > validation.score(&best.figures));
        let is_lower = loss.is_finite() && self.lowest_loss.is_none_or(|lowest| loss < lowest - min_decrease);
        let length = if is_more_accurate || is_lower { 0 } else { self.length + 1 };
        Self { lowest_loss: if is_lower { Some(loss) } else { self.lowest_loss }, length }
    }
}
