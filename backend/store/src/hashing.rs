//! The SHA-256 of a stream, computed while it is read or written.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

/// Hashes what passes through a reader or a writer.
pub struct Hashing<T> {
    inner: T,
    hash: Sha256,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, hash: Sha256::new() }
    }

    /// Returns the reader or the writer, and the hash so far in hexadecimal.
    pub fn finish(self) -> (T, String) {
        (self.inner, hex::encode(self.hash.finalize()))
    }
}

impl<T: Write> Write for Hashing<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|written| self.hash.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<T: Read> Read for Hashing<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.inner.read(bytes).inspect(|read| self.hash.update(&bytes[..*read]))
    }
}
