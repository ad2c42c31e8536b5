//! The two files of a trained model: its card and its weights.

use std::{path::Path, sync::Arc};

use shoal_model::{CardError, ModelCard, open_safetensors};
use shoal_protocol::RunId;
use shoal_store::RunFolder;

use crate::{Blob, Error};

pub const WEIGHTS_FILE: &str = "model.safetensors";

pub struct TrainedModel {
    pub card: Arc<ModelCard>,
    /// The weights, as a safetensors file.
    pub weights: Blob,
}

impl TrainedModel {
    pub fn read(card: &Path, weights: &Path) -> Result<Self, Error> {
        Ok(Self { card: read_card(card)?, weights: open_weights(weights)? })
    }
}

fn read_card(path: &Path) -> Result<Arc<ModelCard>, Error> {
    let json = std::fs::read(path).map_err(|error| Error::cannot_open(path, &error))?;
    let card = ModelCard::parse(&json);
    card.map(Arc::new)
        .map_err(|error| Error::unusable_file(path, &error, matches!(error, CardError::Damaged(_))))
}

/// Reads the card in a run's folder, and checks that it is that run's.
pub fn read_run_card(run: &RunId, folder: &RunFolder) -> Result<Arc<ModelCard>, Error> {
    let card = read_card(&folder.model_card())?;
    if card.run != *run {
        return Err(Error::damaged_file(&folder.model_card(), format!("it belongs to the run {}", card.run)));
    }
    Ok(card)
}

/// Opens a safetensors file. It refuses one that is cut short, which would otherwise be handed out as a model.
pub fn open_weights(path: &Path) -> Result<Blob, Error> {
    let file = Blob::open(path)?;
    file.parse(path, |contents| open_safetensors(contents).map(drop))?;
    Ok(file)
}
