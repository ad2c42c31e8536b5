//! The `sync` section of a spec: how far workers may drift apart.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, refuse_given, within};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "Keys")]
pub enum SyncSpec {
    /// The members share each batch, in lockstep.
    #[default]
    Sync,
    /// As `async`, but no gradient is applied more than `staleness` steps after the weights that it came from.
    Bounded {
        #[serde(default)]
        staleness: u32,
    },
    /// Each member takes whole batches, and each gradient is applied as it comes.
    Async,
    /// Each member takes `steps` updates by itself. A step applies their mean change with Nesterov momentum.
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
    /// The staleness that is allowed, in the modes where a step is one member's batch.
    pub fn staleness(self) -> Option<u64> {
        match self {
            Self::Bounded { staleness } => Some(staleness.into()),
            Self::Async => Some(u64::MAX),
            Self::Sync | Self::Local { .. } => None,
        }
    }

    pub fn batches_a_step(self) -> u32 {
        if let Self::Local { steps, .. } = self { steps } else { 1 }
    }

    pub(super) fn check(self, batch_size: u32) -> Result<(), Invalid> {
        let Self::Local { steps, outer_lr, outer_momentum } = self else { return Ok(()) };
        within("sync.steps", steps, 1..=100_000)?;
        if steps.checked_mul(batch_size).is_none() {
            return Err(Invalid::new(
                "sync.steps",
                format!("times batch_size ({batch_size}) must be below 2^32"),
            ));
        }
        within("sync.outer_lr", outer_lr, 1e-6..=100.0)?;
        within("sync.outer_momentum", outer_momentum, 0.0..=0.9999)
    }
}

/// Read flat, because serde forgets which field is at fault inside a tagged enum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"async\"}")]
struct Keys {
    r#type: Kind,
    staleness: Option<u32>,
    steps: Option<u32>,
    outer_lr: Option<f64>,
    outer_momentum: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Sync,
    Bounded,
    Async,
    Local,
}

impl TryFrom<Keys> for SyncSpec {
    type Error = String;

    fn try_from(Keys { r#type, staleness, steps, outer_lr, outer_momentum }: Keys) -> Result<Self, String> {
        let given = [
            ("staleness", staleness.is_some()),
            ("steps", steps.is_some()),
            ("outer_lr", outer_lr.is_some()),
            ("outer_momentum", outer_momentum.is_some()),
        ];
        match r#type {
            Kind::Sync => refuse_given("sync", &given).map(|()| Self::Sync),
            Kind::Async => refuse_given("async", &given).map(|()| Self::Async),
            Kind::Bounded => refuse_given("bounded", &given[1..])
                .map(|()| Self::Bounded { staleness: staleness.unwrap_or(4) }),
            // The outer defaults are DiLoCo's.
            Kind::Local => refuse_given("local", &given[..1]).map(|()| Self::Local {
                steps: steps.unwrap_or(50),
                outer_lr: outer_lr.unwrap_or(0.7),
                outer_momentum: outer_momentum.unwrap_or(0.9),
            }),
        }
    }
}
