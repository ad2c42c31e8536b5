//! A file's contents, which any number of downloads read at their own pace without holding them in memory.

use std::{
    fmt::Display,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Weak},
};

use tokio::sync::OwnedSemaphorePermit;

use crate::Error;

/// A blob stays readable after its file is deleted.
#[derive(Clone)]
pub struct Blob(Arc<Contents>);

pub(crate) struct WeakBlob(Weak<Contents>);

enum Contents {
    File {
        file: File,
        bytes: u64,
    },
    /// This is used for a few bytes, and when the disk has no room.
    Memory {
        bytes: Vec<u8>,
        _permit: Option<OwnedSemaphorePermit>,
    },
}

impl Blob {
    pub fn open(path: &Path) -> Result<Self, Error> {
        File::open(path).and_then(Self::from_file).map_err(|error| Error::cannot_open(path, &error))
    }

    /// Nothing may write to the file any more.
    pub fn from_file(file: File) -> io::Result<Self> {
        let bytes = file.metadata()?.len();
        Ok(Self(Arc::new(Contents::File { file, bytes })))
    }

    pub(crate) fn in_memory(bytes: Vec<u8>, permit: Option<OwnedSemaphorePermit>) -> Self {
        Self(Arc::new(Contents::Memory { bytes, _permit: permit }))
    }

    pub fn bytes(&self) -> u64 {
        match &*self.0 {
            Contents::File { bytes, .. } => *bytes,
            Contents::Memory { bytes, .. } => bytes.len() as u64,
        }
    }

    pub fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        match &*self.0 {
            Contents::File { file, .. } => file.read_exact_at(out, offset),
            Contents::Memory { bytes, .. } => io::Read::read_exact(&mut &bytes[offset as usize..], out),
        }
    }

    pub(crate) fn copy_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.with_contents(|contents| out.write_all(contents))?
    }

    /// Calls `read` with the whole contents, through a memory map.
    pub fn with_contents<T>(&self, read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        match &*self.0 {
            Contents::File { file, .. } => Ok(read(&shoal_store::map_file(file)?)),
            Contents::Memory { bytes, .. } => Ok(read(bytes)),
        }
    }

    /// Parses the contents. If that fails, the error says that the file at `path` is damaged.
    pub(crate) fn parse<T, E: Display>(
        &self,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T, Error> {
        let parsed = self.with_contents(parse).map_err(|error| Error::cannot_open(path, &error))?;
        parsed.map_err(|error| Error::damaged_file(path, error))
    }

    pub(crate) fn downgrade(&self) -> WeakBlob {
        WeakBlob(Arc::downgrade(&self.0))
    }
}

impl WeakBlob {
    pub fn upgrade(&self) -> Option<Blob> {
        self.0.upgrade().map(Blob)
    }
}

/// Opens and parses one of Shoal's own files.
pub fn parse_file<T, E: Display>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, E>) -> Result<T, Error> {
    Blob::open(path)?.parse(path, parse)
}
