//! Finds a run by its id, whether it is live (has a thread) or is only stored.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use shoal_protocol::{Run, RunId};
use shoal_store::RunKey;
use tokio::sync::{MutexGuard, watch};

use crate::{Error, RunHandle, context::Context};

/// How long a request waits for a run that is ending to store its model, before it answers with the run as it is.
pub const END_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct RunRegistry {
    context: Arc<Context>,
    live: Arc<Mutex<HashMap<RunId, RunHandle>>>,
    listing: Arc<tokio::sync::Mutex<()>>,
    removals: watch::Sender<()>,
}

impl RunRegistry {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, live: Arc::default(), listing: Arc::default(), removals: watch::Sender::default() }
    }

    /// Hold this while a run is listed or anything is unlisted, so that a new run and the deletion of its data set cannot
    /// miss each other. Do no slow work under it.
    pub async fn lock_listing(&self) -> MutexGuard<'_, ()> {
        self.listing.lock().await
    }

    pub fn insert(&self, handle: RunHandle) {
        self.live.lock().insert(handle.id().clone(), handle);
    }

    /// This goes by the key, since a later run may have taken the id.
    pub fn remove(&self, key: RunKey) {
        self.live.lock().retain(|_, handle| handle.key() != key);
        self.removals.send_replace(());
    }

    /// Waits briefly for the thread of a run that has ended to exit.
    pub async fn wait_until_stored(&self, id: &RunId) {
        let mut removals = self.removals.subscribe();
        tokio::time::timeout(END_TIMEOUT, removals.wait_for(|()| self.handle(id).is_none())).await.ok();
    }

    pub fn handle(&self, id: &RunId) -> Option<RunHandle> {
        self.live.lock().get(id).cloned()
    }

    /// Returns the handle of each run that has not ended.
    pub fn unended(&self) -> Vec<RunHandle> {
        self.live.lock().values().filter(|handle| !handle.has_ended()).cloned().collect()
    }

    pub async fn find(&self, id: &RunId) -> Result<(RunKey, Run), Error> {
        match self.handle(id) {
            Some(handle) => Ok((handle.key(), handle.view())),
            None => self.context.store.runs().find(id).await?.ok_or_else(|| Error::not_found("run", id)),
        }
    }

    /// Returns a run's key once its stored history holds all that its view has shown so far.
    pub async fn find_with_history(&self, id: &RunId) -> Result<RunKey, Error> {
        let (key, run) = self.find(id).await?;
        if !run.state.has_ended() {
            self.context.store.journal.catch_up().await;
        }
        Ok(key)
    }

    /// Returns the handle of a run that can still take commands, or an error that says why it cannot.
    pub async fn live(&self, id: &RunId) -> Result<RunHandle, Error> {
        if let Some(handle) = self.handle(id) {
            return Ok(handle);
        }
        self.find(id).await?;
        self.context.check_not_closing()?;
        Err(Error::Ended(id.clone()))
    }

    /// Makes every run's thread notice that the server is closing.
    pub async fn notify_shutdown(&self) {
        let _no_new_runs = self.lock_listing().await;
        self.live.lock().values().for_each(RunHandle::notify_shutdown);
    }
}
