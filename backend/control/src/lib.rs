//! A run's life: creating it, driving its coordinator, recording its events, and bringing it back
//! after a restart.

mod blueprint;
mod budget;
mod conversions;
mod datasets;
mod defaults;
mod devices;
mod engine;
mod error;
mod external;
mod footprint;
mod keys;
mod model;
mod models;
mod provider;
mod recovery;
mod run;
mod runs;
mod scoring;
mod seats;
mod servers;
mod settings;
mod strategy;
mod tuning;

use std::{collections::HashMap, io, sync::Arc};

use budget::Budget;
use bytesize::ByteSize;
use conversions::Conversions;
pub use datasets::{Converting, Upload};
pub use error::Error;
pub use keys::{Keys, is};
pub use models::{Trained, WEIGHTS_FILE};
use parking_lot::Mutex;
pub use provider::{Exit, Launch, Progress, Provider, Providers, Stop};
pub use run::{Connection, Pulse, RunHandle};
pub use runs::Created;
pub use scoring::Scorer;
use seats::Seats;
pub use settings::Settings;
use shoal_hardware::Hardware;
use shoal_ingest::Workplace;
use shoal_protocol::RunId;
use shoal_store::Store;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The server's state, less its HTTP.
pub struct Control {
    pub store: Store,
    pub settings: Settings,
    pub keys: Keys,
    /// As configured, or else 256 MiB, or a tenth of a smaller disk.
    pub disk_reserve: ByteSize,
    /// Cancelled when the server starts to shut down.
    pub closing: CancellationToken,
    providers: Providers,
    budget: Arc<Budget>,
    seats: Seats,
    gpu_seats: Seats,
    conversions: Conversions,
    scoring: Semaphore,
    live: Mutex<HashMap<RunId, RunHandle>>,
    /// Held while a run is created or anything is deleted, so that neither sees the other half done.
    changes: tokio::sync::Mutex<()>,
    /// Runs' threads, and the workers that they started.
    tasks: TaskTracker,
}

impl Control {
    /// Resumes every run that had not ended.
    pub async fn start(
        store: Store,
        settings: Settings,
        keys: Keys,
        providers: Providers,
    ) -> Result<Arc<Self>, Error> {
        let tenth = ByteSize(shoal_hardware::disk_size(store.folder.root())? / 10);
        let control = Arc::new(Self {
            disk_reserve: settings.limits.disk_reserve.unwrap_or(tenth.min(ByteSize::mib(256))),
            budget: Arc::new(Budget::new(&settings.limits, &Hardware::detect())),
            seats: Seats::default(),
            gpu_seats: Seats::default(),
            scoring: Semaphore::new(settings.limits.conversions),
            conversions: Conversions::new(settings.limits.conversions),
            store,
            settings,
            keys,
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
        self.conversions.abort_all();
        {
            let _no_new_runs = self.changes.lock().await;
            self.live.lock().values().for_each(RunHandle::wake);
        }
        self.tasks.close();
        self.tasks.wait().await;
        self.store.journal.durable(self.store.journal.mark()).await;
    }

    pub fn providers(&self) -> impl Iterator<Item = (&str, &dyn Provider)> {
        self.providers.iter().map(|(name, provider)| (name.as_str(), &**provider))
    }

    /// Predictions queue as conversions do, but apart from them.
    pub async fn scoring_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.scoring.acquire().await.ok()
    }

    /// Tells a conversion where and how much it may write.
    pub fn workplace<T>(
        &self,
        progress: &shoal_ingest::Progress,
        work: impl FnOnce(&Workplace) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (scratch, most_bytes) = (self.store.folder.scratch(), self.settings.limits.decompressed.as_u64());
        work(&Workplace { scratch: &scratch, room: self.disk_room()?, most_bytes, progress }).map_err(
            |error| match error {
                Error::Io(error) if error.kind() == io::ErrorKind::StorageFull => {
                    Error::LowDisk { free: None, reserve: self.disk_reserve }
                }
                other => other,
            },
        )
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
    tokio::spawn(work).await.map_err(io::Error::from)?
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}
