//! A run as the API shows it, and how far its training has come.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::{
    ForkPoint, Invalid, Metrics, Notice, OmittedWorkerKeys, Plateau, RunId, Spec, Step, Time, TokenName,
    Validation,
};

/// One training run: its spec, its state and its progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: RunId,
    #[schema(required)]
    pub name: Option<String>,
    pub tags: Vec<String>,
    pub priority: i32,
    /// Whether the name, the tags or the priority have been changed since the run was made. The spec shows that too.
    pub edited: bool,
    /// The token that made the run.
    pub owner: TokenName,
    /// The token that stopped the run, if it is known.
    #[schema(required)]
    pub stopped_by: Option<TokenName>,
    pub state: RunState,
    /// Whether the run has given up starting workers, or has been waiting for `timeouts.stalled`.
    pub stalled: bool,
    /// Why the run is waiting, paused, stopped or failed, is catching up after a restart, or completed early.
    #[schema(required)]
    pub reason: Option<String>,
    /// The latest warnings. The run's log has them all.
    pub warnings: Vec<String>,
    /// The same warnings, each with its kind.
    pub notices: Vec<Notice>,
    pub created_at: Time,
    #[schema(required)]
    pub finished_at: Option<Time>,
    /// The time that the run has spent in the state `running`.
    pub training_seconds: f64,
    /// The size of the run's checkpoints and models on disk.
    pub bytes: u64,
    pub spec: Spec,
    /// The checkpoint that the run has gone on from, if it is a fork. Its history up to there is a copy of its parent's.
    #[schema(required)]
    pub forked_from: Option<ForkPoint>,
    /// The values that were chosen for keys that the spec omitted, each with its reason.
    pub choices: Vec<Choice>,
    /// The number of steps that are done.
    pub step: Step,
    /// The step that the model is at, while the run has yet to repeat the later ones after a crash, or if it has ended without
    /// saving them. Otherwise it is null.
    #[schema(required)]
    pub model_step: Option<Step>,
    /// The number of steps that the run will take. It is null under linear scaling, where it depends on the number
    /// of workers. Early stopping lowers it when the run ends.
    #[schema(required)]
    pub total_steps: Option<Step>,
    /// The number of whole epochs that are done.
    pub epoch: u32,
    /// The number of training rows in all the steps that are done.
    pub samples_seen: u64,
    /// The loss of the latest step.
    #[schema(required)]
    pub loss: Option<f64>,
    /// The number of workers in the latest snapshot of the group.
    pub world_size: u32,
    /// The current limit on the run's speed, which starts as the spec's.
    #[schema(required)]
    pub max_steps_per_second: Option<f64>,
    /// The step at which the run will pause or is paused. It is the spec's, or the `until_step` of the latest
    /// resume.
    #[schema(required)]
    pub pause_at_step: Option<Step>,
    /// Whether every run of this spec ends with the same weights, bit for bit. If not, a warning says why.
    pub reproducible: bool,
    /// The SHA-256 of `model.safetensors`, once the run has ended.
    #[schema(required)]
    pub weights_sha256: Option<String>,
    /// The latest validation.
    #[schema(required)]
    pub validation: Option<Validation>,
    /// The best validation so far, by its `ranked_by` and then by the lowest loss.
    #[schema(required)]
    pub best_validation: Option<Validation>,
    /// The settings that a script has given to be shown and compared.
    #[serde(default)]
    #[schema(required)]
    pub params: BTreeMap<String, serde_json::Value>,
    /// The names that a script has logged in its steps, in the order of their first use. `series` takes each of them.
    #[serde(default)]
    #[schema(required)]
    pub metrics: Vec<String>,
    /// The latest value of each of those, which is null if it was not finite.
    #[serde(default)]
    #[schema(required, value_type = BTreeMap<String, Option<f64>>)]
    pub latest_metrics: Metrics,
}

impl Run {
    /// Returns a run that has just been created, with no choices.
    pub fn unstarted(id: RunId, spec: Spec, owner: TokenName, total_steps: Option<Step>) -> Self {
        Self {
            id,
            name: spec.name.clone(),
            tags: spec.tags.clone(),
            priority: spec.priority,
            edited: false,
            owner,
            stopped_by: None,
            state: RunState::Waiting,
            stalled: false,
            reason: Some("it is starting".to_owned()),
            warnings: Vec::new(),
            notices: Vec::new(),
            model_step: None,
            latest_metrics: Metrics::new(),
            created_at: Time::now(),
            finished_at: None,
            training_seconds: 0.0,
            bytes: 0,
            forked_from: None,
            choices: Vec::new(),
            step: Step(0),
            total_steps,
            epoch: 0,
            samples_seen: 0,
            loss: None,
            world_size: 0,
            max_steps_per_second: spec.max_steps_per_second,
            pause_at_step: spec.pause_at_step,
            // If the spec is not reproducible, the run's driver clears this with a warning that says why.
            reproducible: true,
            weights_sha256: None,
            validation: None,
            best_validation: None,
            params: BTreeMap::new(),
            metrics: Vec::new(),
            spec,
        }
    }

