//! The `optimizer.schedule` section of a spec, with PyTorch's names.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::keys::{SectionKeyError, reject_keys};
use crate::{Invalid, check_range};

/// A learning-rate schedule: an optional warm-up, followed by a decay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "RawScheduleSpec")]
pub struct ScheduleSpec {
    /// What the learning rate does after the warm-up.
    #[serde(flatten)]
    pub decay: Decay,
    /// The learning rate first rises to `lr` in this many equal increments.
    #[serde(default)]
    pub warmup_steps: u32,
}

/// What the learning rate does after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Decay {
    /// The learning rate stays at `lr`.
    Warmup,
    /// The learning rate is multiplied by `gamma` after every `step_size` steps.
    Step {
        step_size: u32,
        #[serde(default)]
        gamma: f64,
    },
    /// The learning rate falls along half a cosine, and reaches `eta_min` at the run's end.
    Cosine {
        #[serde(default)]
        eta_min: f64,
    },
}

impl ScheduleSpec {
    pub(super) fn check(&self, lr: f64) -> Result<(), Invalid> {
        match self.decay {
            Decay::Warmup => check_range("optimizer.schedule.warmup_steps", self.warmup_steps, 1..=u32::MAX),
            Decay::Step { step_size, gamma } => {
                check_range("optimizer.schedule.step_size", step_size, 1..=u32::MAX)?;
                check_range("optimizer.schedule.gamma", gamma, 0.0..=1.0)
            }
            Decay::Cosine { eta_min } if (0.0..=lr).contains(&eta_min) => Ok(()),
            Decay::Cosine { eta_min } => Err(Invalid::new(
                "optimizer.schedule.eta_min",
                format!("must be from 0 to optimizer.lr ({lr:?}), not {eta_min:?}"),
            )),
        }
    }
}

/// The section as the user wrote it. It is flat, so that serde can name the field at fault.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"cosine\"}")]
struct RawScheduleSpec {
    r#type: ScheduleType,
    #[serde(default)]
    warmup_steps: u32,
    step_size: Option<u32>,
    gamma: Option<f64>,
    eta_min: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScheduleType {
    Warmup,
    Step,
    Cosine,
}

impl TryFrom<RawScheduleSpec> for ScheduleSpec {
    type Error = SectionKeyError;

    fn try_from(
        RawScheduleSpec { r#type, warmup_steps, step_size, gamma, eta_min }: RawScheduleSpec,
    ) -> Result<Self, SectionKeyError> {
        let given =
            [("step_size", step_size.is_some()), ("gamma", gamma.is_some()), ("eta_min", eta_min.is_some())];
        let decay = match r#type {
            ScheduleType::Warmup => reject_keys("warmup", &given).map(|()| Decay::Warmup)?,
            ScheduleType::Step => {
                reject_keys("step", &given[2..])?;
                Decay::Step {
                    step_size: step_size
                        .ok_or(SectionKeyError::Missing { section_type: "step", key: "step_size" })?,
                    gamma: gamma.unwrap_or(0.1),
                }
            }
            ScheduleType::Cosine => reject_keys("cosine", &given[..2])
                .map(|()| Decay::Cosine { eta_min: eta_min.unwrap_or(0.0) })?,
        };
        Ok(Self { decay, warmup_steps })
    }
}
