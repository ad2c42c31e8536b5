//! The `model`, `init` and `class_weights` sections of a spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::keys::{SectionKeyError, reject_keys};
use crate::{Invalid, RunId, check_count, check_range};

/// The model to train.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "RawModelSpec")]
pub enum ModelSpec {
    /// A single dense layer, which is linear or logistic regression.
    Linear,
    /// Dense layers of the widths in `hidden`, each followed by a ReLU and the dropout.
    Mlp {
        #[serde(default)]
        hidden: Vec<u32>,
        #[serde(default)]
        dropout: f64,
    },
    /// A 3×3 convolution, a ReLU and 2×2 max pooling for each number of channels in `conv`, followed by dense layers
    /// as in `mlp`.
    Cnn {
        #[serde(default)]
        conv: Vec<u32>,
        #[serde(default)]
        hidden: Vec<u32>,
        #[serde(default)]
        dropout: f64,
    },
    /// The user's own model. The first script that calls `shoal.join` or `shoal.fit` on the run supplies it, with its data.
    External,
}

const DEFAULT_HIDDEN: [u32; 3] = [256, 128, 100];

impl Default for ModelSpec {
    fn default() -> Self {
        Self::mlp(&DEFAULT_HIDDEN)
    }
}

impl ModelSpec {
    /// Returns an MLP with these hidden widths and no dropout.
    pub fn mlp(hidden: &[u32]) -> Self {
        Self::Mlp { hidden: hidden.to_vec(), dropout: 0.0 }
    }

    /// Returns the number of channels of each convolution.
    pub fn conv(&self) -> &[u32] {
        if let Self::Cnn { conv, .. } = self { conv } else { &[] }
    }

    /// Returns the width of each hidden dense layer.
    pub fn hidden(&self) -> &[u32] {
        if let Self::Mlp { hidden, .. } | Self::Cnn { hidden, .. } = self { hidden } else { &[] }
    }

    pub fn dropout(&self) -> f64 {
        if let Self::Mlp { dropout, .. } | Self::Cnn { dropout, .. } = self { *dropout } else { 0.0 }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        for (key, widths, max_width) in
            [("model.hidden", self.hidden(), 1 << 24), ("model.conv", self.conv(), 4096)]
        {
            check_count(key, widths.len(), 64, "layers")?;
            widths.iter().enumerate().try_for_each(|(index, width)| {
                check_range(&format!("{key}[{index}]"), *width, 1..=max_width)
            })?;
        }
        if matches!(self, Self::Cnn { conv, .. } if conv.is_empty()) {
            return Err(Invalid::new("model.conv", "must have a layer; without one, use the type `mlp`"));
        }
        if self.dropout() > 0.0 && self.hidden().is_empty() {
            return Err(Invalid::new("model.dropout", "follows each layer of model.hidden, which has none"));
        }
        check_range("model.dropout", self.dropout(), 0.0..=0.99)
    }
}

/// The section as the user wrote it. It is flat, so that serde can name the field at fault.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"mlp\"}")]
struct RawModelSpec {
    #[serde(default)]
    r#type: ModelType,
    conv: Option<Vec<u32>>,
    hidden: Option<Vec<u32>>,
    dropout: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ModelType {
    Linear,
    #[default]
    Mlp,
    Cnn,
    External,
}

impl TryFrom<RawModelSpec> for ModelSpec {
    type Error = SectionKeyError;

    fn try_from(
        RawModelSpec { r#type, conv, hidden, dropout }: RawModelSpec,
    ) -> Result<Self, SectionKeyError> {
        let given = [("conv", conv.is_some()), ("hidden", hidden.is_some()), ("dropout", dropout.is_some())];
        let dropout = dropout.unwrap_or_default();
        match r#type {
            ModelType::Linear => reject_keys("linear", &given).map(|()| Self::Linear),
            ModelType::External => reject_keys("external", &given).map(|()| Self::External),
            ModelType::Mlp => reject_keys("mlp", &given[..1])
                .map(|()| Self::Mlp { hidden: hidden.unwrap_or(DEFAULT_HIDDEN.to_vec()), dropout }),
            ModelType::Cnn => Ok(Self::Cnn {
                conv: conv.unwrap_or(vec![32, 64]),
                hidden: hidden.unwrap_or(vec![128]),
                dropout,
            }),
        }
    }
}

/// Starts the run from another run's weights, with that run's preprocessing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"run\": \"ID\"}")]
pub struct Init {
    pub run: RunId,
    /// Which weights to start from. The default is the best ones if that run was validated, and otherwise its last.
    pub at: Option<Which>,
}

/// A choice between a run's last weights and those of its best validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Last,
    Best,
}

/// How much each class weighs in the training loss.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be \"balanced\", or an object such as {\"yes\": 5}")]
pub enum ClassWeights {
    Rule(WeightRule),
    /// A weight for each named class. A class that is left out weighs 1.
    ByName(BTreeMap<String, f64>),
}

/// A rule that derives the class weights from the training rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WeightRule {
    /// The rows of each class have the same total weight.
    Balanced,
}
