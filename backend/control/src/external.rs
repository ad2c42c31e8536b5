//! A run whose model a script supplies after the run's creation.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::json;
use shoal_coordinator::Schedule;
use shoal_hardware::Hardware;
use shoal_model::Origin;
use shoal_protocol::{Choice, Invalid, Run, RunId, Spec};
use shoal_store::RunFolder;
use tempfile::TempPath;

use crate::{Control, Error, blocking, blueprint::Blueprint, model::Model, tuning::Tuning};

/// The keys of a spec that are arguments of `shoal.fit`.
pub const SCRIPTS_KEYS: [&str; 5] = ["batch_size", "shards", "epochs", "seed", "optimizer"];

/// A file that a script has sent, and what it holds.
pub struct Supply {
    pub file: TempPath,
    pub origin: Origin,
    pub weights: Vec<f32>,
}

async fn read(path: &Path) -> Result<(Origin, Vec<f32>), Error> {
    let path = path.to_owned();
    blocking(move || Ok(Origin::read(&fs::read(path)?).map_err(|why| Invalid::new("origin", why))?)).await
}

impl Control {
    pub(crate) fn awaiting(&self, spec: &Spec) -> Blueprint {
        Blueprint {
            model: Model::Awaited,
            first_weights: None,
            schedule: Schedule::new(spec, 1, 0),
            tuning: Tuning::new(&spec.parallel, &Hardware::detect(), &self.settings),
            largest_batch: 0,
        }
    }

    /// For a run that goes on after a restart. Its steps are counted once it has been supplied.
    pub(crate) async fn external_blueprint(&self, run: &Run, folder: &RunFolder) -> Result<Blueprint, Error> {
        if run.total_steps.is_none() {
            return Ok(self.awaiting(&run.spec));
        }
        let (origin, weights) = read(&folder.first_model()).await?;
        Ok(self.awaiting(&run.spec).supplied(&run.spec, origin, weights, folder))
    }

    pub async fn supply(&self, id: &RunId, file: TempPath) -> Result<Run, Error> {
        let (run, (origin, weights)) = (self.live(id).await?, read(&file).await?);
        run.supply(Supply { file, origin, weights }).await
    }

    /// The file that was supplied.
    pub async fn origin(&self, id: &RunId) -> Result<PathBuf, Error> {
        match self.find(id).await? {
            (key, run) if run.spec.is_external() && run.total_steps.is_some() => {
                Ok(self.store.folder.run(key).first_model())
            }
            _ => Err(Error::Conflict(format!("no script has supplied a model to the run {id}"))),
        }
    }
}

impl Blueprint {
    pub fn supplied(self, spec: &Spec, origin: Origin, weights: Vec<f32>, folder: &RunFolder) -> Self {
        Self {
            schedule: Schedule::new(spec, origin.manifest.rows, origin.manifest.validation_rows),
            model: Model::External(Arc::new(origin), folder.first_model()),
            first_weights: Some(weights),
            ..self
        }
    }
}

/// The spec with the script's settings. They must be the spec's own where that gave any: beyond the `open` keys.
pub fn settle(spec: &Spec, open: &[String], origin: &Origin) -> Result<(Spec, Vec<Choice>), Invalid> {
    let (given, mut merged) = (json!(spec), json!(spec));
    for key in SCRIPTS_KEYS {
        merged[key] = origin
            .manifest
            .settings
            .get(key)
            .ok_or_else(|| Invalid::new(key, "the script gave none"))?
            .clone();
    }
    let settled = Spec::parse(merged.to_string().as_bytes())?;
    if (spec.validation.is_some() || spec.early_stopping.is_some()) && origin.manifest.validation_rows == 0 {
        return Err(Invalid::new("validation", "the run's spec asks for it, and the script has none"));
    }
    let (wanted, is_open) = (json!(settled), |key: &&str| open.iter().any(|open| open == key));
    if let Some(key) = SCRIPTS_KEYS.into_iter().find(|key| !is_open(key) && wanted[key] != given[key]) {
        return Err(Invalid::new(
            key,
            format!("the run's spec has {}, and the script {}", given[key], wanted[key]),
        ));
    }
    let choices =
        SCRIPTS_KEYS.into_iter().filter(is_open).map(|key| Choice::new(key, &wanted[key], "the script's"));
    Ok((settled, choices.collect()))
}
