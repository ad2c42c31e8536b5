//! Downloads a data set. After a stall, a lost connection or a worker's death, the download resumes where it was.

use std::{
    cmp::Reverse,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use shoal_protocol::DataFile;
use shoal_wire::dial::{self, Endpoint};

use super::{
    entry::{CacheEntry, LockAttempt, PARTIAL_EXTENSION, has_hash},
    folder::CacheFolder,
};
use crate::{Error, ProtocolViolation};

const RANGE_NOT_SATISFIABLE: u16 = 416;

/// A download in progress. Dropping it leaves its file for the next attempt, by this worker or by another.
pub struct PartialFile<'a> {
    folder: &'a CacheFolder,
    data: &'a DataFile,
    path: PathBuf,
    file: File,
    length: u64,
    /// This is false on a file system with no locks, where no later attempt could take the file over.
    is_locked: bool,
}

impl<'a> PartialFile<'a> {
    /// Takes over the longest partial file that no worker is writing, or else makes one.
    pub fn open(folder: &'a CacheFolder, data: &'a DataFile) -> Result<Self, Error> {
        let open = || {
            let mut abandoned = abandoned_files(folder, data)?;
            let (path, file, is_locked) = match abandoned.next() {
                Some((entry, file)) => (entry.path, file, true),
                None => create(folder, data)?,
            };
            Ok(Self { folder, data, path, length: file.metadata()?.len(), file, is_locked })
        };
        open().map_err(|error| folder.error(error))
    }

    /// Fetches the rest and gives the file its final name. Returns it open, with a shared lock.
    pub async fn complete(mut self, server: &Endpoint) -> Result<File, Error> {
        let mut has_inherited_bytes = self.length > 0;
        loop {
            self.fetch_rest(server).await?;
            if self.verify_and_sync().await.map_err(|error| self.folder.error(error))? {
                return self.finalize().map_err(|error| self.folder.error(error));
            }
            self.truncate(0)?;
            // The bytes of an earlier attempt may have been damaged on the disk, so one more download is tried.
            if !std::mem::take(&mut has_inherited_bytes) {
                return Err(ProtocolViolation::WrongHash.into());
            }
        }
    }

    /// Repeats the request at once, for as long as each one gets further than the one before.
    async fn fetch_rest(&mut self, server: &Endpoint) -> Result<(), Error> {
        while self.length < self.data.bytes {
            let furthest = self.length;
            match self.request(server).await {
                Err(Error::Network(error)) if self.length > furthest => {
                    tracing::warn!(
                        "{error}; going on with the data set {} from byte {}",
                        self.data.name,
                        self.length
                    );
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn request(&mut self, server: &Endpoint) -> Result<(), Error> {
        let too_short = || server.unreachable(&io::Error::other("its copy of the data set ends early"));
        let mut download = match server.download(&self.data.route, self.length).await {
            Err(dial::Error::Refused { status: RANGE_NOT_SATISFIABLE, .. }) => return Err(too_short().into()),
            answer => answer?,
        };
        self.truncate(download.start)?;
        while self.length < self.data.bytes {
            let chunk = download.response.chunk().await.map_err(|error| server.unreachable(&error))?;
            let chunk = chunk.ok_or_else(too_short)?;
            self.file.write_all_at(&chunk, self.length).map_err(|error| self.folder.error(error))?;
            self.length += chunk.len() as u64;
        }
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<(), Error> {
        self.length = length;
        self.file.set_len(length).map_err(|error| self.folder.error(error))
    }

    /// Returns whether the file has the right hash. This runs on another thread, since a slow disk would hold up the heartbeats on this one.
    async fn verify_and_sync(&self) -> io::Result<bool> {
        let file = self.file.try_clone()?;
        let expected = self.data.sha256.clone();
        tokio::task::spawn_blocking(move || file.sync_all().and_then(|()| has_hash(&file, &expected))).await?
    }

    fn finalize(&self) -> io::Result<File> {
        fs::rename(&self.path, self.folder.path_of(self.data))?;
        if self.is_locked {
            self.file.lock_shared()?;
        }
        for (entry, _lock) in abandoned_files(self.folder, self.data)? {
            fs::remove_file(entry.path).ok();
        }
        self.file.try_clone()
    }
}

impl Drop for PartialFile<'_> {
    fn drop(&mut self) {
        if !self.is_locked || self.length == 0 {
            fs::remove_file(&self.path).ok();
        }
    }
}

/// Returns the data set's partial files that no worker is writing, the longest first, each with its lock.
fn abandoned_files(
    folder: &CacheFolder,
    data: &DataFile,
) -> io::Result<impl Iterator<Item = (CacheEntry, File)>> {
    let mut entries = folder.list()?.entries;
    entries.retain(|entry| entry.is_partial && entry.sha256 == data.sha256);
    entries.sort_by_key(|entry| Reverse(entry.bytes));
    Ok(entries.into_iter().filter_map(|entry| match entry.try_lock() {
        LockAttempt::Acquired(file) => Some((entry, file)),
        LockAttempt::InUse | LockAttempt::Failed(_) => None,
    }))
}

/// Creates a partial file, and returns its path, the file, and whether it is locked.
fn create(folder: &CacheFolder, data: &DataFile) -> io::Result<(PathBuf, File, bool)> {
    let prefix = format!("{}.", data.sha256);
    let suffix = format!(".{PARTIAL_EXTENSION}");
    loop {
        let (file, path) =
            tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(&folder.path)?.keep()?;
        match file.try_lock() {
            Ok(()) if path.exists() => return Ok((path, file, true)),
            // Another worker took the file for an abandoned one.
            Ok(()) | Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(_)) => return Ok((path, file, false)),
        }
    }
}
