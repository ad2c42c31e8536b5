//! A run's life: creating it, driving its coordinator, recording its events, and bringing it back
//! after a restart.

mod blueprint;
mod budget;
mod datasets;
mod engine;
mod error;
mod provider;
mod recovery;
mod run;
mod runs;
mod seats;
mod servers;
mod settings;
mod strategy;
mod tuning;

use std::{collections::HashMap, sync::Arc};

use budget::Budget;
use bytesize::ByteSize;
pub use error::Error;
use parking_lot::Mutex;
pub use provider::{Launch, Provider, Providers, Stop};
pub use run::{Connection, Pulse, RunHandle, Which};
pub use runs::Created;
use seats::Seats;
pub use settings::Settings;
use shoal_hardware::Hardware;
pub use shoal_ingest::{Request as Upload, Source};
use shoal_protocol::RunId;
use shoal_store::Store;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The server's state, less its HTTP.
pub struct Control {
    pub store: Store,
    pub settings: Settings,
    /// As configured, or else 256 MiB, or a tenth of a smaller disk.
    pub disk_reserve: ByteSize,
    /// Cancelled when the server starts to shut down.
    pub closing: CancellationToken,
    providers: Providers,
    budget: Arc<Budget>,
    seats: Seats,
    live: Mutex<HashMap<RunId, RunHandle>>,
    /// Held while a run is created or anything is deleted, so that neither sees the other half done.
    changes: tokio::sync::Mutex<()>,
    /// Runs' threads, and the workers that they started.
    tasks: TaskTracker,
}

impl Control {
    /// Resumes every run that had not ended.
    pub async fn start(store: Store, settings: Settings, providers: Providers) -> Result<Arc<Self>, Error> {
        let tenth = ByteSize(shoal_hardware::disk_size(store.folder.root())? / 10);
        let control = Arc::new(Self {
            disk_reserve: settings.limits.disk_reserve.unwrap_or(tenth.min(ByteSize::mib(256))),
            budget: Arc::new(Budget::new(&settings.limits, &Hardware::detect())),
            seats: Seats::default(),
            store,
            settings,
            closing: CancellationToken::new(),
            providers,
            live: Mutex::default(),
            changes: tokio::sync::Mutex::default(),
            tasks: TaskTracker::new(),
        });
        control.sweep_datasets().await?;
        for stored in control.store.reincarnate().await? {
            control.recover(stored).await?;
        }
        Ok(control)
    }

    /// Checkpoints every run and stops its workers. The runs go on at the next start.
    pub async fn shut_down(&self) {
        self.closing.cancel();
        {
            let _no_new_runs = self.changes.lock().await;
            self.live.lock().values().for_each(RunHandle::wake);
        }
        self.tasks.close();
        self.tasks.wait().await;
        self.store.journal.durable(self.store.journal.mark()).await;
    }

    pub fn provider_names(&self) -> impl Iterator<Item = &str> {
        self.providers.keys().map(String::as_str)
    }

    /// The bytes that may still be written before the reserve of free disk is touched.
    pub fn disk_room(&self) -> Result<u64, Error> {
        let (free, reserve) = (shoal_hardware::free_disk(self.store.folder.root())?, self.disk_reserve);
        free.checked_sub(reserve.as_u64()).ok_or(Error::LowDisk { free: Some(ByteSize(free)), reserve })
    }
}

/// Runs `work` to its end even if the request that asked for it is dropped.
async fn uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(std::io::Error::from)?
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}
