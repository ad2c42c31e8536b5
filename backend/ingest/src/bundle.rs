//! The files of a folder or a zip, in sorted order.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};
use zip::ZipArchive;

use crate::{
    Error, Source, Workplace,
    limits::{DEEPEST_FOLDER, MOST_FILES},
};

pub struct Entry {
    /// From the top, with `/` after each folder.
    pub path: String,
    pub bytes: u64,
    place: Place,
}

enum Place {
    Disk(PathBuf),
    Zip(usize),
}

pub struct Bundle {
    pub source: Source,
    pub entries: Vec<Entry>,
    /// How many files were left out as an operating system's own.
    pub hidden: usize,
    zip: Option<RefCell<ZipArchive<BufReader<File>>>>,
}

/// An entry as a file of its own. A temporary copy lasts as long as this does.
pub struct Extracted {
    pub source: Source,
    _copy: Option<TempPath>,
}

impl From<Source> for Extracted {
    fn from(source: Source) -> Self {
        Self { source, _copy: None }
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || ["__MACOSX", "Thumbs.db", "desktop.ini"].contains(&name)
}

fn walk(folder: &Path, prefix: &str, place: &Workplace, entries: &mut Vec<Entry>) -> io::Result<()> {
    if prefix.matches('/').count() > DEEPEST_FOLDER {
        return Err(io::Error::other(format!("its folders are more than {DEEPEST_FOLDER} deep")));
    }
    for child in fs::read_dir(folder)? {
        place.progress.check().map_err(io::Error::other)?;
        let child = child?;
        let name = child.file_name().to_string_lossy().into_owned();
        let (path, place_on_disk) = (format!("{prefix}{name}"), child.path());
        let facts = if is_hidden(&name) { child.metadata() } else { fs::metadata(&place_on_disk) };
        let facts = facts.map_err(|error| io::Error::other(format!("{path}: {error}")))?;
        if entries.len() > MOST_FILES {
            break;
        } else if facts.is_file() || is_hidden(&name) {
            entries.push(Entry { path, bytes: facts.len(), place: Place::Disk(place_on_disk) });
        } else if facts.is_dir() {
            walk(&place_on_disk, &format!("{path}/"), place, entries)?;
        }
    }
    Ok(())
}

impl Bundle {
    pub fn folder(source: &Source, place: &Workplace) -> Result<Self, Error> {
        let mut entries = Vec::new();
        walk(&source.path, "", place, &mut entries).map_err(|error| source.unread(error, place))?;
        Self::new(source, entries, None, place)
    }

    pub fn zip(source: &Source, place: &Workplace) -> Result<Self, Error> {
        let damaged = |error| source.fault(format!("the zip is truncated or damaged: {error}"));
        let zip = ZipArchive::new(BufReader::new(source.file(place)?.0)).map_err(damaged)?;
        let mut entries = Vec::new();
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(damaged)?;
            let path = entry.name().map_err(damaged)?.replace('\\', "/");
            if !entry.is_dir() && entries.len() <= MOST_FILES {
                let path = path.trim_start_matches("./").to_owned();
                entries.push(Entry { path, bytes: entry.size(), place: Place::Zip(index) });
            }
        }
        Self::new(source, entries, Some(RefCell::new(zip)), place)
    }

    /// A file that stands for a folder with nothing else in it.
    pub fn single(source: &Source, place: &Workplace) -> Result<Self, Error> {
        let path = source.name.rsplit('/').next().unwrap_or_default().to_owned();
        let entry = Entry { path, bytes: source.file(place)?.1, place: Place::Disk(source.path.clone()) };
        Ok(Self { source: source.clone(), entries: vec![entry], hidden: 0, zip: None })
    }

    fn new(
        source: &Source,
        mut entries: Vec<Entry>,
        zip: Option<RefCell<ZipArchive<BufReader<File>>>>,
        place: &Workplace,
    ) -> Result<Self, Error> {
        let all = entries.len();
        if all > MOST_FILES {
            return Err(source.fault(format!("it holds more than the limit of {MOST_FILES} files")));
        }
        entries.retain(|entry| !entry.path.split('/').any(is_hidden));
        entries.sort_by(|left, right| left.path.split('/').cmp(right.path.split('/')));
        if entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.bytes)) > place.most_bytes {
            return Err(source.too_large(place));
        }
        Ok(Self { source: source.clone(), hidden: all - entries.len(), entries, zip })
    }

    pub fn fault(&self, entry: &Entry, problem: impl std::fmt::Display) -> Error {
        match &entry.place {
            Place::Disk(path) if *path == self.source.path => self.source.fault(problem),
            _ => self.source.fault(format!("{}: {problem}", entry.path)),
        }
    }

    /// Copies the first `most` bytes of an entry.
    pub fn copy(&self, entry: &Entry, most: u64, to: &mut dyn Write, place: &Workplace) -> Result<(), Error> {
        let unread = |error: &dyn std::error::Error| self.fault(entry, format!("it cannot be read: {error}"));
        let mut zip = self.zip.as_ref().map(RefCell::borrow_mut);
        let reader: Box<dyn Read + '_> = match (&entry.place, &mut zip) {
            (Place::Zip(index), Some(zip)) => Box::new(zip.by_index(*index).map_err(|error| unread(&error))?),
            (Place::Disk(path), _) => Box::new(File::open(path).map_err(|error| unread(&error))?),
            (Place::Zip(_), None) => unreachable!("only a zip has such entries"),
        };
        let (mut reader, mut buffer, mut copied) = (reader.take(most), [0; 1 << 14], 0);
        loop {
            place.progress.check()?;
            let count = reader.read(&mut buffer).map_err(|error| unread(&error))?;
            copied += count as u64;
            // The limit on bytes was checked against the sizes that the zip declares.
            if copied > entry.bytes {
                return Err(self.fault(entry, "it is longer than its listing says"));
            } else if count == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..count])?;
        }
    }

    pub fn extract(&self, entry: &Entry, place: &Workplace) -> Result<Extracted, Error> {
        let name = format!("{}/{}", self.source.name.trim_end_matches('/'), entry.path);
        match &entry.place {
            Place::Disk(path) if *path == self.source.path => Ok(self.source.clone().into()),
            Place::Disk(path) => Ok(Source { path: path.clone(), name }.into()),
            Place::Zip(_) if entry.bytes > place.room => Err(Error::Write(io::ErrorKind::StorageFull.into())),
            Place::Zip(_) => {
                let mut copy = NamedTempFile::new_in(place.scratch)?;
                self.copy(entry, u64::MAX, &mut copy, place)?;
                let copy = copy.into_temp_path();
                Ok(Extracted { source: Source { path: copy.to_path_buf(), name }, _copy: Some(copy) })
            }
        }
    }
}
