//! Data sets that were downloaded from a server, kept under their hash. The workers on one machine share them.
//!
//! `folder.rs` says which files the cache owns and how they are locked, and `download.rs` fetches one.

mod download;
mod entry;
mod folder;

use std::{fs::File, io, path::PathBuf, time::SystemTime};

use bytesize::ByteSize;
use download::PartialFile;
use entry::{LockAttempt, has_hash, is_hash};
use folder::{CacheFolder, Listing};
use parking_lot::Mutex;
use shoal_buffers::FromWorkerFrame;
use shoal_protocol::{DataFile, FromWorker};
use shoal_wire::{LinkSender, dial::Endpoint};

use super::files::DataFiles;
use crate::{Error, ProtocolViolation};

/// The number of other files in the folder that the log names.
const MAX_NAMES_LOGGED: usize = 5;

pub struct DataCache {
    folder: CacheFolder,
    /// Past this size, the least recently used files are removed. A file that a worker is using always stays.
    limit: ByteSize,
    /// The current run's files, which are kept open for the sake of their locks.
    in_use: Mutex<Vec<File>>,
}

impl DataCache {
    pub fn open(path: PathBuf, limit: ByteSize) -> Result<Self, Error> {
        let folder = CacheFolder { path };
        folder.create().map_err(|error| folder.error(error))?;
        Ok(Self { folder, limit, in_use: Mutex::default() })
    }

    /// Finds or downloads each file, and says which in the worker's log.
    pub(crate) async fn fetch(
        &self,
        server: &Endpoint,
        files: &[DataFile],
        to_run: &LinkSender<FromWorkerFrame>,
    ) -> Result<DataFiles, Error> {
        if !files.iter().all(|file| is_hash(&file.sha256)) {
            return Err(ProtocolViolation::MalformedHash.into());
        }
        self.in_use.lock().clear();
        self.make_room_for(files).map_err(|error| self.folder.error(error))?;
        for file in files {
            let (locked, how) = match self.find(file).await {
                Some(locked) => (locked, "found in the cache"),
                None => (PartialFile::open(&self.folder, file)?.complete(server).await?, "downloaded"),
            };
            self.in_use.lock().push(locked);
            to_run.send(
                FromWorker::Log(format!("data set {} ({}) {how}", file.name, ByteSize(file.bytes))).into(),
            );
        }
        Ok(DataFiles(files.iter().map(|file| self.folder.path_of(file)).collect()))
    }

    /// Locks a cached file, and marks it as used. It also checks the hash, since one wrong byte would change the model
    /// without any sign.
    async fn find(&self, file: &DataFile) -> Option<File> {
        let path = self.folder.path_of(file);
        let expected = file.sha256.clone();
        let check = move || {
            let opened = File::open(&path).ok()?;
            // Locking fails on a file system with no locks, but there no worker removes anything either.
            opened.lock_shared().ok();
            opened.set_modified(SystemTime::now()).ok();
            let is_sound = path.exists() && has_hash(&opened, &expected).ok()?;
            is_sound.then_some(opened)
        };
        tokio::task::spawn_blocking(check).await.ok()?
    }

    fn make_room_for(&self, needed: &[DataFile]) -> io::Result<()> {
        self.folder.create()?;
        let Listing { mut entries, other_names } = self.folder.list()?;
        self.log_other_files(other_names);
        entries.retain(|entry| needed.iter().all(|file| file.sha256 != entry.sha256));
        entries.sort_by_key(|entry| entry.last_used);
        let sizes = needed.iter().map(|file| file.bytes).chain(entries.iter().map(|entry| entry.bytes));
        let mut total: u64 = sizes.sum();
        for entry in entries {
            if total <= self.limit.as_u64() {
                break;
            }
            match entry.try_lock() {
                LockAttempt::Acquired(_lock) => {
                    if std::fs::remove_file(&entry.path).is_ok() {
                        total -= entry.bytes;
                    }
                }
                LockAttempt::InUse => {}
                LockAttempt::Failed(error) => tracing::warn!(
                    "{} stays although the cache is past its limit, since it cannot be locked: {error}",
                    entry.path.display()
                ),
            }
        }
        Ok(())
    }

    fn log_other_files(&self, mut names: Vec<String>) {
        if names.is_empty() {
            return;
        }
        names.sort();
        tracing::info!(
            "{} files in {} are not the cache's, so they stay and do not count towards its limit: {}{}",
            names.len(),
            self.folder.path.display(),
            names[..names.len().min(MAX_NAMES_LOGGED)].join(", "),
            if names.len() > MAX_NAMES_LOGGED { ", …" } else { "" }
        );
    }
}
