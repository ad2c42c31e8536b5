//! The cache's folder, which may also hold files that are not the cache's.
//!
//! The cache owns two kinds of file. Each worker that uses `HASH.shoal` holds a shared lock on it, and the worker that
//! downloads to `HASH.RANDOM.shoal-part` holds an exclusive lock on that. A file is removed only under an exclusive
//! lock.

use std::{fs, io, path::PathBuf};

use shoal_protocol::DataFile;

use super::entry::{COMPLETE_EXTENSION, CacheEntry};
use crate::Error;

pub struct CacheFolder {
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Listing {
    pub entries: Vec<CacheEntry>,
    /// The names of the files that are not the cache's.
    pub other_names: Vec<String>,
}

impl CacheFolder {
    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.path)
    }

    pub fn path_of(&self, file: &DataFile) -> PathBuf {
        self.path.join(&file.sha256).with_extension(COMPLETE_EXTENSION)
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::Cache(self.path.clone(), cause)
    }

    pub fn list(&self) -> io::Result<Listing> {
        let mut listing = Listing::default();
        for child in fs::read_dir(&self.path)? {
            let child = child?;
            // Another worker may have just removed the file.
            let Ok(metadata) = child.metadata() else { continue };
            match CacheEntry::new(child.path(), &metadata) {
                Some(entry) => listing.entries.push(entry),
                None => listing.other_names.push(child.file_name().display().to_string()),
            }
        }
        Ok(listing)
    }
}
