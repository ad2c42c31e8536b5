//! Opens a user's file as bytes or text, decompressing it and reporting progress, and makes the errors that
//! name it.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
};

use csv::ByteRecord;
use encoding_rs::Encoding;

use crate::{
    ConversionEnv, Error, Progress,
    compression::{Compression, MAGIC_BYTES},
    limits::MAX_ROW_BYTES,
    text::Utf8Reader,
};

const BUFFER_BYTES: usize = 1 << 16;

/// A file or folder that the user gave.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// The name that errors call it by.
    pub name: String,
}

/// A file that has been opened, and is within the limit on bytes.
pub struct OpenedFile {
    pub file: File,
    /// Its size on disk, in bytes.
    pub length: u64,
    pub compression: Option<Compression>,
}

/// Whether reading a file moves the progress bar.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressMode {
    Reported,
    Silent,
}

/// Reports progress as a file is read, and fails once the conversion is aborted.
struct ProgressReader<'a> {
    file: File,
    done: u64,
    total: u64,
    progress: &'a Progress,
    progress_mode: ProgressMode,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.progress.check().map_err(io::Error::other)?;
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        if self.progress_mode == ProgressMode::Reported {
            self.progress.report(self.done, self.total);
        }
        Ok(count)
    }
}

/// Wraps a decompressor, and fails once it has produced more than `max_bytes`.
struct LimitedReader<R> {
    reader: R,
    read: u64,
    max_bytes: u64,
}

impl<R: Read> Read for LimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::Other => {
                io::Error::other(format!("it is damaged, or needs over 128 MiB to be decompressed ({error})"))
            }
            _ => error,
        })?;
        self.read += count as u64;
        if self.read > self.max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(count) }
    }
}

/// Counts the bytes of a table's cells, which may be far more than its files declare.
#[derive(Default)]
pub struct CellByteCounter(u64);

impl CellByteCounter {
    /// Counts a row, and fails if the total is past the limit on bytes read.
    pub fn add(&mut self, row: &ByteRecord, source: &Source, env: &ConversionEnv) -> Result<(), Error> {
        self.0 += row.as_slice().len() as u64 + 1;
        if self.0 > env.max_read_bytes { Err(source.too_large_error(env)) } else { Ok(()) }
    }
}

impl Source {
    /// Opens the file without decompressing it.
    pub(crate) fn open(&self, env: &ConversionEnv) -> Result<OpenedFile, Error> {
        let open = || {
            let mut magic = Vec::new();
            File::open(&self.path)?.take(MAGIC_BYTES).read_to_end(&mut magic)?;
            Ok(OpenedFile {
                file: File::open(&self.path)?,
                length: self.path.metadata()?.len(),
                compression: Compression::detect(&magic),
            })
        };
        let opened = open().map_err(|error| self.read_error(error, env))?;
        if opened.length > env.max_read_bytes { Err(self.too_large_error(env)) } else { Ok(opened) }
    }

    /// Returns a reader of the file's bytes, decompressed if need be.
    pub(crate) fn byte_reader<'a>(
        &self,
        env: &ConversionEnv<'a>,
        progress_mode: ProgressMode,
    ) -> Result<Box<dyn BufRead + 'a>, Error> {
        let OpenedFile { file, length: total, compression } = self.open(env)?;
        let file = BufReader::with_capacity(
            BUFFER_BYTES,
            ProgressReader { file, done: 0, total, progress: env.progress, progress_mode },
        );
        let Some(compression) = compression else { return Ok(Box::new(file)) };
        let reader = compression.decoder(file).map_err(|error| self.read_error(error, env))?;
        let limited = LimitedReader { reader, read: 0, max_bytes: env.max_read_bytes };
        Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, limited)))
    }

    /// Returns the file and its length, for a `format` whose reader seeks and so cannot read it compressed.
    pub(crate) fn open_seekable(&self, format: &str, env: &ConversionEnv) -> Result<(File, u64), Error> {
        match self.open(env)? {
            OpenedFile { file, length, compression: None } => Ok((file, length)),
            _ => {
                Err(self
                    .error(format!("{format} cannot be read if it is compressed as a whole; decompress it")))
            }
        }
    }

    /// Returns a reader of the file's text, converted to UTF-8.
    pub(crate) fn text_reader<'a>(
        &self,
        encoding: &'static Encoding,
        env: &ConversionEnv<'a>,
        progress_mode: ProgressMode,
    ) -> Result<Box<dyn BufRead + 'a>, Error> {
        Ok(Box::new(BufReader::with_capacity(
            BUFFER_BYTES,
            Utf8Reader::new(self.byte_reader(env, progress_mode)?, encoding),
        )))
    }

    /// Returns an error that says what is wrong with this file.
    pub(crate) fn error(&self, problem: impl Display) -> Error {
        Error::Unreadable { file: self.name.clone(), problem: problem.to_string(), columns: Vec::new() }
    }

    pub(crate) fn too_large_error(&self, env: &ConversionEnv) -> Error {
        self.error(format!(
            "it holds more than the limit of {} bytes, after any decompression",
            env.max_read_bytes
        ))
    }

    /// Fails if a row of `bytes` is past the limit. `row` counts from 0.
    pub(crate) fn check_row_length(&self, row: u64, bytes: usize) -> Result<(), Error> {
        if bytes > MAX_ROW_BYTES {
            return Err(self.error(format!(
                "row {}: it is longer than the limit of {} MiB",
                row + 1,
                MAX_ROW_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Turns a failure to read this file into an error for the user.
    pub(crate) fn read_error(&self, error: io::Error, env: &ConversionEnv) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.error("the file is truncated; copy or download it again"),
            io::ErrorKind::FileTooLarge => self.too_large_error(env),
            _ => self.error(format!("the file cannot be read: {error}")),
        }
    }

    /// Runs another crate's reader, which may panic on a damaged file, and turns a panic into an error.
    pub(crate) fn catch_panic<T>(&self, read: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(self.error("the file is damaged")))
    }
}
