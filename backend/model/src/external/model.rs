//! Checks a script's file, and converts between its `state_dict` and the flat vector.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    io::{self, Write},
};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use shoal_protocol::{BlockLayout, LayerSize, Step};

use super::{error::ExternalModelError, manifest::ScriptManifest};
use crate::safetensors_file::{TensorEntry, open_safetensors, write_file};

const MANIFEST_KEY: &str = "shoal_manifest";
/// The name of the f64 tensor of learning rates: (steps, groups).
const RATES_TENSOR: &str = "shoal.rates";
/// The learning rates are held in memory, so their number over all steps and groups is limited.
const MAX_RATES: usize = 1 << 25;
/// This is the largest count up to which an f64 holds every integer.
const MAX_ROWS: u64 = 1 << 53;

/// What the server keeps in memory of a script's model. The tensors themselves stay in the file.
pub struct ExternalModel {
    /// The manifest's JSON, as it was sent.
    pub manifest_json: String,
    pub manifest: ScriptManifest,
    /// The layers of the flat vector.
    pub layout: BlockLayout,
    /// The learning rates: (steps, groups).
    rates: Vec<f64>,
}

fn find_tensor<'a>(
    file: &SafeTensors<'a>,
    name: &str,
    dtype: Dtype,
) -> Result<TensorView<'a>, ExternalModelError> {
    match file.tensor(name) {
        Ok(found) if found.dtype() == dtype => Ok(found),
        _ => Err(ExternalModelError::MissingTensor { name: name.to_owned(), dtype }),
    }
}

fn require(condition: bool, error: ExternalModelError) -> Result<(), ExternalModelError> {
    if condition { Ok(()) } else { Err(error) }
}

impl ExternalModel {
    /// Reads and checks the file that a script uploaded.
    pub fn read(file: &[u8]) -> Result<Self, ExternalModelError> {
        let tensors = open_safetensors(file)?;
        let metadata =
            SafeTensors::read_metadata(file).ok().and_then(|(_, header)| header.metadata().clone());
        let manifest_json = metadata
            .and_then(|mut metadata| metadata.remove(MANIFEST_KEY))
            .ok_or(ExternalModelError::NoManifest)?;
        let manifest = ScriptManifest::parse(&manifest_json)?;

        let mut layers = Vec::new();
        let mut is_finite = true;
        let mut seen = HashSet::new();
        for (name, members) in manifest.layers() {
            let mut count = 0;
            for member in members {
                if !seen.insert(member) {
                    return Err(ExternalModelError::DuplicateTensor(member.clone()));
                }
                let values = find_tensor(&tensors, member, Dtype::F32)?.data().as_chunks().0;
                is_finite &= values.iter().all(|value| f32::from_le_bytes(*value).is_finite());
                count += values.len();
            }
            layers.push(LayerSize { name, values: count });
        }
        let rates = find_tensor(&tensors, RATES_TENSOR, Dtype::F64)?.data();
        require(rates.len() / 8 <= MAX_RATES, ExternalModelError::TooManyRates { limit: MAX_RATES })?;
        let rates: Vec<f64> = bytemuck::pod_collect_to_vec(rates);

        let groups = &manifest.groups;
        let rules: HashSet<_> =
            groups.iter().map(|group| std::mem::discriminant(&group.optimizer.rule)).collect();
        let has_valid_rows = (1..=MAX_ROWS).contains(&manifest.rows) && manifest.validation_rows <= MAX_ROWS;
        require(has_valid_rows, ExternalModelError::RowCount)?;
        require(rules.len() == 1, ExternalModelError::MixedOptimizers)?;
        require(layers.iter().all(|layer| layer.values > 0), ExternalModelError::EmptyGroup)?;
        require(is_finite, ExternalModelError::NonFiniteParameter)?;
        require(
            !rates.is_empty() && rates.len().is_multiple_of(groups.len()),
            ExternalModelError::MissingRate,
        )?;
        require(rates.iter().all(|rate| rate.is_finite() && *rate >= 0.0), ExternalModelError::InvalidRate)?;
        for group in groups {
            group.optimizer.check().map_err(ExternalModelError::InvalidOptimizer)?;
        }
        for name in &manifest.counters {
            find_tensor(&tensors, name, Dtype::I64)?;
        }
        if let Some(name) = manifest.aliases.values().find(|name| tensors.tensor(name).is_err()) {
            return Err(ExternalModelError::MissingAliasTarget(name.clone()));
        }
        Ok(Self { manifest_json, manifest, layout: layers.into(), rates })
    }

