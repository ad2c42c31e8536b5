//! A fork: a new run that goes on from another's checkpoint, with some keys of the spec changed.

use std::{collections::BTreeMap, mem::discriminant};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{Invalid, ModelSpec, RunId, Spec, Step, SyncSpec, UpdateRule, ValidationSpec, parse_json};

/// These are about one run, and a fork has them only if it is given them.
const UNINHERITED_KEYS: [&str; 2] = ["id", "pause_at_step"];

/// The checkpoint that a run has gone on from. Its run may have been deleted since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ForkPoint {
    pub run: RunId,
    #[serde(flatten)]
    pub position: DataPosition,
}

/// How far a run had come through its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DataPosition {
    pub step: Step,
    /// The number of whole epochs that were done.
    pub epoch: u32,
    /// The number of rows that were done in the next epoch.
    pub offset: u64,
}

/// Which checkpoint to go on from, and any keys of the spec to change.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub struct ForkRequest {
    /// The step of one of the run's checkpoints. The newest is the default.
    pub step: Option<Step>,
    /// The settings that a script's fork shows, in place of its parent's.
    pub params: Option<BTreeMap<String, Value>>,
    /// Each of these replaces the spec's key, and null removes it. An object without a `type` changes only its own keys.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub changes: Map<String, Value>,
}

impl ForkRequest {
    /// An empty body changes nothing.
    pub fn parse(json: &[u8]) -> Result<Self, Invalid> {
        parse_json(if json.is_empty() { b"{}" } else { json })
    }

    /// Returns the fork's spec, or names the change that a checkpoint of `parent` cannot go on with.
    pub fn apply_to(&self, parent: &Spec) -> Result<Spec, Invalid> {
        let Value::Object(mut keys) = json!(parent) else { unreachable!("a spec is an object") };
        keys.retain(|key, _| !UNINHERITED_KEYS.contains(&key.as_str()));
        merge(&mut keys, &self.changes);
        keys.retain(|_, value| !value.is_null());
        let will_be_external = keys.get("model").is_some_and(|model| model["type"] == "external");
        if will_be_external != parent.is_external() {
            let problem = if will_be_external {
                "the checkpoint has one of Shoal's own models, which a script cannot go on from"
            } else {
                "the checkpoint has a script's model, which only a script can go on from"
            };
            return Err(Invalid::new("model", problem));
        }
        let mut spec = Spec::parse(Value::Object(keys).to_string().as_bytes())?;
        if spec.is_external() {
            check_script_keys(parent, &spec)?;
        } else {
            // Nothing is chosen anew from the data.
            spec.omitted.clear();
            spec.check()?;
            check_builtin_keys(parent, &spec)?;
        }
        if self.params.is_some() && !spec.is_external() {
            return Err(Invalid::new("params", "only a script's run has these"));
        }
        Ok(spec)
    }
}

fn merge(keys: &mut Map<String, Value>, changes: &Map<String, Value>) {
    for (key, change) in changes {
        match (keys.get_mut(key), change) {
            (Some(Value::Object(section)), Value::Object(changes)) if !changes.contains_key("type") => {
                merge(section, changes);
            }
            _ => drop(keys.insert(key.clone(), change.clone())),
        }
    }
}

const OTHER_MODEL: &str = "the checkpoint has the weights of another model; only `model.dropout` may change";

/// Returns an error for the first key that has changed. Each comes with whether it has, and the problem.
fn refuse_first<const N: usize>(keys: [(&str, bool, &str); N]) -> Result<(), Invalid> {
    let changed = keys.into_iter().find(|(_, has_changed, _)| *has_changed);
    changed.map_or(Ok(()), |(key, _, problem)| Err(Invalid::new(key, problem)))
}

fn check_script_keys(parent: &Spec, spec: &Spec) -> Result<(), Invalid> {
    let problem = "the script sets it, and a fork's script must set it as its parent's did";
    refuse_first([
        ("batch_size", spec.batch_size != parent.batch_size, problem),
        ("shards", spec.shards != parent.shards, problem),
        ("seed", spec.seed != parent.seed, problem),
    ])
}

