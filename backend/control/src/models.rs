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

use crate::{Control, Error, blocking, runs::STOPPING};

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

impl Trained {
    pub fn read(card: &Path, weights: &Path) -> Result<Self, Error> {
        let unusable =
            |path: &Path, why: String| Error::Conflict(format!("cannot use {}: {why}", path.display()));
        let read = |path: &Path| fs::read(path).map_err(|error| unusable(path, error.to_string()));
        Ok(Self {
            card: Arc::new(Card::parse(&read(card)?).map_err(|why| unusable(card, why))?),
            weights: read(weights)?,
        })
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
        let (card, saved) = match async { self.live(id).await?.state().await }.await {
            Err(Error::Ended(_)) => return self.stored_model(id, at).await,
            outcome => outcome?,
        };
        blocking(move || {
            let weights = match (at, &saved.best) {
                (Some(Which::Best), None) => return Err(no_best()),
                (Some(Which::Best) | None, Some((_, best))) => best,
                _ => &saved.weights,
            };
            Ok(Trained { weights: card.network()?.to_safetensors(weights), card })
        })
        .await
    }

    async fn stored_model(&self, id: &RunId, at: Option<Which>) -> Result<Trained, Error> {
        self.wait(id, STOPPING).await?;
        let (key, run) = self.find(id).await?;
        let folder = self.store.folder.run(key);
        let weights = match (at, run.best_validation) {
            _ if run.weights_sha256.is_none() => {
                return Err(Error::Conflict("the run has stored no model".to_owned()));
            }
            (Some(Which::Best), None) => return Err(no_best()),
            (Some(Which::Best) | None, Some(_)) => folder.best_model(),
            _ => folder.last_model(),
        };
        blocking(move || Trained::read(&folder.card(), &weights)).await
    }
}
