//! The `model`, `init` and `class_weights` sections of a spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, at_most, refuse_given, within};
use crate::RunId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "Keys")]
pub enum ModelSpec {
    Linear,
    /// Dense layers of these widths, each followed by a ReLU and the dropout.
    Mlp {
        #[serde(default)]
        hidden: Vec<u32>,
        #[serde(default)]
        dropout: f64,
    },
    /// A 3×3 convolution, a ReLU and 2×2 max pooling for each number of channels in `conv`, and then as `mlp`.
    Cnn {
        #[serde(default)]
        conv: Vec<u32>,
        #[serde(default)]
        hidden: Vec<u32>,
        #[serde(default)]
        dropout: f64,
    },
    /// The user's own, which the first script to call `shoal.fit` on the run supplies with its data.
    External,
}

const DEFAULT_HIDDEN: [u32; 3] = [256, 128, 100];

impl Default for ModelSpec {
    fn default() -> Self {
        Self::mlp(&DEFAULT_HIDDEN)
    }
}

impl ModelSpec {
    pub fn mlp(hidden: &[u32]) -> Self {
        Self::Mlp { hidden: hidden.to_vec(), dropout: 0.0 }
    }

    pub fn conv(&self) -> &[u32] {
        if let Self::Cnn { conv, .. } = self { conv } else { &[] }
    }

    pub fn hidden(&self) -> &[u32] {
        if let Self::Mlp { hidden, .. } | Self::Cnn { hidden, .. } = self { hidden } else { &[] }
    }

    pub fn dropout(&self) -> f64 {
        if let Self::Mlp { dropout, .. } | Self::Cnn { dropout, .. } = self { *dropout } else { 0.0 }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        for (key, widths, most) in
            [("model.hidden", self.hidden(), 1 << 24), ("model.conv", self.conv(), 4096)]
        {
            at_most(key, widths.len(), 64, "layers")?;
            widths
                .iter()
                .enumerate()
                .try_for_each(|(index, width)| within(&format!("{key}[{index}]"), *width, 1..=most))?;
        }
        if matches!(self, Self::Cnn { conv, .. } if conv.is_empty()) {
            return Err(Invalid::new("model.conv", "must have a layer; without one, use the type `mlp`"));
        }
        if self.dropout() > 0.0 && self.hidden().is_empty() {
            return Err(Invalid::new("model.dropout", "follows each layer of model.hidden, which has none"));
        }
        within("model.dropout", self.dropout(), 0.0..=0.99)
    }
}

/// Read flat, because serde forgets which field is at fault inside a tagged enum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"mlp\"}")]
struct Keys {
    #[serde(default)]
    r#type: Kind,
    conv: Option<Vec<u32>>,
    hidden: Option<Vec<u32>>,
    dropout: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Linear,
    #[default]
    Mlp,
    Cnn,
    External,
}

impl TryFrom<Keys> for ModelSpec {
    type Error = String;

    fn try_from(Keys { r#type, conv, hidden, dropout }: Keys) -> Result<Self, String> {
        let given = [("conv", conv.is_some()), ("hidden", hidden.is_some()), ("dropout", dropout.is_some())];
        let dropout = dropout.unwrap_or_default();
        match r#type {
            Kind::Linear => refuse_given("linear", &given).map(|()| Self::Linear),
            Kind::External => refuse_given("external", &given).map(|()| Self::External),
            Kind::Mlp => refuse_given("mlp", &given[..1])
                .map(|()| Self::Mlp { hidden: hidden.unwrap_or(DEFAULT_HIDDEN.to_vec()), dropout }),
            Kind::Cnn => Ok(Self::Cnn {
                conv: conv.unwrap_or(vec![32, 64]),
                hidden: hidden.unwrap_or(vec![128]),
                dropout,
            }),
        }
    }
}

/// Starts from another run's weights, with its preprocessing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"run\": \"ID\"}")]
pub struct Init {
    pub run: RunId,
    /// By default the best weights if that run was validated, and else its last.
    pub at: Option<Which>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Which {
    Last,
    Best,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be \"balanced\", or an object such as {\"yes\": 5}")]
pub enum ClassWeights {
    Rule(WeightRule),
    /// A class that is left out weighs 1.
    ByName(BTreeMap<String, f64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WeightRule {
    /// Each class weighs as much in all as any other.
    Balanced,
}
