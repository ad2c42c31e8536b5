//! What every part of this crate shares, and two ways to run work that must not be cut short.

use std::{io, sync::Arc};

use shoal_store::Store;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    DiskSpace, Error, Keys, Settings,
    resources::{MachineResources, Scheduler},
};

/// How many models may be downloaded from memory at one time, while the disk has no room for them.
const MAX_EXPORTS_IN_MEMORY: usize = 2;

pub struct Context {
    pub store: Store,
    pub settings: Settings,
    pub keys: Keys,
    pub disk: DiskSpace,
    pub resources: MachineResources,
    /// This is held while weights are in memory outside any run's budget, so that at most one model's are.
    pub weights_lock: Arc<Mutex<()>>,
    pub exports_in_memory: Arc<Semaphore>,
    /// This is cancelled when the server starts to shut down.
    pub closing: CancellationToken,
    /// What a shutdown waits for: the runs' threads, the jobs that they launched, and conversions.
    pub tasks: TaskTracker,
}

impl Context {
    pub fn new(
        store: Store,
        settings: Settings,
        keys: Keys,
        scheduler: Arc<Scheduler>,
    ) -> Result<Self, Error> {
        Ok(Self {
            disk: DiskSpace::new(store.folder.clone(), &settings.limits)?,
            resources: MachineResources::new(scheduler),
            weights_lock: Arc::default(),
            exports_in_memory: Arc::new(Semaphore::new(MAX_EXPORTS_IN_MEMORY)),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            store,
            settings,
            keys,
        })
    }

    pub fn check_not_closing(&self) -> Result<(), Error> {
        if self.closing.is_cancelled() { Err(Error::Closing) } else { Ok(()) }
    }
}

/// Runs `work` to its end, even if the request that asked for it is dropped.
pub async fn uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(io::Error::from)?
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}
