//! The `scaling` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, refuse_given};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "Keys")]
pub enum ScalingSpec {
    /// Neither the batch nor the rate depends on the group.
    #[default]
    Fixed,
    /// Each member has one shard, and the batch and the rate grow with the group.
    Linear {
        /// The size of the group at which the batch is `batch_size` and the rate is `lr`.
        #[serde(default)]
        reference_workers: u32,
        /// After a resize, the rate takes this many steps to reach its new value.
        #[serde(default)]
        warmup_steps: u32,
    },
}

impl ScalingSpec {
    /// The shards that a group of this size cuts a batch into, of at most `most`.
    pub fn shards(self, world_size: u32, most: u32) -> u32 {
        if self == Self::Fixed { most } else { world_size.min(most) }
    }

    /// What the batch and the rate are multiplied by, with this many shards in use.
    pub fn factor(self, shards: u32) -> f64 {
        let Self::Linear { reference_workers, .. } = self else { return 1.0 };
        f64::from(shards) / f64::from(reference_workers)
    }

    pub fn batch(self, batch_size: u32, shards: u32) -> u32 {
        (f64::from(batch_size) * self.factor(shards)).round() as u32
    }

    pub(super) fn check(self, batch_size: u32, shards: u32) -> Result<(), Invalid> {
        let Self::Linear { reference_workers, .. } = self else { return Ok(()) };
        let problem = if !(1..=shards).contains(&reference_workers) {
            format!("must be from 1 to shards ({shards}), not {reference_workers}")
        } else if !batch_size.is_multiple_of(reference_workers) {
            format!(
                "{reference_workers} must divide batch_size ({batch_size}), so that every member has as many rows"
            )
        } else {
            return Ok(());
        };
        Err(Invalid::new("scaling.reference_workers", problem))
    }
}

/// Read flat, because serde forgets which field is at fault inside a tagged enum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"linear\"}")]
struct Keys {
    r#type: Kind,
    reference_workers: Option<u32>,
    warmup_steps: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Fixed,
    Linear,
}

impl TryFrom<Keys> for ScalingSpec {
    type Error = String;

    fn try_from(Keys { r#type, reference_workers, warmup_steps }: Keys) -> Result<Self, String> {
        let given =
            [("reference_workers", reference_workers.is_some()), ("warmup_steps", warmup_steps.is_some())];
        match r#type {
            Kind::Fixed => refuse_given("fixed", &given).map(|()| Self::Fixed),
            Kind::Linear => Ok(Self::Linear {
                reference_workers: reference_workers.unwrap_or(1),
                warmup_steps: warmup_steps.unwrap_or(100),
            }),
        }
    }
}
