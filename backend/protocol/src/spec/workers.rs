//! The `workers` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, within};
use crate::{Device, MANUAL, THREAD};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(from = "Keys")]
pub struct WorkersSpec {
    /// How many to start with. `parallel.strategy` chooses this, `provider`, `device` and `threads` if they are omitted.
    #[serde(default)]
    pub count: u32,
    /// With fewer, the run waits.
    #[serde(default)]
    pub min: u32,
    #[serde(default)]
    pub max: u32,
    /// `thread`, `process`, a name from the server's configuration, or `manual` if you start them.
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub device: Device,
    /// Within each worker. The bits do not depend on it.
    #[serde(default)]
    pub threads: u32,
    #[serde(skip)]
    pub omitted: Omitted,
}

/// The keys that hold a stand-in until the strategy has chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Omitted {
    pub count: bool,
    pub provider: bool,
    pub device: bool,
    pub threads: bool,
}

impl WorkersSpec {
    pub const MOST_THREADS: u32 = 1024;

    /// The script that supplies an external model is a worker too, beyond the count.
    pub(super) fn check(&self, is_external: bool) -> Result<(), Invalid> {
        within("workers.max", self.max, 1..=1024)?;
        within("workers.threads", self.threads, 1..=Self::MOST_THREADS)?;
        let beyond =
            |field, value, side, bound| Err(Invalid::new(field, format!("{value} is {side} ({bound})")));
        if self.min > self.max {
            beyond("workers.min", self.min, "above workers.max", self.max)
        } else if self.count > self.max {
            beyond("workers.count", self.count, "above workers.max", self.max)
        } else if self.count + u32::from(is_external) < self.min && self.provider != MANUAL {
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
    device: Option<Device>,
    threads: Option<u32>,
}

impl From<Keys> for WorkersSpec {
    fn from(keys: Keys) -> Self {
        let (min, max) = (keys.min.unwrap_or(1), keys.max.unwrap_or(64));
        Self {
            omitted: Omitted {
                count: keys.count.is_none(),
                provider: keys.provider.is_none(),
                device: keys.device.is_none(),
                threads: keys.threads.is_none(),
            },
            count: keys.count.unwrap_or(min.max(1).min(max)),
            min,
            max,
            provider: keys.provider.unwrap_or_else(|| THREAD.to_owned()),
            device: keys.device.unwrap_or_default(),
            threads: keys.threads.unwrap_or(1),
        }
    }
}
