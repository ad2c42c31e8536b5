//! What a conversion runs with: a scratch folder, limits on bytes, and a handle for progress and aborting.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use crate::Error;

/// The resources that the caller gives to one conversion.
pub struct ConversionEnv<'a> {
    /// The folder for temporary files, of which none is left behind.
    pub scratch: &'a Path,
    /// The most bytes that may be written.
    pub max_write_bytes: u64,
    /// The most bytes that may be read, after decompression.
    pub max_read_bytes: u64,
    pub progress: &'a Progress,
}

/// The progress of a conversion, which another thread may watch and abort.
#[derive(Default)]
pub struct Progress {
    /// How much of the current file has been read, in the same unit as `total`.
    done: AtomicU64,
    total: AtomicU64,
    /// The index of the file that is being read, for a table in several files.
    part: AtomicU64,
    /// The number of files in the table.
    parts: AtomicU64,
    aborted: AtomicBool,
}

impl Progress {
    /// Returns the fraction of the current pass that is done, from 0 to 1.
    pub fn share(&self) -> f64 {
        let of_part = (self.done.load(Relaxed) as f64 / self.total.load(Relaxed).max(1) as f64).min(1.0);
        (self.part.load(Relaxed) as f64 + of_part) / self.parts.load(Relaxed).max(1) as f64
    }

    /// Makes the conversion end soon with [`Error::Aborted`].
    pub fn abort(&self) {
        self.aborted.store(true, Relaxed);
    }

    /// Fails if the conversion has been aborted.
    pub fn check(&self) -> Result<(), Error> {
        if self.aborted.load(Relaxed) { Err(Error::Aborted) } else { Ok(()) }
    }

    /// Starts one of a table's files. Later calls of `report` describe this file alone.
    pub(crate) fn start_part(&self, part: usize, parts: usize) {
        self.report(0, 1);
        self.parts.store(parts as u64, Relaxed);
        self.part.store(part as u64, Relaxed);
    }

    pub(crate) fn report(&self, done: u64, total: u64) {
        self.total.store(total, Relaxed);
        self.done.store(done, Relaxed);
    }
}

/// Aborts a conversion when it is dropped, as happens when the request that waits for it is cancelled.
#[derive(Default)]
pub struct AbortOnDrop(pub Arc<Progress>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
