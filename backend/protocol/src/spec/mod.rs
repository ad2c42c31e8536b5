//! A run's spec: what the run is asked to do, with every default filled in and every number checked. Each section
//! has a file of its own.

mod external;
mod keys;
mod model;
mod optimizer;
mod parallel;
mod scaling;
mod schedule;
mod servers;
mod sync;
#[cfg(test)]
mod tests;
mod topology;
mod validation;
mod workers;

use std::collections::HashMap;

pub use model::*;
pub use optimizer::*;
pub use parallel::*;
pub use scaling::*;
pub use schedule::*;
use serde::{Deserialize, Serialize, de::IgnoredAny};
pub use servers::*;
pub use sync::*;
pub use topology::*;
use utoipa::ToSchema;
pub use validation::*;
pub use workers::*;

use crate::{
    DatasetId, Invalid, MANUAL_PROVIDER, RunId, Step, Summation, check_count, check_range, parse_json,
};

/// What a run is asked to do: the data, the model, the optimizer and the workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    /// The run's id. Sending the same spec again with the same id gives the same run.
    pub id: Option<RunId>,
    /// A name for people, of up to 200 characters.
    pub name: Option<String>,
    /// Up to 64 words by which to find the run.
    #[serde(default)]
    pub tags: Vec<String>,
    /// When runs want more workers than there are, a higher priority goes first. Only an admin may set it above 0.
    #[serde(default)]
    pub priority: i32,
    /// The data set to train on. It is required unless the model is `external`.
    pub dataset: Option<DatasetId>,
    /// The rows to validate on after each epoch and at the end.
    pub validation: Option<ValidationSpec>,
    pub early_stopping: Option<EarlyStopping>,
    pub init: Option<Init>,
    pub class_weights: Option<ClassWeights>,
    #[serde(default)]
    pub model: ModelSpec,
    /// The maximum number of quantile bins for a numeric column with which the target varies irregularly. 0 turns
    /// binning off.
    #[serde(default)]
    pub bins: u32,
    #[serde(default)]
    pub optimizer: OptimizerSpec,
    /// The number of rows in a batch, across all workers. If it is left out, the server chooses it from the data.
    #[serde(default = "default_u32::<128>")]
    pub batch_size: u32,
    /// The number of parts that each batch is cut into, which is also the most workers that can share a batch.
    #[serde(default = "default_u32::<8>")]
    pub shards: u32,
    /// The number of passes over the training rows. If this and `max_steps` are left out, the server chooses them with
    /// validation and early stopping. If you give either, the run is validated only if you also give `validation`.
    #[serde(default = "default_u32::<10>")]
    pub epochs: u32,
    /// It decides the initial weights, the order of the rows and the dropout.
    #[serde(default)]
    pub seed: u64,
    /// Whether gradients are summed in one fixed order, so that the number of workers does not change the model.
    #[serde(default = "default_true")]
    pub reproducible: bool,
    #[serde(default)]
    pub workers: WorkersSpec,
    #[serde(default)]
    pub scaling: ScalingSpec,
    #[serde(default)]
    pub sync: SyncSpec,
    #[serde(default)]
    pub compression: CompressionSpec,
    #[serde(default)]
    pub param_servers: ServersSpec,
    #[serde(default)]
    pub topology: Topology,
    #[serde(default)]
    pub parallel: ParallelSpec,
    /// The run ends after this many steps, even if epochs remain.
    pub max_steps: Option<Step>,
    /// The run pauses when it has done this many steps.
    pub pause_at_step: Option<Step>,
    /// A limit on the run's speed.
    pub max_steps_per_second: Option<f64>,
    /// The keys that were omitted. They hold placeholders until their values have been chosen from the data.
    #[serde(skip)]
    pub omitted: Vec<&'static str>,
}

/// How gradients are compressed on their way to be summed. In a script's run, the sums are compressed too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CompressionSpec {
    #[serde(rename = "type")]
    pub codec: Codec,
}

/// The encoding in which gradients are sent. Weights are always sent as f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Codec {
    #[default]
    None,
    Bf16,
    TwoBit,
}

fn default_u32<const N: u32>() -> u32 {
    N
}

fn default_true() -> bool {
    true
}

impl Spec {
    /// The maximum value of `shards`.
    pub const MAX_SHARDS: u32 = 1024;

