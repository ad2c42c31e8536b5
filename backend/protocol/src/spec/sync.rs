//! The `sync` section of a spec: how far workers may drift apart.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::keys::{SectionKeyError, reject_keys};
use crate::{Invalid, check_range};

/// How the workers' updates are synchronized.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "RawSyncSpec")]
pub enum SyncSpec {
    /// The workers share each batch, in lockstep.
    #[default]
    Sync,
    /// This mode is like `async`, but no gradient is applied more than `staleness` steps after the weights that it
    /// came from.
    Bounded {
        #[serde(default)]
        staleness: u32,
    },
    /// Each worker takes whole batches, and each gradient is applied as it arrives.
    Async,
    /// Each worker makes `steps` updates by itself. A step of the run then applies their mean change with Nesterov
    /// momentum.
    Local {
        #[serde(default)]
        steps: u32,
        #[serde(default)]
        outer_lr: f64,
        #[serde(default)]
        outer_momentum: f64,
    },
}

impl SyncSpec {
    /// Returns the staleness that is allowed under `bounded` and `async`, where a step is one worker's batch.
    /// Returns `None` in the modes where workers share each step.
    pub fn staleness(self) -> Option<u64> {
        match self {
            Self::Bounded { staleness } => Some(staleness.into()),
            Self::Async => Some(u64::MAX),
            Self::Sync | Self::Local { .. } => None,
        }
    }

    /// Returns the number of batches that one step consumes.
    pub fn batches_per_step(self) -> u32 {
        if let Self::Local { steps, .. } = self { steps } else { 1 }
    }

    pub(super) fn check(self, batch_size: u32) -> Result<(), Invalid> {
        let Self::Local { steps, outer_lr, outer_momentum } = self else { return Ok(()) };
        check_range("sync.steps", steps, 1..=100_000)?;
        if steps.checked_mul(batch_size).is_none() {
            return Err(Invalid::new(
                "sync.steps",
                format!("times batch_size ({batch_size}) must be below 2^32"),
            ));
        }
        check_range("sync.outer_lr", outer_lr, 1e-6..=100.0)?;
        check_range("sync.outer_momentum", outer_momentum, 0.0..=0.9999)
    }
}

/// The section as the user wrote it. It is flat, so that serde can name the field at fault.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"async\"}")]
struct RawSyncSpec {
    r#type: SyncType,
    staleness: Option<u32>,
    steps: Option<u32>,
    outer_lr: Option<f64>,
    outer_momentum: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SyncType {
    Sync,
    Bounded,
    Async,
    Local,
}

impl TryFrom<RawSyncSpec> for SyncSpec {
    type Error = SectionKeyError;

    fn try_from(
        RawSyncSpec { r#type, staleness, steps, outer_lr, outer_momentum }: RawSyncSpec,
    ) -> Result<Self, SectionKeyError> {
        let given = [
            ("staleness", staleness.is_some()),
            ("steps", steps.is_some()),
            ("outer_lr", outer_lr.is_some()),
            ("outer_momentum", outer_momentum.is_some()),
        ];
        match r#type {
            SyncType::Sync => reject_keys("sync", &given).map(|()| Self::Sync),
            SyncType::Async => reject_keys("async", &given).map(|()| Self::Async),
            SyncType::Bounded => reject_keys("bounded", &given[1..])
                .map(|()| Self::Bounded { staleness: staleness.unwrap_or(4) }),
            // The outer defaults are DiLoCo's.
            SyncType::Local => reject_keys("local", &given[..1]).map(|()| Self::Local {
                steps: steps.unwrap_or(50),
                outer_lr: outer_lr.unwrap_or(0.7),
                outer_momentum: outer_momentum.unwrap_or(0.9),
            }),
        }
    }
}
