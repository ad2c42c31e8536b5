//! Converts an origin or a checkpoint of format 1, in which the server held the weights and the optimizer's state as flat
//! vectors.
//!
//! The resulting state has one entry, `format_1`, whose value is the step. Its tensors are the model's, and
//! `format_1:N:NAME` for the part of the optimizer's vector N that belongs to the parameter NAME. The Python package gives
//! those to the script's optimizer, and the next checkpoint has format 2.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use shoal_protocol::{StateHeader, StateIndex, Step, TensorInfo, TrainingPosition, parse_json};
use shoal_store::{CheckpointError, CheckpointFile, VectorsHeader};

use super::{
    Location, ScriptState,
    origin::{OriginError, StateDescription},
};
use crate::Blob;

const ENTRY: &str = "format_1";
/// This tensor held the learning rates, which the script's own scheduler now sets.
const RATES_TENSOR: &str = "shoal.rates";

#[derive(Deserialize)]
struct Manifest {
    groups: Vec<Group>,
    statistics: Vec<String>,
    counters: Vec<String>,
}

#[derive(Deserialize)]
struct Group {
    tensors: Vec<String>,
}

pub(super) struct FlatLayout {
    /// The tensors of the flat vector, in its order. The first `trained` are parameters, and the rest running statistics.
    flat: Vec<TensorInfo>,
    trained: usize,
    /// The integers that count the steps.
    counters: Vec<TensorInfo>,
    aliases: BTreeMap<String, String>,
}

fn values_at(step: Step) -> BTreeMap<String, String> {
    BTreeMap::from([(ENTRY.to_owned(), step.to_string())])
}

impl ScriptState {
    pub fn is_from_format_1(&self) -> bool {
        self.index.values.keys().eq([ENTRY])
    }
}

impl FlatLayout {
    /// This also removes what is not the model's from the origin's `tensors`.
    pub fn new(
        manifest: &[u8],
        aliases: &BTreeMap<String, String>,
        tensors: &mut BTreeMap<String, TensorInfo>,
    ) -> Result<Self, OriginError> {
        tensors.remove(RATES_TENSOR);
        let Manifest { groups, statistics, counters } = parse_json(manifest)?;
        let find = |name: &String, dtype: &str| {
            let found = tensors.get(name).filter(|tensor| tensor.dtype == dtype);
            found.cloned().ok_or_else(|| OriginError::MissingTensor(name.clone()))
        };
        let trained = || groups.iter().flat_map(|group| &group.tensors);
        Ok(Self {
            flat: trained().chain(&statistics).map(|name| find(name, "F32")).collect::<Result<_, _>>()?,
            trained: trained().count(),
            counters: counters.iter().map(|name| find(name, "I64")).collect::<Result<_, _>>()?,
            aliases: aliases.clone(),
        })
    }

    fn vector_bytes(&self) -> u64 {
        self.flat.iter().map(|tensor| tensor.bytes).sum()
    }

    pub fn describe_origin(&self, tensors: &BTreeMap<String, TensorInfo>) -> StateDescription {
        StateDescription {
            values: values_at(Step(0)),
            flags: String::new(),
            weights: tensors.keys().cloned().collect(),
            parameters: self.vector_bytes() as usize / 4,
        }
    }

    pub fn read_checkpoint(
        &self,
        origin: &ScriptState,
        checkpoint: &CheckpointFile,
        file: &Blob,
    ) -> Result<ScriptState, CheckpointError> {
        let VectorsHeader { position, parameters, optimizer_vectors, latest, best, .. } =
            VectorsHeader::read(checkpoint)?;
        if 4 * parameters as u64 != self.vector_bytes() {
            return Err(CheckpointError::Mismatch);
        }
        let mut reader = VectorReader {
            layout: self,
            origin,
            file,
            start: checkpoint.body.start,
            locations: HashMap::new(),
        };
        let mut tensors = reader.weights(0, position.step)?;
        for vector in 0..optimizer_vectors {
            let parts = reader.vector(1 + vector)?.into_iter().take(self.trained);
            tensors.extend(
                parts.map(|part| TensorInfo { name: format!("{ENTRY}:{vector}:{}", part.name), ..part }),
            );
        }
        tensors.sort_by(|left, right| left.name.cmp(&right.name));
        let best_weights =
            best.as_ref().map(|best| reader.weights(1 + optimizer_vectors, best.step)).transpose()?;

        let mut locations = reader.locations;
        locations.extend(origin.locations.lock().clone());
        let position = TrainingPosition { validation_due: false, ..position };
        Ok(ScriptState::new(
            StateHeader { position, has_left_loop: false, latest, best },
            StateIndex { values: values_at(position.step), flags: String::new(), tensors },
            best_weights.unwrap_or_default(),
            locations,
        ))
    }
}

/// Describes a checkpoint's vectors as tensors, and collects their locations.
struct VectorReader<'a> {
    layout: &'a FlatLayout,
    origin: &'a ScriptState,
    file: &'a Blob,
    start: u64,
    locations: HashMap<String, Location>,
}

impl VectorReader<'_> {
    fn add(&mut self, like: &TensorInfo, location: Location) -> Result<TensorInfo, CheckpointError> {
        let tensor = location.describe(&like.name, &like.dtype, &like.shape)?;
        self.locations.insert(tensor.hash.clone(), location);
        Ok(tensor)
    }

    fn vector(&mut self, number: usize) -> Result<Vec<TensorInfo>, CheckpointError> {
        let mut end = self.start + number as u64 * self.layout.vector_bytes();
        let parts = self.layout.flat.iter().map(|tensor| {
            end += tensor.bytes;
            self.add(tensor, Location::new(self.file, end - tensor.bytes, tensor.bytes))
        });
        parts.collect()
    }

    /// Returns the model's whole `state_dict` after `step`, given the vector with its trained tensors.
    fn weights(&mut self, vector: usize, step: Step) -> Result<Vec<TensorInfo>, CheckpointError> {
        let mut changed = self.vector(vector)?;
        for counter in &self.layout.counters {
            let first = self.origin.location(counter)?.read(0, counter.bytes)?;
            let counts = first
                .as_chunks()
                .0
                .iter()
                .map(|count| i64::from_le_bytes(*count).saturating_add_unsigned(step.0));
            let bytes = Blob::in_memory(counts.flat_map(i64::to_le_bytes).collect(), None);
            changed.push(self.add(counter, Location::new(&bytes, 0, counter.bytes))?);
        }
        let hashes: HashMap<String, String> =
            changed.into_iter().map(|tensor| (tensor.name, tensor.hash)).collect();
        let updated = self.origin.index.tensors.iter().map(|tensor| {
            let stored_name = self.layout.aliases.get(&tensor.name).unwrap_or(&tensor.name);
            TensorInfo { hash: hashes.get(stored_name).unwrap_or(&tensor.hash).clone(), ..tensor.clone() }
        });
        Ok(updated.collect())
    }
}
