//! A user's file, decompressed as it is read.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader},
    path::PathBuf,
};

use flate2::bufread::MultiGzDecoder;

use crate::Error;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Source {
    pub path: PathBuf,
    /// What the user calls it.
    pub name: String,
}

impl Source {
    pub(crate) fn open(&self) -> Result<Box<dyn BufRead>, Error> {
        let mut file = BufReader::new(File::open(&self.path).map_err(|error| self.unread(error))?);
        if file.fill_buf().map_err(|error| self.unread(error))?.starts_with(&GZIP_MAGIC) {
            return Ok(Box::new(BufReader::new(MultiGzDecoder::new(file))));
        }
        Ok(Box::new(file))
    }

    pub(crate) fn fault(&self, problem: impl Display) -> Error {
        Error::Unreadable { file: self.name.clone(), problem: problem.to_string() }
    }

    pub(crate) fn unread(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => self.fault("the file is truncated"),
            _ => self.fault(format!("the file cannot be read: {error}")),
        }
    }
}