fn check_builtin_keys(parent: &Spec, spec: &Spec) -> Result<(), Invalid> {
    let layers = |model: &ModelSpec| (discriminant(model), model.conv().to_vec(), model.hidden().to_vec());
    let state_kind = |spec: &Spec| match spec.server_optimizer().rule {
        UpdateRule::Sgd(sgd) if sgd.momentum == 0.0 => "none",
        UpdateRule::Sgd(_) => "momentum",
        UpdateRule::Adam(_) | UpdateRule::AdamW(_) => "moments",
    };
    let is_local = |spec: &Spec| matches!(spec.sync, SyncSpec::Local { .. });
    let validation_rows = |spec: &Spec| {
        spec.validation
            .clone()
            .filter(|_| spec.validates())
            .map(|rows| ValidationSpec { every_steps: None, ..rows })
    };
    let gains_own_rows =
        !parent.validates() && validation_rows(spec).is_some_and(|rows| rows.fraction.is_none());
    refuse_first([
        ("model", layers(&spec.model) != layers(&parent.model), OTHER_MODEL),
        (
            "dataset",
            spec.dataset != parent.dataset,
            "the checkpoint has a position in its own data; to train on other data, start a run with `init`",
        ),
        ("bins", spec.bins != parent.bins, "the checkpoint's weights go with the inputs that it had"),
        ("init", spec.init != parent.init, "a fork starts from its checkpoint"),
        ("sync.type", is_local(spec) != is_local(parent), "`local` keeps the state of another optimizer"),
        (
            if is_local(spec) { "sync.outer_momentum" } else { "optimizer" },
            state_kind(spec) != state_kind(parent),
            "the checkpoint has another kind of optimizer's state; to drop that, start a run with `init`",
        ),
        (
            "validation",
            validation_rows(spec) != validation_rows(parent) && !gains_own_rows,
            "the checkpoint's best weights, and the rows that it has trained on, go with its own validation rows",
        ),
        (
            "class_weights",
            parent.validates() && spec.class_weights.is_some() != parent.class_weights.is_some(),
            "the checkpoint's best weights were picked by another score",
        ),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fork(parent: Value, changes: Value) -> Result<Value, Invalid> {
        let parent = Spec::parse(parent.to_string().as_bytes()).unwrap();
        ForkRequest::parse(changes.to_string().as_bytes())?.apply_to(&parent).map(|spec| json!(spec))
    }

    fn parent() -> Value {
        let optimizer = json!({"type": "adamw", "lr": 0.5, "weight_decay": 0.1, "clip_norm": 2.0});
        json!({"id": "a", "dataset": "d", "max_steps": 9, "pause_at_step": 5, "optimizer": optimizer, "validation": {}})
    }

    #[test]
    fn a_section_is_merged_unless_it_has_a_type_and_null_removes_a_key() {
        let changes = json!({"optimizer": {"lr": 0.25, "clip_norm": null}, "max_steps": null, "model": {"dropout": 0.5}});
        let spec = fork(parent(), changes).unwrap();
        assert_eq!(
            (&spec["optimizer"]["lr"], &spec["optimizer"]["weight_decay"]),
            (&json!(0.25), &json!(0.1))
        );
        assert_eq!(spec["model"]["dropout"], 0.5);
        for removed in
            [&spec["optimizer"]["clip_norm"], &spec["max_steps"], &spec["id"], &spec["pause_at_step"]]
        {
            assert!(removed.is_null());
        }
        let spec = fork(parent(), json!({"optimizer": {"type": "adam"}})).unwrap();
        assert_eq!(spec["optimizer"]["lr"], 0.001);
    }

    #[test]
    fn a_change_that_does_not_fit_names_its_key() {
        let script = json!({"model": {"type": "external"}, "early_stopping": {}});
        assert!(fork(script.clone(), json!({"epochs": 20})).is_ok());
        for (parent, key, changes) in [
            (parent(), "model", json!({"model": {"hidden": [3]}})),
            (parent(), "model", json!({"model": {"type": "external"}})),
            (parent(), "dataset", json!({"dataset": "other"})),
            (parent(), "bins", json!({"bins": 4})),
            (parent(), "optimizer", json!({"optimizer": {"type": "sgd"}})),
            (parent(), "validation", json!({"validation": {"fraction": 0.5}})),
            (parent(), "validation", json!({"validation": null})),
            (parent(), "class_weights", json!({"class_weights": "balanced"})),
            (parent(), "epoch", json!({"epoch": 3})),
            (parent(), "params", json!({"params": {}})),
            (script.clone(), "shards", json!({"shards": 2})),
            (script, "model", json!({"model": {"type": "mlp"}})),
        ] {
            assert_eq!(fork(parent, changes).unwrap_err().field.unwrap(), key);
        }
    }
}
