//! The JSON in which a script describes its data, its optimizer and the role of each tensor.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_protocol::{OptimizerSpec, parse_json};

use super::error::ExternalModelError;

const FORMAT: u32 = 1;

/// A script's description of its model. Unknown keys are allowed, since scripts add some that only they
/// compare.
#[derive(Deserialize)]
pub struct ScriptManifest {
    format: u32,
    /// The keys of the run's spec that the script sets.
    pub settings: Map<String, Value>,
    /// The number of training rows.
    pub rows: u64,
    pub validation_rows: u64,
    pub(super) groups: Vec<Group>,
    /// The names of running statistics, such as a batch norm's, which are averaged and not optimized.
    statistics: Vec<String>,
    /// The names of integer tensors that count the steps.
    pub(super) counters: Vec<String>,
    /// The first name of a tied tensor, for each of its further names.
    pub(super) aliases: BTreeMap<String, String>,
}

/// One of the PyTorch optimizer's parameter groups.
#[derive(Deserialize)]
pub(super) struct Group {
    pub optimizer: OptimizerSpec,
    tensors: Vec<String>,
}

impl ScriptManifest {
    pub fn parse(text: &str) -> Result<Self, ExternalModelError> {
        let manifest: Self = parse_json(text.as_bytes()).map_err(ExternalModelError::UnreadableManifest)?;
        match manifest.format {
            FORMAT => Ok(manifest),
            found => Err(ExternalModelError::Version { found, supported: FORMAT }),
        }
    }

    /// Returns each parameter group's optimizer.
    pub fn optimizers(&self) -> Vec<OptimizerSpec> {
        self.groups.iter().map(|group| group.optimizer).collect()
    }

    /// Returns the name and the tensors of each layer of the flat vector: one layer for each parameter group,
    /// and then one for the running statistics, if there are any.
    pub(super) fn layers(&self) -> Vec<(String, &[String])> {
        let groups = self.groups.iter().enumerate();
        let mut layers: Vec<_> =
            groups.map(|(index, group)| (format!("group-{index}"), &group.tensors[..])).collect();
        if !self.statistics.is_empty() {
            layers.push(("statistics".to_owned(), &self.statistics));
        }
        layers
    }

    /// Returns the names of the flat vector's tensors, in its order.
    pub(super) fn flat_tensors(&self) -> impl Iterator<Item = &String> {
        self.layers().into_iter().flat_map(|(_, tensors)| tensors)
    }
}