    /// Reads a spec from JSON, fills in its defaults and checks it.
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let mut spec: Self = parse_json(json)?;
        let given: HashMap<String, IgnoredAny> = parse_json(json)?;
        let chosen_from_data = [
            "model",
            "bins",
            "batch_size",
            "epochs",
            "validation",
            "early_stopping",
            "shards",
            "seed",
            "optimizer",
        ];
        spec.omitted = chosen_from_data.into_iter().filter(|key| !given.contains_key(*key)).collect();
        if !spec.is_external() {
            spec.validation.iter_mut().for_each(ValidationSpec::fill_defaults);
        } else if spec.workers.omitted.provider {
            spec.workers.provider = MANUAL_PROVIDER.to_owned();
        }
        spec.check()?;
        Ok(spec)
    }

    /// Returns the training data set and the validation data set, as far as the spec names them.
    pub fn datasets(&self) -> impl Iterator<Item = &DatasetId> {
        self.dataset.iter().chain(self.validation_dataset())
    }

    /// Returns the separate data set that the run validates on, if it has one.
    pub fn validation_dataset(&self) -> Option<&DatasetId> {
        self.validation.as_ref()?.dataset.as_ref()
    }

    /// Returns whether the run has any validation rows.
    pub fn validates(&self) -> bool {
        self.validation.as_ref().is_some_and(|validation| validation.fraction != Some(0.0))
    }

    /// Returns how the run's gradients are added up.
    pub fn summation(&self) -> Summation {
        Summation { shards: self.shards, along_tree: self.why_not_reproducible().is_none() }
    }

    /// Returns why the weights will depend on the group's membership, or `None` if they will not.
    pub fn why_not_reproducible(&self) -> Option<&'static str> {
        if !self.reproducible {
            Some("the spec sets `reproducible` to false")
        } else if self.scaling != ScalingSpec::Fixed {
            Some("under linear `scaling` the batch and the rate follow the size of the group")
        } else if self.sync != SyncSpec::Sync {
            Some("under this `sync` mode the updates depend on which worker computes what")
        } else if self.compression.codec != Codec::None {
            Some("`compression` rounds each worker's own sum")
        } else {
            None
        }
    }

    /// Returns the optimizer that the parameter servers apply. Under `local` it is the outer optimizer, and the
    /// spec's own runs on the workers.
    pub fn server_optimizer(&self) -> OptimizerSpec {
        let SyncSpec::Local { outer_lr: lr, outer_momentum: momentum, .. } = self.sync else {
            return self.optimizer;
        };
        let rule = UpdateRule::Sgd(SgdSpec { lr, momentum, nesterov: momentum > 0.0, ..SgdSpec::default() });
        OptimizerSpec { rule, clip_norm: None, schedule: None }
    }

    /// Returns the maximum number of rows that a worker computes at once.
    pub fn largest_batch(&self) -> u32 {
        self.scaling.batch(self.batch_size, self.shards)
    }

    /// Checks the keys that `PATCH /runs/{id}` can change.
    pub(crate) fn check_labels(&self) -> Result<(), Invalid> {
        check_count("name", self.name.as_ref().map_or(0, |name| name.chars().count()), 200, "characters")?;
        check_count("tags", self.tags.len(), 64, "tags")?;
        for (index, tag) in self.tags.iter().enumerate() {
            check_count(&format!("tags[{index}]"), tag.chars().count(), 200, "characters")?;
        }
        check_range("priority", self.priority, -1_000_000..=1_000_000)
    }

    /// Checks every number's range, and that the sections can go together.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.is_external() {
            self.check_external()?;
        } else if self.dataset.is_none() {
            return Err(Invalid::new("dataset", "is required, unless the model is `external`"));
        }
        self.check_labels()?;
        check_range("batch_size", self.batch_size, 1..=1 << 20)?;
        check_range("bins", self.bins, 0..=256)?;
        if self.bins > 0 && self.init.is_some() {
            return Err(Invalid::new(
                "bins",
                "cannot go with `init`, whose run has settled the preprocessing",
            ));
        }
        check_range("shards", self.shards, 1..=Self::MAX_SHARDS)?;
        check_range("epochs", self.epochs, 1..=1_000_000)?;
        if let Some(Step(steps)) = self.max_steps {
            check_range("max_steps", steps, 1..=1 << 53)?;
        }
        check_pace(self.max_steps_per_second)?;
        self.scaling.check(self.batch_size, self.shards)?;
        self.sync.check(self.batch_size)?;
        if self.sync != SyncSpec::Sync && self.scaling != ScalingSpec::Fixed {
            return Err(Invalid::new("scaling.type", "`linear` needs sync.type to be `sync`"));
        }
        self.validation.as_ref().map_or(Ok(()), ValidationSpec::check)?;
        if let Some(EarlyStopping { patience }) = self.early_stopping {
            check_range("early_stopping.patience", patience, 1..=1_000_000)?;
            if !self.validates() && !self.omitted.contains(&"validation") {
                return Err(Invalid::new("early_stopping", "needs `validation`"));
            }
        }
        if let Some(ClassWeights::ByName(weights)) = &self.class_weights {
            weights.iter().try_for_each(|(class, weight)| {
                check_range(&format!("class_weights.{class}"), *weight, 1e-6..=1e6)
            })?;
        }
        self.model.check()?;
        self.optimizer.check()?;
        self.param_servers.check()?;
        self.check_topology()?;
        self.parallel.check(self)?;
        self.workers.check(self.is_external())
    }
}

/// Checks a value of `max_steps_per_second`.
pub fn check_pace(steps_per_second: Option<f64>) -> Result<(), Invalid> {
    steps_per_second.map_or(Ok(()), |pace| check_range("max_steps_per_second", pace, 0.001..=1e9))
}
