//! Takes a backup of the server's state while its runs go on.

use std::{
    io::{self, Write},
    sync::Arc,
};

use shoal_store::Snapshot;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, context::Context};

/// Each backup that is being sent holds a copy of the database on the disk.
const MAX_CONCURRENT_BACKUPS: usize = 2;

pub struct Backups {
    context: Arc<Context>,
    permits: Arc<Semaphore>,
}

/// The server's state at one moment, ready to be sent.
pub struct Backup {
    snapshot: Snapshot,
    _permit: OwnedSemaphorePermit,
}

impl Backups {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, permits: Arc::new(Semaphore::new(MAX_CONCURRENT_BACKUPS)) }
    }

    pub async fn take(&self) -> Result<Backup, Error> {
        let Context { store, disk, .. } = &*self.context;
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            Error::Conflict(format!(
                "{MAX_CONCURRENT_BACKUPS} backups are being sent; try again when one has ended"
            ))
        })?;
        // A copy that went into the disk's reserve would pause the runs.
        if disk.usable_bytes()? < store.database_bytes().await? {
            return Err(disk.low_disk_error());
        }
        store.journal.catch_up().await;
        Ok(Backup { snapshot: store.snapshot().await?, _permit: permit })
    }
}

impl Backup {
    /// This blocks until `out` has taken all of it.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        self.snapshot.write_archive(out)
    }
}
