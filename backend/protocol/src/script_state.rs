//! How a script's training state is described, in a transfer between replicas and in a checkpoint.
//!
//! A state is tensors and JSON. Only the script can interpret the JSON, and neither can hold code.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{TrainingPosition, Validation};

/// Where in its run a state belongs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateHeader {
    pub position: TrainingPosition,
    /// Whether the script has left its loop with `break`, so that no step follows.
    pub has_left_loop: bool,
    pub latest: Option<Validation>,
    pub best: Option<Validation>,
}

/// All of a state but its tensors' bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateIndex {
    /// The JSON of each entry of the script's `state`, in which names stand for tensors.
    pub values: BTreeMap<String, String>,
    /// The JSON of what replicas take over and do not compare, such as modules' modes.
    pub flags: String,
    /// The tensors, in the order of their names.
    pub tensors: Vec<TensorInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorInfo {
    pub name: String,
    /// The type's name in the safetensors format, such as `BF16`.
    pub dtype: String,
    pub shape: Vec<usize>,
    pub bytes: u64,
    /// The XXH3-128 of its values in row-major order, in hexadecimal.
    pub hash: String,
    /// Whether the tensor belongs in the run's `model.safetensors`.
    pub is_weight: bool,
}

impl StateIndex {
    /// Returns the name of the first tensor or entry in which two states differ, or `None` if they are the same.
    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        let tensor = || {
            let unequal = self.tensors.iter().zip(&other.tensors).find(|(ours, theirs)| ours != theirs);
            let surplus = self.tensors.get(other.tensors.len()).or(other.tensors.get(self.tensors.len()));
            unequal.map(|(ours, theirs)| (&ours.name).min(&theirs.name)).or(surplus.map(|extra| &extra.name))
        };
        let mut entries = self.values.keys().chain(other.values.keys());
        let entry = || entries.find(|name| self.values.get(*name) != other.values.get(*name));
        tensor().or_else(entry).map(String::as_str)
    }

    pub fn weights(&self) -> impl Iterator<Item = &TensorInfo> {
        self.tensors.iter().filter(|tensor| tensor.is_weight)
    }
}
