//! A run's model, without its weights: one of Shoal's own, or one that a script brings.

use std::{io::Write, path::PathBuf, sync::Arc};

use shoal_model::{ExternalModel, ModelCard, Network};
use shoal_protocol::{BlockLayout, DataFile, ParameterGroups, Run, Step};
use shoal_store::{ChunkedVector, RunFolder};

use super::trained::read_run_card;
use crate::{Blob, Error, resources::check_room_for_values};

/// More than the header of any built-in model's safetensors file.
const HEADER_BYTES: u64 = 1 << 16;

#[derive(Clone)]
pub enum Model {
    Builtin {
        card: Arc<ModelCard>,
        network: Network,
        /// The training data's file, followed by any validation data's.
        data: Vec<DataFile>,
    },
    External {
        model: Arc<ExternalModel>,
        /// The file that the script sent, which also has the tensors that are not trained.
        file: PathBuf,
    },
    /// No script has supplied the model yet.
    Awaited,
}

impl Model {
    /// Reads a stored run's model, without its data.
    pub fn read(run: &Run, folder: &RunFolder) -> Result<Self, Error> {
        if !run.spec.is_external() {
            let card = read_run_card(&run.id, folder)?;
            let network = card.network().map_err(|error| Error::damaged_file(&folder.model_card(), error))?;
            return Ok(Self::Builtin { card, network, data: Vec::new() });
        }
        if run.awaits_model() {
            return Ok(Self::Awaited);
        }
        let file = folder.first_model();
        let parsed = Blob::open(&file)?.with_contents(ExternalModel::read);
        let parsed = parsed.map_err(|error| Error::cannot_open(&file, &error))?;
        let model = parsed.map_err(|error| Error::unusable_file(&file, &error, error.is_permanent()))?;
        Ok(Self::External { model: Arc::new(model), file })
    }

    pub fn layout(&self) -> BlockLayout {
        match self {
            Self::Builtin { network, .. } => network.layout(),
            Self::External { model, .. } => model.layout.clone(),
            Self::Awaited => BlockLayout::default(),
        }
    }

    pub fn parameters(&self) -> usize {
        match self {
            Self::Builtin { network, .. } => network.parameters(),
            Self::External { model, .. } => model.layout.parameters(),
            Self::Awaited => 0,
        }
    }

    pub fn card(&self) -> Option<&Arc<ModelCard>> {
        if let Self::Builtin { card, .. } = self { Some(card) } else { None }
    }

    pub fn data(&self) -> &[DataFile] {
        if let Self::Builtin { data, .. } = self { data } else { &[] }
    }

    pub fn add_data(&mut self, file: DataFile) {
        if let Self::Builtin { data, .. } = self {
            data.push(file);
        }
    }

    pub fn parameter_groups(&self) -> ParameterGroups {
        match self {
            Self::External { model, .. } => ParameterGroups::PerLayer(model.manifest.optimizers()),
            Self::Builtin { .. } | Self::Awaited => ParameterGroups::Single,
        }
    }

    /// Returns the JSON from which a worker builds the model: the card, or the script's manifest.
    pub fn description(&self) -> String {
        match self {
            Self::Builtin { card, .. } => card.to_json(),
            Self::External { model, .. } => model.manifest_json.clone(),
            Self::Awaited => String::new(),
        }
    }

    /// Returns about the size of the model's safetensors file.
    pub fn file_bytes(&self) -> u64 {
        match self {
            Self::External { file, .. } => file.metadata().map_or(0, |metadata| metadata.len()),
            Self::Builtin { .. } | Self::Awaited => 4 * self.parameters() as u64 + HEADER_BYTES,
        }
    }

    /// Writes the weights of `step`.
    pub fn write_safetensors(
        &self,
        weights: &ChunkedVector,
        step: Step,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
        check_room_for_values(weights.len())?;
        let weights = weights.to_vec();
        match self {
            Self::Builtin { network, .. } => Ok(network.write_safetensors(&weights, out)?),
            Self::External { model, file } => Blob::open(file)?.with_contents(|contents| {
                let state_dict = model.state_dict(contents, &weights, step);
                Ok(state_dict.map_err(|error| Error::damaged_file(file, error))?.write_safetensors(out)?)
            })?,
            Self::Awaited => Err(Error::NoModel),
        }
    }
}