    /// Changes nothing if it fails.
    pub fn apply(&mut self, RunEdit { name, tags, priority }: RunEdit) -> Result<(), Invalid> {
        let spec = Spec {
            name: name.unwrap_or_else(|| self.name.clone()),
            tags: tags.unwrap_or_else(|| self.tags.clone()),
            priority: priority.unwrap_or(self.priority),
            ..self.spec.clone()
        };
        spec.check_labels()?;
        self.edited |= spec != self.spec;
        self.name.clone_from(&spec.name);
        self.tags.clone_from(&spec.tags);
        self.priority = spec.priority;
        self.spec = spec;
        Ok(())
    }

    /// Returns the last step that the run has from its parent, or 0 if it is no fork.
    pub fn inherited_step(&self) -> Step {
        self.forked_from.as_ref().map_or(Step(0), |point| point.position.step)
    }

    /// Whether this is a script's run to which no script has supplied a model yet. Its steps are counted when one does.
    pub fn awaits_model(&self) -> bool {
        self.spec.is_external() && self.total_steps.is_none()
    }

    /// Returns whether this run was created from `spec`, whatever was then chosen for the omitted keys.
    pub fn was_created_from(&self, spec: &Spec) -> bool {
        let OmittedWorkerKeys { count, provider, device, threads } = spec.workers.omitted;
        let worker_keys = [
            ("workers.count", count),
            ("workers.provider", provider),
            ("workers.device", device),
            ("workers.threads", threads),
        ];
        let mut sent = serde_json::json!(spec);
        for Choice { key, value, .. } in &self.choices {
            let was_omitted = spec.omitted.contains(&key.as_str()) || worker_keys.contains(&(key, true));
            let pointer = format!("/{}", key.replace('.', "/"));
            if was_omitted && let Some(placeholder) = sent.pointer_mut(&pointer) {
                placeholder.clone_from(value);
            }
        }
        let own = serde_json::json!(self.spec);
        for key in ["name", "tags", "priority"].into_iter().filter(|_| self.edited) {
            sent[key] = own[key].clone();
        }
        sent == own
    }
}

/// Changes to a run. A key that is left out stays as it is.
#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunEdit {
    /// Null removes the name.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<String>)]
    pub name: Option<Option<String>>,
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Vec<String>, required = false)]
    pub tags: Option<Vec<String>>,
    /// Only an admin may raise it above 0.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = i32, required = false)]
    pub priority: Option<i32>,
}

fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// A value that was chosen for a key that the spec omitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Choice {
    /// A key of the spec, such as `workers.count`, or `step` for how the run takes its steps.
    pub key: String,
    pub value: serde_json::Value,
    /// Why this value was chosen.
    pub reason: String,
}

impl Choice {
    pub fn new(key: &str, value: impl Serialize, reason: impl Into<String>) -> Self {
        Self { key: key.to_owned(), value: serde_json::json!(value), reason: reason.into() }
    }
}

/// The state of a run. The states `completed`, `stopped` and `failed` are final, except that a script's run that has
/// failed can be resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Waiting,
    Running,
    Paused,
    Completed,
    Stopped,
    Failed,
}

impl fmt::Display for RunState {
    /// Writes the name that the state has in the API.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl RunState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Stopped | Self::Failed)
    }
}

/// How far training has come. It is stored in each checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrainingPosition {
    pub step: Step,
    /// The number of whole epochs that are done.
    pub epoch: u32,
    /// The number of rows that are done in the current epoch.
    pub offset: u64,
    pub samples_seen: u64,
    /// Whether the weights of `step` are still to be validated.
    pub validation_due: bool,
    /// The learning-rate ramp that the latest step was on.
    pub ramp: Option<LrRamp>,
    #[serde(default)]
    pub plateau: Plateau,
}

impl TrainingPosition {
    /// Returns whether a run that goes on validates here. Without `every_steps`, it does so at each epoch's end.
    pub fn has_scheduled_validation(self, every_steps: Option<u64>) -> bool {
        every_steps.map_or(self.offset == 0, |every| self.step.0.is_multiple_of(every))
    }
}

/// A linear change of the learning rate after a resize, from the rate that was in force to the new group's. Both are
/// multiples of the spec's `lr`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LrRamp {
    pub from: f64,
    pub to: f64,
    /// The last step before the ramp began.
    pub since: Step,
}
