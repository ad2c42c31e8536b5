//! A run's *origin*: the safetensors file with the first script's state, and a manifest that describes its training.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use safetensors::SafeTensors;
use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_model::{WeightsFileError, open_safetensors};
use shoal_protocol::{
    BlockLayout, Invalid, LayerSize, MAX_PASS_VALUES, Monitor, StateHeader, StateIndex, Step, TensorInfo,
    TrainingPosition, parse_json,
};

use super::{
    format_1::FlatLayout,
    state::{Location, ScriptState},
};
use crate::Blob;

const MANIFEST_KEY: &str = "shoal_manifest";
const FORMAT: u32 = 2;
/// This is the largest count up to which an f64 holds every integer.
const MAX_ROWS: u64 = 1 << 53;
/// The run's view holds the `params`, and is stored every second.
const MAX_PARAMS_BYTES: usize = 64 << 10;

/// Why a script's file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum OriginError {
    #[error(transparent)]
    File(#[from] WeightsFileError),
    #[error("it cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("it has no manifest")]
    NoManifest,
    #[error("its manifest is unreadable: {0}")]
    UnreadableManifest(#[from] Invalid),
    #[error("it has format {0}, and this Shoal reads formats 1 and {FORMAT}")]
    Version(u32),
    #[error("it has no suitable tensor {0:?}")]
    MissingTensor(String),
    #[error("it has no rows, or too many rows, steps or parameters")]
    Size,
    #[error("its params take more than {MAX_PARAMS_BYTES} bytes")]
    Params,
}

impl OriginError {
    /// Returns whether the file itself is at fault, so that no later attempt or later version could read it.
    pub fn is_permanent(&self) -> bool {
        !matches!(self, Self::Version(_) | Self::Io(_))
    }
}

/// Unknown keys are allowed, since scripts add some that only they compare.
#[derive(Deserialize)]
pub struct Manifest {
    /// The keys of the run's spec that the script sets.
    pub settings: Map<String, Value>,
    /// The number of rows in an epoch.
    pub rows: u64,
    /// It is `None` if the script's own loop decides when and on what it validates.
    pub validation_rows: Option<u64>,
    pub monitor: Option<Monitor>,
    #[serde(default)]
    pub params: BTreeMap<String, Value>,
    /// The step that the state is from. It is above 0 if the script has loaded a checkpoint of another library's.
    #[serde(default)]
    pub first_state_step: Step,
    /// The name in the file of each tensor that is the same as another.
    aliases: BTreeMap<String, String>,
}

pub fn check_params(params: &BTreeMap<String, Value>) -> Result<(), OriginError> {
    if serde_json::json!(params).to_string().len() > MAX_PARAMS_BYTES {
        Err(OriginError::Params)
    } else {
        Ok(())
    }
}

impl Manifest {
    /// Returns the position of the origin's state, or `None` if the numbers are too large.
    fn position(&self) -> Option<TrainingPosition> {
        let step = self.first_state_step;
        if step == Step(0) {
            return Some(TrainingPosition::default());
        }
        let batch_size = self.settings.get("batch_size")?.as_u64().filter(|size| *size > 0)?;
        let epoch_steps = self.rows.div_ceil(batch_size);
        let epoch = u32::try_from(step.0 / epoch_steps).ok()?;
        let offset = step.0 % epoch_steps * batch_size;
        let samples_seen = self.rows.checked_mul(epoch.into())?.checked_add(offset)?;
        (samples_seen <= MAX_ROWS).then(|| TrainingPosition {
            step,
            epoch,
            offset,
            samples_seen,
            ..TrainingPosition::default()
        })
    }
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// The part of a manifest that describes the state. `StateIndex` explains `values` and `flags`.
#[derive(Deserialize)]
pub(super) struct StateDescription {
    pub values: BTreeMap<String, String>,
    pub flags: String,
    /// The names of the tensors that belong in the run's `model.safetensors`.
    pub weights: Vec<String>,
    /// The number of values in a gradient.
    pub parameters: usize,
}

pub struct Origin {
    pub manifest: Manifest,
    pub layout: BlockLayout,
    pub state: Arc<ScriptState>,
    /// A run that began with format 1 has this, to read its checkpoints of that time.
    pub(super) flat_layout: Option<FlatLayout>,
}

impl Origin {
    /// Reads and checks the file, and hashes its tensors.
    pub fn read(file: &Blob) -> Result<Self, OriginError> {
        let (header_bytes, header) = file.with_contents(|contents| {
            open_safetensors(contents)?;
            SafeTensors::read_metadata(contents).map_err(WeightsFileError::Malformed)
        })??;
        let json = header.metadata().as_ref().and_then(|metadata| metadata.get(MANIFEST_KEY));
        let json = json.ok_or(OriginError::NoManifest)?.as_bytes();
        let Version { format } = parse_json(json)?;
        if !(1..=FORMAT).contains(&format) {
            return Err(OriginError::Version(format));
        }
        let manifest: Manifest = parse_json(json)?;
        check_params(&manifest.params)?;

        let mut tensors = BTreeMap::new();
        let mut locations = HashMap::new();
        for (name, stored) in header.tensors() {
            let (start, end) = stored.data_offsets;
            let location = Location::new(file, (8 + header_bytes + start) as u64, (end - start) as u64);
            let tensor = location.describe(&name, &stored.dtype.to_string(), &stored.shape)?;
            locations.insert(tensor.hash.clone(), Location { is_in_origin: true, ..location });
            tensors.insert(name, tensor);
        }
        for (alias, name) in &manifest.aliases {
            let tensor = tensors.get(name).ok_or_else(|| OriginError::MissingTensor(name.clone()))?;
            tensors.insert(alias.clone(), TensorInfo { name: alias.clone(), ..tensor.clone() });
        }

        let flat_layout =
            (format == 1).then(|| FlatLayout::new(json, &manifest.aliases, &mut tensors)).transpose()?;
        let StateDescription { values, flags, weights, parameters } = match &flat_layout {
            Some(layout) => layout.describe_origin(&tensors),
            None => parse_json(json)?,
        };
        for name in weights {
            tensors.get_mut(&name).ok_or(OriginError::MissingTensor(name))?.is_weight = true;
        }
        if !(1..=MAX_ROWS).contains(&manifest.rows) || parameters > MAX_PASS_VALUES {
            return Err(OriginError::Size);
        }
        let position = manifest.position().ok_or(OriginError::Size)?;
        let header = StateHeader { position, ..StateHeader::default() };
        let index = StateIndex { values, flags, tensors: tensors.into_values().collect() };
        Ok(Self {
            manifest,
            layout: vec![LayerSize { name: "gradient".to_owned(), values: parameters.max(1) }].into(),
            state: ScriptState::new(header, index, Vec::new(), locations).into(),
            flat_layout,
        })
    }
}
