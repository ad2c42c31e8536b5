//! A model's card, `model.json`, which holds all that is needed beside the weights to use the model.

use serde::{Deserialize, Serialize};
use shoal_dataset::Encoder;
use shoal_protocol::{Column, Invalid, ModelSpec, ReadingOptions, ReadingVersion, RunId};

use crate::Network;

/// The description of a trained model. Its fields' names are the keys of `model.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCard {
    pub format: u32,
    /// The run that made it.
    pub run: RunId,
    pub model: ModelSpec,
    pub encoder: Encoder,
    /// Each class's weight in training. It is empty if classes were not weighted.
    pub class_weights: Vec<f32>,
    /// The training file's columns.
    pub columns: Vec<Column>,
    /// The options with which the training file was read.
    pub reading: ReadingOptions,
    #[serde(default)]
    pub reading_version: ReadingVersion,
}

/// The one key that is read first, so that a later format is reported as such and not as damage.
#[derive(Deserialize)]
struct CardHeader {
    format: u32,
}

/// Why `model.json` cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum CardError {
    #[error("it is not a model's description: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it has format {0}, and this Shoal reads up to format {current}", current = ModelCard::FORMAT)]
    Version(u32),
}

impl ModelCard {
    /// The latest format. A card is written in format 1 unless it has an encoding that came with format 2.
    pub const FORMAT: u32 = 2;
    pub const FILE: &str = "model.json";

    /// Returns the earliest format that can hold this encoder, so that an older Shoal can read the card if
    /// possible.
    pub fn format_for(encoder: &Encoder) -> u32 {
        if encoder.fits_card_format_1() { 1 } else { Self::FORMAT }
    }

    pub fn parse(json: &[u8]) -> Result<Self, CardError> {
        match serde_json::from_slice(json)? {
            CardHeader { format: 1..=Self::FORMAT } => Ok(serde_json::from_slice(json)?),
            CardHeader { format } => Err(CardError::Version(format)),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a card has only strings for keys") + "\n"
    }

    /// Checks the model's spec, and lays out its layers for this encoder.
    pub fn network(&self) -> Result<Network, Invalid> {
        self.model.check()?;
        Network::new(&self.model, (&self.encoder).into())
    }
}
