//! A run's model, without its weights: one of Shoal's own, or one that a script brings.

use std::sync::Arc;

use shoal_model::{ModelCard, Network};
use shoal_protocol::{BlockLayout, DataFile, Run};
use shoal_store::RunFolder;

use super::{script::Origin, trained::read_run_card};
use crate::{Blob, Error};

#[derive(Clone)]
pub enum Model {
    Builtin {
        card: Arc<ModelCard>,
        network: Network,
        /// The training data's file, followed by any validation data's.
        data: Vec<DataFile>,
    },
    Script(Arc<Origin>),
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
        let origin = Origin::read(&Blob::open(&file)?);
        Ok(Self::Script(Arc::new(
            origin.map_err(|error| Error::unusable_file(&file, &error, error.is_permanent()))?,
        )))
    }

    pub fn layout(&self) -> BlockLayout {
        match self {
            Self::Builtin { network, .. } => network.layout(),
            Self::Script(origin) => origin.layout.clone(),
            Self::Awaited => BlockLayout::default(),
        }
    }

    pub fn parameters(&self) -> usize {
        match self {
            Self::Builtin { network, .. } => network.parameters(),
            Self::Script(origin) => origin.layout.parameters(),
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
}
