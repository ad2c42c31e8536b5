//! The models of runs that ended when they could not be stored, as on a full disk.
//!
//! Each is stored as soon as it can be, and is served from memory meanwhile. If the server restarts first, the run gets
//! the model of its newest sound checkpoint.

use std::{collections::HashMap, sync::Arc, time::Duration};

use shoal_protocol::{NoticeKind, Which};
use shoal_store::{Checkpoint, JournalRecord, RunKey, StoredRun};
use tokio::{sync::Mutex, time::sleep};

use super::{
    builtin_state::{BuiltinState, WeightsSource, checkpoint_shape},
    exports::Exports,
    model::Model,
    state::{ModelState, StateContents},
};
use crate::{
    Blob, Error,
    context::{Context, blocking},
    resources::Lease,
    stored_events::{checkpoint_steps, finish_validation},
};

/// The delay after a failed attempt doubles from the first of these to the second.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct UnstoredModels {
    context: Arc<Context>,
    models: Arc<parking_lot::Mutex<HashMap<RunKey, Arc<UnstoredModel>>>>,
}

struct UnstoredModel {
    state: ModelState,
    exports: Exports,
    /// Whether the model was stored or given up. The lock is held during an attempt, so that the run is not deleted
    /// under one.
    is_done: Mutex<bool>,
    /// The run's lease, which accounts for the memory of `state`.
    _lease: Option<Lease>,
}

impl UnstoredModels {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, models: Arc::default() }
    }

    /// Keeps trying to store a model in the background, for the last time when the server shuts down.
    pub fn store_later(&self, run: RunKey, state: ModelState, lease: Option<Lease>) {
        let model =
            UnstoredModel { state, exports: Exports::default(), is_done: Mutex::new(false), _lease: lease };
        self.models.lock().insert(run, Arc::new(model));
        let this = self.clone();
        self.context.tasks.spawn(async move {
            let closing = &this.context.closing;
            let mut delay = MIN_RETRY_DELAY;
            while !closing.is_cancelled() {
                closing.run_until_cancelled(sleep(delay)).await;
                match this.try_to_store(run).await {
                    Ok(()) => return,
                    // Finding the disk still full costs no write, so it needs no back-off.
                    Err(Error::LowDisk { .. }) => {}
                    Err(_) => delay = MAX_RETRY_DELAY.min(2 * delay),
                }
            }
        });
    }

    /// Once this returns, no file of the run is written.
    pub async fn give_up(&self, run: RunKey) {
        let model = self.models.lock().remove(&run);
        if let Some(model) = model {
            *model.is_done.lock().await = true;
        }
    }

    /// Returns `None` unless the run's model is still to be stored.
    pub async fn weights(&self, run: RunKey, which: Option<Which>) -> Option<Result<Blob, Error>> {
        let model = self.models.lock().get(&run).cloned()?;
        Some(model.exports.get(&self.context, which, async { Ok(model.state.clone()) }).await)
    }

    /// Call this at the server's start. It stores a model for each ended run that has a checkpoint and no model.
    pub async fn recover(&self) -> Result<(), Error> {
        for stored in self.context.store.runs().without_models().await? {
            match self.newest_checkpointed_state(&stored).await {
                Ok(Some(state)) => {
                    self.store_later(stored.key, state, None);
                    self.try_to_store(stored.key).await.ok();
                }
                Ok(None) => {}
                Err(error) => tracing::warn!("the run {} has no model: {error}", stored.run.id),
            }
        }
        Ok(())
    }

    async fn try_to_store(&self, key: RunKey) -> Result<(), Error> {
        let Context { store, disk, weights_lock, .. } = &*self.context;
        let Some(model) = self.models.lock().get(&key).cloned() else { return Ok(()) };
        let mut is_done = model.is_done.lock().await;
        if *is_done {
            return Ok(());
        }
        disk.usable_bytes()?;
        let stored = store.runs().load(key).await?.filter(|stored| stored.run.state.has_ended());
        let StoredRun { mut run, intent, .. } = stored.ok_or(Error::NoModel)?;
        let folder = store.folder.run(key);
        let state = model.state.clone();
        let weights_lock = weights_lock.clone().lock_owned().await;
        let run = blocking(move || {
            let _held_until_written = weights_lock;
            state.store(&folder, &mut run)?;
            run.bytes = folder.bytes();
            run.end_notices(NoticeKind::ModelNotStored);
            let step = state.step();
            if step < run.step {
                run.add_notice(
                    NoticeKind::Other
                        .saying(format!("its model is that of step {step}, the last that was saved")),
                );
            }
            Ok(run)
        });
        store.journal.record(key, JournalRecord::ViewAndIntent(Box::new(run.await?), intent));
        store.journal.wait_until_durable(store.journal.position()).await;
        *is_done = true;
        self.models.lock().remove(&key);
        Ok(())
    }

    async fn newest_checkpointed_state(&self, stored: &StoredRun) -> Result<Option<ModelState>, Error> {
        let StoredRun { key, incarnation, run, .. } = stored;
        let store = &self.context.store;
        let folder = store.folder.run(*key);
        for step in checkpoint_steps(store, *key).await?.into_iter().rev() {
            let path = folder.checkpoint(step);
            let contents = match Model::read(run, &folder)? {
                Model::Builtin { card, network, .. } => {
                    let Ok(mut header) =
                        Checkpoint::read_header(&path, checkpoint_shape(&network, &run.spec))
                    else {
                        continue;
                    };
                    finish_validation(store, *key, &mut header).await?;
                    let source = Some(WeightsSource::new(&run.spec, folder, Some(step)));
                    StateContents::Builtin(BuiltinState { card, network, checkpoint: header.into(), source })
                }
                Model::Script(origin) => {
                    let Ok(state) = origin.read_checkpoint(&path) else { continue };
                    StateContents::Script(state.into())
                }
                Model::Awaited => break,
            };
            return Ok(Some(ModelState { contents, incarnation: *incarnation }));
        }
        Ok(None)
    }
}
