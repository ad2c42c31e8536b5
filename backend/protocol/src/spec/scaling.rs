//! The `scaling` section of a spec.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::keys::{SectionKeyError, reject_keys};
use crate::Invalid;

/// Whether the batch size and the learning rate follow the number of workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", try_from = "RawScalingSpec")]
pub enum ScalingSpec {
    /// Neither the batch size nor the learning rate depends on the number of workers.
    #[default]
    Fixed,
    /// Each worker has one shard, and the batch size and the learning rate grow with the number of workers.
    Linear {
        /// The number of workers at which the batch size is `batch_size` and the learning rate is `lr`.
        #[serde(default)]
        reference_workers: u32,
        /// After a resize, the learning rate takes this many steps to reach its new value.
        #[serde(default)]
        warmup_steps: u32,
    },
}

impl ScalingSpec {
    /// Returns the number of shards that a group of this size cuts a batch into, given the spec's `max_shards`.
    pub fn shards(self, world_size: u32, max_shards: u32) -> u32 {
        if self == Self::Fixed { max_shards } else { world_size.min(max_shards) }
    }

    /// Returns what the batch size and the learning rate are multiplied by while this many shards are in use.
    pub fn factor(self, shards: u32) -> f64 {
        let Self::Linear { reference_workers, .. } = self else { return 1.0 };
        f64::from(shards) / f64::from(reference_workers)
    }

    /// Returns the batch size while this many shards are in use.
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

/// The section as the user wrote it. It is flat, so that serde can name the field at fault.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"linear\"}")]
struct RawScalingSpec {
    r#type: ScalingType,
    reference_workers: Option<u32>,
    warmup_steps: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScalingType {
    Fixed,
    Linear,
}

impl TryFrom<RawScalingSpec> for ScalingSpec {
    type Error = SectionKeyError;

    fn try_from(
        RawScalingSpec { r#type, reference_workers, warmup_steps }: RawScalingSpec,
    ) -> Result<Self, SectionKeyError> {
        let given =
            [("reference_workers", reference_workers.is_some()), ("warmup_steps", warmup_steps.is_some())];
        match r#type {
            ScalingType::Fixed => reject_keys("fixed", &given).map(|()| Self::Fixed),
            ScalingType::Linear => Ok(Self::Linear {
                reference_workers: reference_workers.unwrap_or(1),
                warmup_steps: warmup_steps.unwrap_or(100),
            }),
        }
    }
}
