//! The `optimizer.schedule` section of a spec, with PyTorch's names.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, refuse_given, within};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Keys")]
pub struct ScheduleSpec {
    /// What the rate does after the warm-up.
    #[serde(flatten)]
    pub decay: Decay,
    /// The rate rises to `lr` in this many equal parts first.
    #[serde(default)]
    pub warmup_steps: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Decay {
    /// It stays.
    Warmup,
    /// It is multiplied by `gamma` after every `step_size` steps.
    Step {
        step_size: u32,
        #[serde(default)]
        gamma: f64,
    },
    /// It falls along half a cosine, to `eta_min` at the run's end.
    Cosine {
        #[serde(default)]
        eta_min: f64,
    },
}

impl ScheduleSpec {
    pub(super) fn check(&self, lr: f64) -> Result<(), Invalid> {
        match self.decay {
            Decay::Warmup => within("optimizer.schedule.warmup_steps", self.warmup_steps, 1..=u32::MAX),
            Decay::Step { step_size, gamma } => {
                within("optimizer.schedule.step_size", step_size, 1..=u32::MAX)?;
                within("optimizer.schedule.gamma", gamma, 0.0..=1.0)
            }
            Decay::Cosine { eta_min } if (0.0..=lr).contains(&eta_min) => Ok(()),
            Decay::Cosine { eta_min } => Err(Invalid::new(
                "optimizer.schedule.eta_min",
                format!("must be from 0 to optimizer.lr ({lr:?}), not {eta_min:?}"),
            )),
        }
    }
}

/// Read flat, because serde forgets which field is at fault inside a tagged enum.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"cosine\"}")]
struct Keys {
    r#type: Kind,
    #[serde(default)]
    warmup_steps: u32,
    step_size: Option<u32>,
    gamma: Option<f64>,
    eta_min: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Warmup,
    Step,
    Cosine,
}

impl TryFrom<Keys> for ScheduleSpec {
    type Error = String;

    fn try_from(Keys { r#type, warmup_steps, step_size, gamma, eta_min }: Keys) -> Result<Self, String> {
        let given =
            [("step_size", step_size.is_some()), ("gamma", gamma.is_some()), ("eta_min", eta_min.is_some())];
        let decay = match r#type {
            Kind::Warmup => refuse_given("warmup", &given).map(|()| Decay::Warmup)?,
            Kind::Step => {
                refuse_given("step", &given[2..])?;
                Decay::Step {
                    step_size: step_size.ok_or("the type `step` needs `step_size`")?,
                    gamma: gamma.unwrap_or(0.1),
                }
            }
            Kind::Cosine => refuse_given("cosine", &given[..2])
                .map(|()| Decay::Cosine { eta_min: eta_min.unwrap_or(0.0) })?,
        };
        Ok(Self { decay, warmup_steps })
    }
}
