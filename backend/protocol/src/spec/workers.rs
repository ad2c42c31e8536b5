//! The `workers` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, within};
use crate::MANUAL;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(from = "Keys")]
pub struct WorkersSpec {
    /// How many to start with: 2 by default, or the nearest that `min` and `max` allow.
    #[serde(default)]
    pub count: u32,
    /// With fewer, the run waits.
    #[serde(default)]
    pub min: u32,
    #[serde(default)]
    pub max: u32,
    /// `thread`, `process`, or `manual` if you start them.
    #[serde(default)]
    pub provider: String,
}

impl WorkersSpec {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        within("workers.max", self.max, 1..=1024)?;
        let beyond =
            |field, value, side, bound| Err(Invalid::new(field, format!("{value} is {side} ({bound})")));
        if self.min > self.max {
            beyond("workers.min", self.min, "above workers.max", self.max)
        } else if self.count > self.max {
            beyond("workers.count", self.count, "above workers.max", self.max)
        } else if self.count < self.min && self.provider != MANUAL {
            beyond("workers.count", self.count, "below workers.min", self.min)
        } else {
            Ok(())
        }
    }
}

impl Default for WorkersSpec {
    fn default() -> Self {
        Keys::default().into()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"count\": 2}")]
struct Keys {
    count: Option<u32>,
    min: Option<u32>,
    max: Option<u32>,
    provider: Option<String>,
}

impl From<Keys> for WorkersSpec {
    fn from(keys: Keys) -> Self {
        let (min, max) = (keys.min.unwrap_or(1), keys.max.unwrap_or(64));
        let count = keys.count.unwrap_or(min.max(2).min(max));
        Self { count, min, max, provider: keys.provider.unwrap_or_else(|| "thread".to_owned()) }
    }
}
