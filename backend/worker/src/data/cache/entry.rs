//! One of the cache's own files, which it recognizes by their names.

use std::{
    fs::{self, File, Metadata, TryLockError},
    io::{self, BufRead, BufReader, Seek},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::SystemTime,
};

use sha2::{Digest, Sha256};

pub const COMPLETE_EXTENSION: &str = "shoal";
pub const PARTIAL_EXTENSION: &str = "shoal-part";

pub struct CacheEntry {
    pub path: PathBuf,
    pub sha256: String,
    pub is_partial: bool,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// The outcome of asking for an exclusive lock.
pub enum LockAttempt {
    Acquired(File),
    /// Another worker is using the file, or has just removed or renamed it.
    InUse,
    /// The file is another user's, or its file system has no locks.
    Failed(io::Error),
}

impl CacheEntry {
    /// Returns `None` for anything that the cache did not make.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Option<Self> {
        let (sha256, is_partial) = match path.file_name()?.to_str()?.split('.').collect::<Vec<_>>()[..] {
            [hash, COMPLETE_EXTENSION] => (hash.to_owned(), false),
            [hash, _, PARTIAL_EXTENSION] => (hash.to_owned(), true),
            _ => return None,
        };
        if !is_hash(&sha256) || !metadata.is_file() {
            return None;
        }
        Some(Self { path, sha256, is_partial, bytes: metadata.len(), last_used: metadata.modified().ok()? })
    }

    pub fn try_lock(&self) -> LockAttempt {
        let file = match File::options().read(true).write(true).open(&self.path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return LockAttempt::InUse,
            Err(error) => return LockAttempt::Failed(error),
        };
        match file.try_lock() {
            Ok(()) if self.is_at_path(&file) => LockAttempt::Acquired(file),
            Ok(()) | Err(TryLockError::WouldBlock) => LockAttempt::InUse,
            Err(TryLockError::Error(error)) => LockAttempt::Failed(error),
        }
    }

    fn is_at_path(&self, file: &File) -> bool {
        matches!((file.metadata(), fs::metadata(&self.path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
    }
}

pub fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether the file's contents have this SHA-256, which takes reading all of it.
pub fn has_hash(mut file: &File, expected: &str) -> io::Result<bool> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 18, file);
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex::encode(hash.finalize()) == expected)
}
