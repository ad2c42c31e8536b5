//! The `model` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, at_most, refuse_given, within};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "Keys")]
pub enum ModelSpec {
    Linear,
    /// Dense layers of these widths, each followed by a ReLU.
    Mlp {
        #[serde(default)]
        hidden: Vec<u32>,
    },
}

const DEFAULT_HIDDEN: [u32; 3] = [256, 128, 100];

impl Default for ModelSpec {
    fn default() -> Self {
        Self::Mlp { hidden: DEFAULT_HIDDEN.to_vec() }
    }
}

impl ModelSpec {
    pub fn hidden(&self) -> &[u32] {
        match self {
            Self::Linear => &[],
            Self::Mlp { hidden } => hidden,
        }
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        at_most("model.hidden", self.hidden().len(), 64, "layers")?;
        (self.hidden().iter().enumerate())
            .try_for_each(|(index, width)| within(&format!("model.hidden[{index}]"), *width, 1..=1 << 24))
    }
}

/// Read flat, because serde forgets which field is at fault inside a tagged enum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"mlp\"}")]
struct Keys {
    #[serde(default)]
    r#type: Kind,
    hidden: Option<Vec<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Linear,
    #[default]
    Mlp,
}

impl TryFrom<Keys> for ModelSpec {
    type Error = String;

    fn try_from(keys: Keys) -> Result<Self, String> {
        match keys.r#type {
            Kind::Linear => {
                refuse_given("linear", &[("hidden", keys.hidden.is_some())]).map(|()| Self::Linear)
            }
            Kind::Mlp => Ok(keys.hidden.map(|hidden| Self::Mlp { hidden }).unwrap_or_default()),
        }
    }
}
