//! A user's file, decompressed and counted as it is read.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
};

use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

use crate::{Error, Progress, Workplace};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
}

/// Whether reading a file moves the progress bar.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Shown,
    Hidden,
}

struct Watched<'a> {
    file: File,
    done: u64,
    total: u64,
    progress: &'a Progress,
    pace: Pace,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.progress.check().map_err(io::Error::other)?;
        let count = self.file.read(buffer)?;
        self.done += count as u64;
        if self.pace == Pace::Shown {
            self.progress.report(self.done, self.total);
        }
        Ok(count)
    }
}

struct Limited<R> {
    reader: R,
    read: u64,
    most: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.read += count as u64;
        if self.read > self.most { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(count) }
    }
}

impl Source {
    /// With its length, and whether it is gzipped.
    pub(crate) fn file(&self, place: &Workplace) -> Result<(File, u64, bool), Error> {
        let open = || {
            let mut magic = Vec::new();
            File::open(&self.path)?.take(2).read_to_end(&mut magic)?;
            Ok((File::open(&self.path)?, self.path.metadata()?.len(), magic == GZIP_MAGIC))
        };
        match open().map_err(|error| self.unread(error, place))? {
            (_, length, _) if length > place.most_bytes => Err(self.too_large(place)),
            opened => Ok(opened),
        }
    }

    pub(crate) fn bytes<'a>(
        &self,
        place: &Workplace<'a>,
        pace: Pace,
    ) -> Result<Box<dyn BufRead + 'a>, Error> {
        let (file, total, gzipped) = self.file(place)?;
        let file = BufReader::with_capacity(
            BUFFER,
            Watched { file, done: 0, total, progress: place.progress, pace },
        );
        if !gzipped {
            return Ok(Box::new(file));
        }
        let limited = Limited { reader: MultiGzDecoder::new(file), read: 0, most: place.most_bytes };
        Ok(Box::new(BufReader::with_capacity(BUFFER, limited)))
    }

    /// A byte-order mark is dropped, and UTF-16 that has one becomes UTF-8.
    pub(crate) fn text<'a>(&self, place: &Workplace<'a>, pace: Pace) -> Result<Box<dyn BufRead + 'a>, Error> {
        Ok(Box::new(BufReader::with_capacity(BUFFER, DecodeReaderBytes::new(self.bytes(place, pace)?))))
    }

    pub(crate) fn fault(&self, problem: impl Display) -> Error {
        Error::Unreadable { file: self.name.clone(), problem: problem.to_string() }
    }

    pub(crate) fn too_large(&self, place: &Workplace) -> Error {
        self.fault(format!(
            "it holds more than the limit of {} bytes, after any decompression",
            place.most_bytes
        ))
    }

    pub(crate) fn unread(&self, error: io::Error, place: &Workplace) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.fault("the file is truncated; copy or download it again"),
            io::ErrorKind::FileTooLarge => self.too_large(place),
            _ => self.fault(format!("the file cannot be read: {error}")),
        }
    }

    /// Runs another crate's reader, which may panic on a damaged file.
    pub(crate) fn guarded<T>(&self, read: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(self.fault("the file is damaged")))
    }
}
