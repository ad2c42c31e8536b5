//! The requests about a run's model: its weights at present or as stored, and the file that a script starts it from.

use std::sync::Arc;

use shoal_protocol::{Invalid, Run, RunId, RunState, Which};
use shoal_store::RunKey;
use tempfile::NamedTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Blob, Error, RunHandle, TrainedModel, WEIGHTS_FILE,
    context::{Context, blocking},
    models::{Origin, UnstoredModels, open_weights, read_run_card},
    registry::{END_TIMEOUT, RunRegistry},
    run::{SuppliedModel, has_model_already},
};

/// Where a method takes `which`, `None` means the best weights if the run has been validated, and else the last.
#[derive(Clone)]
pub struct Models {
    context: Arc<Context>,
    registry: RunRegistry,
    unstored: UnstoredModels,
    scoring_permits: Arc<Semaphore>,
}

impl Models {
    pub(crate) fn new(context: Arc<Context>, registry: RunRegistry, unstored: UnstoredModels) -> Self {
        let scoring_permits = Arc::new(Semaphore::new(context.settings.limits.conversions));
        Self { context, registry, unstored, scoring_permits }
    }

    /// Waits until a prediction or an evaluation may start. They have the same limit as conversions, in a queue of their
    /// own.
    pub async fn scoring_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.scoring_permits.clone().acquire_owned().await.ok()
    }

    /// Returns one of Shoal's own models, with its card.
    pub async fn trained(&self, id: &RunId, which: Option<Which>) -> Result<TrainedModel, Error> {
        let (key, run) = self.registry.find(id).await?;
        if run.spec.is_external() {
            return Err(Error::Conflict(format!(
                "the model of the run {id} is a script's, so Shoal has only its {WEIGHTS_FILE}"
            )));
        }
        let weights = self.weights_by_key(key, id, which).await?;
        if let Some(card) = self.handle(key, id).and_then(|handle| handle.card()) {
            return Ok(TrainedModel { card, weights });
        }
        let folder = self.context.store.folder.run(key);
        let card = self.read_run_file(key, id, move || read_run_card(&run.id, &folder)).await?;
        Ok(TrainedModel { card, weights })
    }

    /// Returns a safetensors file.
    pub async fn weights(&self, id: &RunId, which: Option<Which>) -> Result<Blob, Error> {
        let (key, _) = self.registry.find(id).await?;
        self.weights_by_key(key, id, which).await
    }

    /// Returns the handle of a run that a script can supply a model to. Call it before receiving the script's file.
    pub async fn awaiting_run(&self, id: &RunId) -> Result<RunHandle, Error> {
        let handle = self.registry.live(id).await?;
        if handle.view().awaits_model() { Ok(handle) } else { Err(has_model_already()) }
    }

    /// Gives a run the file that a script has sent, which holds its model and its first weights.
    pub async fn supply(&self, run: &RunHandle, file: NamedTempFile) -> Result<Run, Error> {
        let read = move || {
            let origin = Origin::read(&Blob::from_file(file.reopen()?)?);
            let origin = Arc::new(origin.map_err(|error| Invalid::new("origin", error))?);
            file.as_file().sync_all()?;
            Ok(SuppliedModel { file, origin })
        };
        run.supply_model(blocking(read).await?).await
    }

    /// Returns the file that `supply` was given.
    pub async fn supplied_file(&self, id: &RunId) -> Result<Blob, Error> {
        let (key, run) = self.registry.find(id).await?;
        if !run.spec.is_external() || run.awaits_model() {
            return Err(Error::Conflict(format!("no script has supplied a model to the run {id}")));
        }
        Blob::open(&self.context.store.folder.run(key).first_model())
    }

    /// This goes by the key, since the run may be deleted meanwhile and its id given to another.
    async fn weights_by_key(&self, key: RunKey, id: &RunId, which: Option<Which>) -> Result<Blob, Error> {
        if let Some(handle) = self.handle(key, id) {
            match handle.export_weights(which).await {
                Err(Error::Ended(_)) => drop(tokio::time::timeout(END_TIMEOUT, handle.ended()).await),
                outcome => return outcome,
            }
        }
        match self.unstored.weights(key, which).await {
            Some(outcome) => outcome,
            None => self.stored_weights(key, id, which).await,
        }
    }

    async fn stored_weights(&self, key: RunKey, id: &RunId, which: Option<Which>) -> Result<Blob, Error> {
        // If the database has refused the run's end, only its handle shows that it has a model.
        let run = match self.handle(key, id).map(|handle| handle.view()) {
            Some(run) if run.weights_sha256.is_some() => run,
            _ => self.stored_run(key, id).await?,
        };
        if run.weights_sha256.is_none() {
            return Err(no_model_error(&run));
        }
        let folder = self.context.store.folder.run(key);
        let path = match (which, &run.best_validation) {
            (Some(Which::Best), None) => return Err(Error::NoBestWeights),
            (Some(Which::Best) | None, Some(_)) => folder.best_model(),
            (Some(Which::Last), _) | (None, None) => folder.last_model(),
        };
        let open = move || match folder.other_owner(run.id.as_str()) {
            Some(owner) => Err(Error::damaged_file(&path, format!("its folder belongs to the run {owner}"))),
            None => open_weights(&path),
        };
        self.read_run_file(key, id, open).await
    }

    /// Runs `read` on another thread. If it fails because the run is being deleted, the error says that there is no run.
    async fn read_run_file<T: Send + 'static>(
        &self,
        key: RunKey,
        id: &RunId,
        read: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let outcome = blocking(read).await;
        if outcome.is_err() {
            self.stored_run(key, id).await?;
        }
        outcome
    }

    /// Returns `None` if the run is not live, or if a later run has its id.
    fn handle(&self, key: RunKey, id: &RunId) -> Option<RunHandle> {
        self.registry.handle(id).filter(|handle| handle.key() == key)
    }

    async fn stored_run(&self, key: RunKey, id: &RunId) -> Result<Run, Error> {
        let run = self.context.store.runs().load(key).await?.ok_or_else(|| Error::not_found("run", id))?.run;
        if !run.state.has_ended() {
            self.context.check_not_closing()?;
        }
        Ok(run)
    }
}

fn no_model_error(run: &Run) -> Error {
    match &run.reason {
        Some(reason) if run.state == RunState::Failed => {
            Error::Conflict(format!("{}; it failed, and the reason is: {reason}", Error::NoModel))
        }
        _ => Error::NoModel,
    }
}
