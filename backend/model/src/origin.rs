//! What a script supplies of its own model: one safetensors file with the first `state_dict`, the rate of each group
//! at each step, and a manifest in its metadata.

use std::collections::{BTreeMap, HashSet};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_protocol::{Layer, Layout, OptimizerSpec, Step, parse_json};

use crate::export::to_file;

const FORMAT: u32 = 1;
const MANIFEST: &str = "shoal_manifest";
/// An f64 tensor: (steps, groups). Later steps have its last row.
const RATES: &str = "shoal.rates";

/// Scripts add keys that only they compare.
#[derive(Deserialize)]
pub struct Manifest {
    format: u32,
    /// Keys of the spec.
    pub settings: Map<String, Value>,
    pub rows: u64,
    pub validation_rows: u64,
    groups: Vec<Group>,
    /// Running statistics, which are averaged and not optimized.
    statistics: Vec<String>,
    /// Integers that count the steps.
    counters: Vec<String>,
    /// For each further name of a tied tensor, its first.
    aliases: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Group {
    optimizer: OptimizerSpec,
    tensors: Vec<String>,
}

/// Its flat vector has a layer for each group, and then one for any statistics.
pub struct Origin {
    /// The manifest, as it was sent.
    pub text: String,
    pub manifest: Manifest,
    pub layout: Layout,
    rates: Vec<f64>,
}

fn open(file: &[u8]) -> Result<SafeTensors<'_>, String> {
    SafeTensors::deserialize(file).map_err(|error| format!("it is not a whole safetensors file ({error})"))
}

fn find<'a>(file: &SafeTensors<'a>, name: &str, kind: Dtype) -> Result<TensorView<'a>, String> {
    let found = file.tensor(name).ok().filter(|found| found.dtype() == kind);
    found.ok_or_else(|| format!("it has no {kind:?} tensor {name:?}"))
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let manifest: Self =
            parse_json(text.as_bytes()).map_err(|why| format!("its manifest is unreadable: {why}"))?;
        match manifest.format {
            FORMAT => Ok(manifest),
            other => Err(format!("it has format {other}, and this Shoal reads format {FORMAT}")),
        }
    }

    pub fn optimizers(&self) -> Vec<OptimizerSpec> {
        self.groups.iter().map(|group| group.optimizer).collect()
    }

    /// The tensors of each layer.
    fn layers(&self) -> impl Iterator<Item = (String, &Vec<String>)> {
        let groups =
            self.groups.iter().enumerate().map(|(index, group)| (format!("group-{index}"), &group.tensors));
        groups.chain(Some(("statistics".to_owned(), &self.statistics)).filter(|(_, names)| !names.is_empty()))
    }
}

impl Origin {
    /// Gives the first weights too. The error says what is wrong with the file.
    pub fn read(file: &[u8]) -> Result<(Self, Vec<f32>), String> {
        let tensors = open(file)?;
        let metadata =
            SafeTensors::read_metadata(file).ok().and_then(|(_, header)| header.metadata().clone());
        let text = metadata.and_then(|mut metadata| metadata.remove(MANIFEST)).ok_or("it has no manifest")?;
        let (manifest, mut flat, mut layers) = (Manifest::parse(&text)?, Vec::new(), Vec::new());
        let mut seen = HashSet::new();
        for (name, members) in manifest.layers() {
            let start = flat.len();
            for member in members {
                seen.insert(member).then_some(()).ok_or_else(|| format!("it lists {member:?} twice"))?;
                let values = find(&tensors, member, Dtype::F32)?.data().as_chunks().0;
                flat.extend(values.iter().map(|value| f32::from_le_bytes(*value)));
            }
            layers.push(Layer { name, values: flat.len() - start });
        }
        let rates: Vec<f64> = bytemuck::pod_collect_to_vec(find(&tensors, RATES, Dtype::F64)?.data());
        let kinds: HashSet<_> =
            manifest.groups.iter().map(|it| std::mem::discriminant(&it.optimizer.rule)).collect();
        let faults = [
            (
                !(1..=1 << 53).contains(&manifest.rows) || manifest.validation_rows > 1 << 53,
                "it has no rows, or too many",
            ),
            (kinds.len() != 1, "its groups must be of one type of optimizer"),
            (layers.iter().any(|layer| layer.values == 0), "a group of parameters is empty"),
            (!shoal_kernels::all_finite(&flat), "a parameter is not finite"),
            (
                rates.is_empty() || !rates.len().is_multiple_of(manifest.groups.len()),
                "it lacks a rate for a group",
            ),
            (!rates.iter().all(|rate| rate.is_finite() && *rate >= 0.0), "a rate is negative or not finite"),
        ];
        faults.into_iter().find(|(holds, _)| *holds).map_or(Ok(()), |(_, fault)| Err(fault))?;
        manifest
            .groups
            .iter()
            .try_for_each(|group| group.optimizer.check())
            .map_err(|why| why.to_string())?;
        manifest.counters.iter().try_for_each(|name| find(&tensors, name, Dtype::I64).map(drop))?;
        if let Some(name) = manifest.aliases.values().find(|first| tensors.tensor(first).is_err()) {
            return Err(format!("it has no tensor {name:?}"));
        }
        Ok((Self { text, manifest, layout: layers.into(), rates }, flat))
    }

    /// Each group's, for the step that follows `done`.
    pub fn rates(&self, done: Step) -> &[f64] {
        let mut steps = self.rates.chunks(self.manifest.groups.len());
        steps.nth((done.0 as usize).min(steps.len() - 1)).unwrap_or_default()
    }

    /// The script's whole `state_dict` with the weights of `step`. `file` is the one that was read.
    pub fn to_safetensors(&self, file: &[u8], mut flat: &[f32], step: Step) -> Result<Vec<u8>, String> {
        let (first, Manifest { counters, aliases, .. }) = (open(file)?, &self.manifest);
        let mut tensors: BTreeMap<String, TensorView> = first.tensors().into_iter().collect();
        tensors.remove(RATES);
        let count = |name| {
            let start = bytemuck::pod_collect_to_vec::<_, i64>(find(&first, name, Dtype::I64)?.data());
            Ok::<_, String>(
                start.iter().flat_map(|start| start.saturating_add_unsigned(step.0).to_le_bytes()).collect(),
            )
        };
        let counts: Vec<Vec<u8>> = counters.iter().map(|name| count(name)).collect::<Result<_, _>>()?;
        let mut contents: Vec<_> = counters.iter().zip(counts.iter().map(Vec::as_slice)).collect();
        for name in self.manifest.layers().flat_map(|(_, members)| members) {
            let values = flat.split_off(..find(&first, name, Dtype::F32)?.data().len() / 4);
            contents.push((name, bytemuck::cast_slice(values.ok_or("it has changed since the run began")?)));
        }
        for (name, bytes) in contents {
            let view = TensorView::new(tensors[name].dtype(), tensors[name].shape().to_vec(), bytes);
            tensors.insert(name.clone(), view.map_err(|error| error.to_string())?);
        }
        let tied =
            aliases.iter().filter_map(|(alias, name)| Some((alias.clone(), tensors.get(name)?.clone())));
        tensors.extend(tied.collect::<Vec<_>>());
        Ok(to_file(tensors.iter().map(|(name, view)| (name, view.clone()))))
    }
}
