//! The `validation` and `early_stopping` sections of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, Invalid, check_range};

/// The rows to validate on: another `dataset`, a `fraction` of the training data set, or the `split` that was
/// `given` with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"fraction\": 0.2}")]
pub struct ValidationSpec {
    /// A separate data set to validate on.
    pub dataset: Option<DatasetId>,
    /// The fraction of the training data set to hold out. The default is 0.2, and 0 turns validation off.
    pub fraction: Option<f64>,
    pub split: Option<Split>,
    /// The seed of the split alone, so that runs with different seeds are validated on the same rows.
    pub seed: Option<u64>,
    /// The run is validated every this many steps, instead of at the end of each epoch.
    pub every_steps: Option<u64>,
}

/// How the validation rows are taken from the training data set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// The rows are drawn at random.
    #[default]
    Random,
    /// The same fraction of each class is held out.
    Stratified,
    /// The file's last rows are held out.
    Tail,
    /// The validation split of the folder or archive that the data set was made from. It takes no `fraction`.
    Given,
}

impl ValidationSpec {
    pub const DEFAULT_FRACTION: f64 = 0.2;

    /// Returns whether the validation rows are the split that came with the data set.
    pub fn is_given(&self) -> bool {
        self.split == Some(Split::Given)
    }

    /// Fills in the defaults of those keys that have an effect.
    pub fn fill_defaults(&mut self) {
        if self.dataset.is_some() || self.is_given() {
            return;
        }
        let fraction = *self.fraction.get_or_insert(Self::DEFAULT_FRACTION);
        if fraction > 0.0 {
            let split = *self.split.get_or_insert_default();
            if split != Split::Tail {
                self.seed.get_or_insert_default();
            }
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let given = [
            ("fraction", self.fraction.is_some()),
            ("seed", self.seed.is_some()),
            ("split", self.split.is_some()),
            ("every_steps", self.every_steps.is_some()),
        ];
        let (forbidden, conflicting_setting) = match self {
            Self { dataset: Some(_), .. } => (&given[..3], "validation.dataset"),
            Self { split: Some(Split::Given), .. } => (&given[..2], "the validation.split `given`"),
            Self { fraction: Some(0.0), .. } => (&given[1..], "a validation.fraction of 0"),
            Self { split: Some(Split::Tail), .. } => (&given[1..2], "the validation.split `tail`"),
            _ => (&given[..0], ""),
        };
        if let Some((key, _)) = forbidden.iter().find(|(_, given)| *given) {
            return Err(Invalid::new(
                &format!("validation.{key}"),
                format!("cannot go with {conflicting_setting}"),
            ));
        }
        check_range("validation.fraction", self.fraction.unwrap_or_default(), 0.0..=0.99)?;
        check_range("validation.every_steps", self.every_steps.unwrap_or(1), 1..=1 << 53)
    }
}

/// Ends a run once its validations stop improving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"patience\": 10}")]
pub struct EarlyStopping {
    /// The run completes after this many validations in a row that improve neither the figure that ranks them nor
    /// the loss.
    pub patience: u32,
}

impl Default for EarlyStopping {
    fn default() -> Self {
        Self { patience: 10 }
    }
}