    /// Returns the initial weights as the flat vector. `file` must be the one that `read` was given.
    pub fn weights(&self, file: &[u8]) -> Result<Vec<f32>, ExternalModelError> {
        let tensors = open_safetensors(file)?;
        let mut flat = Vec::with_capacity(self.layout.parameters());
        for name in self.manifest.flat_tensors() {
            let values = find_tensor(&tensors, name, Dtype::F32)?.data().as_chunks().0;
            flat.extend(values.iter().map(|value| f32::from_le_bytes(*value)));
        }
        require(flat.len() == self.layout.parameters(), ExternalModelError::Changed)?;
        Ok(flat)
    }

    /// Returns each group's learning rate for the step that follows `done`. Past the schedule's end, its last
    /// rates apply.
    pub fn rates(&self, done: Step) -> &[f64] {
        let mut steps = self.rates.chunks(self.manifest.groups.len());
        steps.nth((done.0 as usize).min(steps.len() - 1)).unwrap_or_default()
    }

    /// Returns the script's whole `state_dict`, given the flat vector after `step`. Frozen tensors come from
    /// `file`, which must be the one that `read` was given.
    pub fn state_dict<'a>(
        &self,
        file: &'a [u8],
        mut flat: &'a [f32],
        step: Step,
    ) -> Result<StateDict<'a>, ExternalModelError> {
        let initial = open_safetensors(file)?;
        let mut updated: BTreeMap<&str, Cow<[u8]>> = BTreeMap::new();
        for name in &self.manifest.counters {
            let starts: Vec<i64> =
                bytemuck::pod_collect_to_vec(find_tensor(&initial, name, Dtype::I64)?.data());
            let counts = starts.iter().flat_map(|start| start.saturating_add_unsigned(step.0).to_le_bytes());
            updated.insert(name, counts.collect());
        }
        for name in self.manifest.flat_tensors() {
            let count = find_tensor(&initial, name, Dtype::F32)?.data().len() / 4;
            let values = flat.split_off(..count).ok_or(ExternalModelError::Changed)?;
            updated.insert(name, bytemuck::cast_slice(values).into());
        }
        let stored_names = initial.names().into_iter().filter(|name| *name != RATES_TENSOR);
        let mut sources: BTreeMap<&str, &str> = stored_names.map(|name| (name, name)).collect();
        sources.extend(self.manifest.aliases.iter().map(|(alias, name)| (alias.as_str(), name.as_str())));
        let entry = |(name, source): (&str, &str)| {
            let tensor = initial.tensor(source).or(Err(ExternalModelError::Changed))?;
            let values = updated.get(source).cloned().unwrap_or(tensor.data().into());
            Ok(TensorEntry {
                name: name.to_owned(),
                dtype: tensor.dtype(),
                shape: tensor.shape().to_vec(),
                values,
            })
        };
        sources.into_iter().map(entry).collect::<Result<_, _>>().map(StateDict)
    }
}

/// A script's `state_dict`, ready to be written.
pub struct StateDict<'a>(Vec<TensorEntry<Cow<'a, [u8]>>>);

impl StateDict<'_> {
    pub fn write_safetensors(self, out: &mut dyn Write) -> io::Result<()> {
        write_file(self.0, out, |values, out| out.write_all(values))
    }
}
