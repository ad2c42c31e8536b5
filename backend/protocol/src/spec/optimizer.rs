//! The `optimizer` section of a spec, with PyTorch's names and defaults.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    ScheduleSpec,
    keys::{SectionKeyError, reject_keys},
};
use crate::Invalid;

/// The optimizer, with PyTorch's names and defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "RawOptimizerSpec")]
pub struct OptimizerSpec {
    #[serde(flatten)]
    pub rule: UpdateRule,
    /// A step's mean gradient is scaled down to this Euclidean norm if it is larger.
    pub clip_norm: Option<f64>,
    /// The learning-rate schedule. Without one, the rate is constant.
    pub schedule: Option<ScheduleSpec>,
}

/// The optimizer's algorithm, with its hyperparameters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum UpdateRule {
    Sgd(SgdSpec),
    Adam(AdamSpec),
    AdamW(AdamSpec),
}

/// The hyperparameters of SGD, as in `torch.optim.SGD`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SgdSpec {
    pub lr: f64,
    pub momentum: f64,
    pub dampening: f64,
    pub weight_decay: f64,
    pub nesterov: bool,
}

/// The hyperparameters of Adam and AdamW, as in `torch.optim.Adam`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AdamSpec {
    pub lr: f64,
    pub betas: [f64; 2],
    pub eps: f64,
    /// The weight decay. The default is 0 for `adam`, and 0.01 for `adamw`.
    pub weight_decay: f64,
}

impl Default for SgdSpec {
    fn default() -> Self {
        Self { lr: 0.001, momentum: 0.0, dampening: 0.0, weight_decay: 0.0, nesterov: false }
    }
}

impl Default for AdamSpec {
    fn default() -> Self {
        Self { lr: 0.001, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.0 }
    }
}

impl Default for UpdateRule {
    fn default() -> Self {
        Self::Adam(AdamSpec::default())
    }
}

impl OptimizerSpec {
    /// Clipping adds this to the gradient's norm, as PyTorch does.
    pub const NORM_EPSILON: f64 = 1e-6;

    /// Returns the base learning rate, before any schedule or scaling.
    pub fn lr(&self) -> f64 {
        match self.rule {
            UpdateRule::Sgd(sgd) => sgd.lr,
            UpdateRule::Adam(adam) | UpdateRule::AdamW(adam) => adam.lr,
        }
    }

    /// Returns the factor that keeps a gradient within `clip_norm`, as PyTorch's `clip_grad_norm_` computes it.
    /// `norm` gives the mean gradient's norm, and is called only if the run clips.
    pub fn clip_factor(&self, norm: impl FnOnce() -> f64) -> f64 {
        self.clip_norm.map_or(1.0, |max_norm| (max_norm / (norm() + Self::NORM_EPSILON)).min(1.0))
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let require = |key: &str, value: f64, holds: bool, rule: &str| {
            if holds {
                return Ok(());
            }
            Err(Invalid::new(&format!("optimizer.{key}"), format!("must be {rule}, not {value:?}")))
        };
        // Tensors are f32, so a value must not round to zero or infinity there.
        let positive = |key, value: f64| {
            require(
                key,
                value,
                value > 0.0 && (value as f32).is_normal(),
                "above 0 and within the range of an f32",
            )
        };
        let fraction =
            |key, value| require(key, value, (0.0..1.0).contains(&value), "at least 0 and below 1");
        let decay = |value| require("weight_decay", value, (0.0..=1e6).contains(&value), "from 0 to 1000000");

        positive("lr", self.lr())?;
        self.clip_norm.map_or(Ok(()), |norm| positive("clip_norm", norm))?;
        self.schedule.map_or(Ok(()), |schedule| schedule.check(self.lr()))?;
        match self.rule {
            UpdateRule::Sgd(sgd) => {
                fraction("momentum", sgd.momentum)?;
                fraction("dampening", sgd.dampening)?;
                if sgd.nesterov && (sgd.momentum == 0.0 || sgd.dampening != 0.0) {
                    return Err(Invalid::new("optimizer.nesterov", "needs a momentum, and no dampening"));
                }
                decay(sgd.weight_decay)
            }
            UpdateRule::Adam(adam) | UpdateRule::AdamW(adam) => {
                fraction("betas[0]", adam.betas[0])?;
                fraction("betas[1]", adam.betas[1])?;
                positive("eps", adam.eps)?;
                decay(adam.weight_decay)
            }
        }
    }
}

/// The section as the user wrote it. It is flat, so that serde can name the field at fault.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"type\": \"adam\"}")]
struct RawOptimizerSpec {
    #[serde(default)]
    r#type: OptimizerType,
    lr: Option<f64>,
    weight_decay: Option<f64>,
    momentum: Option<f64>,
    dampening: Option<f64>,
    nesterov: Option<bool>,
    betas: Option<[f64; 2]>,
    eps: Option<f64>,
    clip_norm: Option<f64>,
    schedule: Option<ScheduleSpec>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OptimizerType {
    Sgd,
    #[default]
    Adam,
    AdamW,
}

impl RawOptimizerSpec {
    fn sgd(&self) -> Result<SgdSpec, SectionKeyError> {
        reject_keys("sgd", &[("betas", self.betas.is_some()), ("eps", self.eps.is_some())])?;
        let default = SgdSpec::default();
        Ok(SgdSpec {
            lr: self.lr.unwrap_or(default.lr),
            momentum: self.momentum.unwrap_or(default.momentum),
            dampening: self.dampening.unwrap_or(default.dampening),
            weight_decay: self.weight_decay.unwrap_or(default.weight_decay),
            nesterov: self.nesterov.unwrap_or(default.nesterov),
        })
    }

    fn adam(
        &self,
        section_type: &'static str,
        default_weight_decay: f64,
    ) -> Result<AdamSpec, SectionKeyError> {
        let sgd_keys = [
            ("momentum", self.momentum.is_some()),
            ("dampening", self.dampening.is_some()),
            ("nesterov", self.nesterov.is_some()),
        ];
        reject_keys(section_type, &sgd_keys)?;
        let default = AdamSpec::default();
        Ok(AdamSpec {
            lr: self.lr.unwrap_or(default.lr),
            betas: self.betas.unwrap_or(default.betas),
            eps: self.eps.unwrap_or(default.eps),
            weight_decay: self.weight_decay.unwrap_or(default_weight_decay),
        })
    }
}

impl TryFrom<RawOptimizerSpec> for OptimizerSpec {
    type Error = SectionKeyError;

    fn try_from(keys: RawOptimizerSpec) -> Result<Self, SectionKeyError> {
        let rule = match keys.r#type {
            OptimizerType::Sgd => UpdateRule::Sgd(keys.sgd()?),
            OptimizerType::Adam => UpdateRule::Adam(keys.adam("adam", 0.0)?),
            OptimizerType::AdamW => UpdateRule::AdamW(keys.adam("adamw", 0.01)?),
        };
        Ok(Self { rule, clip_norm: keys.clip_norm, schedule: keys.schedule })
    }
}
