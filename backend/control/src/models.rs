//! A run's trained model, whether the run is live or only stored.

use std::{
    fs,
    io::{self, Cursor, Write},
    path::Path,
    sync::Arc,
};

use shoal_model::Card;
use shoal_protocol::{RunId, Which};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{Control, Error, blocking, model::Model, runs::STOPPING};

pub const WEIGHTS_FILE: &str = "model.safetensors";

/// What a model's folder holds.
pub struct Trained {
    pub card: Arc<Card>,
    /// A safetensors file.
    pub weights: Vec<u8>,
}

fn no_best() -> Error {
    Error::Conflict("at: the run has no best weights, since it has not been validated".to_owned())
}

fn no_model() -> Error {
    Error::Conflict("the run has stored no model".to_owned())
}

fn unusable(path: &Path, why: String) -> Error {
    Error::Conflict(format!("cannot use {}: {why}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|error| unusable(path, error.to_string()))
}

fn read_card(path: &Path) -> Result<Arc<Card>, Error> {
    Card::parse(&read(path)?).map(Arc::new).map_err(|why| unusable(path, why))
}

impl Trained {
    pub fn read(card: &Path, weights: &Path) -> Result<Self, Error> {
        Ok(Self { card: read_card(card)?, weights: read(weights)? })
    }

    pub fn to_zip(&self) -> io::Result<Vec<u8>> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, contents) in [(Card::FILE, self.card.to_json().as_bytes()), (WEIGHTS_FILE, &self.weights)]
        {
            let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            zip.start_file(name, options.large_file(contents.len() >= u32::MAX as usize))?;
            zip.write_all(contents)?;
        }
        Ok(zip.finish()?.into_inner())
    }
}

impl Control {
    /// By default the best weights if the run has been validated, and else the last.
    pub async fn trained(&self, id: &RunId, at: Option<Which>) -> Result<Trained, Error> {
        let (key, run) = self.find(id).await?;
        if run.spec.is_external() {
            return Err(Error::Conflict(format!(
                "the model of the run {id} is a script's, so Shoal has only its {WEIGHTS_FILE}"
            )));
        }
        let (weights, folder) = (self.weights(id, at).await?, self.store.folder.run(key));
        let path = folder.card();
        if !path.exists() {
            Box::pin(self.restore_card(&run, &folder)).await?;
        }
        blocking(move || Ok(Trained { card: read_card(&path)?, weights })).await
    }

    /// As a safetensors file, and with the same default.
    pub async fn weights(&self, id: &RunId, at: Option<Which>) -> Result<Vec<u8>, Error> {
        let (model, saved) = match async { self.live(id).await?.state().await }.await {
            Err(Error::Ended(_)) => return self.stored_weights(id, at).await,
            outcome => outcome?,
        };
        blocking(move || {
            let (weights, step) = match (at, &saved.best) {
                _ if matches!(model, Model::Awaited) => return Err(no_model()),
                (Some(Which::Best), None) => return Err(no_best()),
                (Some(Which::Best) | None, Some((validation, best))) => (best, validation.step),
                _ => (&saved.weights, saved.position.step),
            };
            Ok(model.to_safetensors(weights, step)?)
        })
        .await
    }

    async fn stored_weights(&self, id: &RunId, at: Option<Which>) -> Result<Vec<u8>, Error> {
        self.wait(id, STOPPING).await?;
        let (key, run) = self.find(id).await?;
        let folder = self.store.folder.run(key);
        let weights = match (at, run.best_validation) {
            _ if run.weights_sha256.is_none() => return Err(no_model()),
            (Some(Which::Best), None) => return Err(no_best()),
            (Some(Which::Best) | None, Some(_)) => folder.best_model(),
            _ => folder.last_model(),
        };
        blocking(move || read(&weights)).await
    }
}
