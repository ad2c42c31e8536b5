//! The `workers` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Device, Invalid, MANUAL_PROVIDER, THREAD_PROVIDER, check_range};

/// How many workers a run has, and where they come from. `parallel.strategy` chooses `count`, `provider`, `device`
/// and `threads` if they are omitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(from = "RawWorkersSpec")]
pub struct WorkersSpec {
    /// The number of workers to start with.
    #[serde(default)]
    pub count: u32,
    /// The run waits while it has fewer workers than this.
    #[serde(default)]
    pub min: u32,
    /// The maximum number of workers.
    #[serde(default)]
    pub max: u32,
    /// What starts the workers: `thread`, `process`, a name from the server's configuration, `shared` for lent workers, or `manual` if you
    /// start them.
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub device: Device,
    /// The number of threads within each worker. The trained weights do not depend on it.
    #[serde(default)]
    pub threads: u32,
    #[serde(skip)]
    pub omitted: OmittedWorkerKeys,
}

/// Which keys of `workers` were omitted. They hold placeholders until the strategy has chosen their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OmittedWorkerKeys {
    pub count: bool,
    pub provider: bool,
    pub device: bool,
    pub threads: bool,
}

impl WorkersSpec {
    pub const MAX_THREADS: u32 = 1024;

    /// Checks the section. The script that supplies an external model is a worker too, in addition to `count`.
    pub(super) fn check(&self, is_external: bool) -> Result<(), Invalid> {
        check_range("workers.max", self.max, 1..=1024)?;
        check_range("workers.threads", self.threads, 1..=Self::MAX_THREADS)?;
        let out_of_bounds =
            |field, value, side, bound| Err(Invalid::new(field, format!("{value} is {side} ({bound})")));
        if self.min > self.max {
            out_of_bounds("workers.min", self.min, "above workers.max", self.max)
        } else if self.count > self.max {
            out_of_bounds("workers.count", self.count, "above workers.max", self.max)
        } else if self.count + u32::from(is_external) < self.min && self.provider != MANUAL_PROVIDER {
            out_of_bounds("workers.count", self.count, "below workers.min", self.min)
        } else {
            Ok(())
        }
    }
}

impl Default for WorkersSpec {
    fn default() -> Self {
        RawWorkersSpec::default().into()
    }
}

/// The section as the user wrote it, which shows which keys were omitted.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"count\": 2}")]
struct RawWorkersSpec {
    count: Option<u32>,
    min: Option<u32>,
    max: Option<u32>,
    provider: Option<String>,
    device: Option<Device>,
    threads: Option<u32>,
}

impl From<RawWorkersSpec> for WorkersSpec {
    fn from(keys: RawWorkersSpec) -> Self {
        let min = keys.min.unwrap_or(1);
        let max = keys.max.unwrap_or(64);
        Self {
            omitted: OmittedWorkerKeys {
                count: keys.count.is_none(),
                provider: keys.provider.is_none(),
                device: keys.device.is_none(),
                threads: keys.threads.is_none(),
            },
            count: keys.count.unwrap_or(min.max(1).min(max)),
            min,
            max,
            provider: keys.provider.unwrap_or_else(|| THREAD_PROVIDER.to_owned()),
            device: keys.device.unwrap_or_default(),
            threads: keys.threads.unwrap_or(1),
        }
    }
}
