//! Lists the files of a folder or a zip in sorted order, and reads them.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};
use zip::{
    ZipReadOptions,
    read::{Config, read_zipfile_from_stream_with_options},
    result::ZipError,
    unstable::read::ZipIterable,
};

use crate::{
    ConversionEnv, Error, Source, compression,
    limits::{MAX_FILES, MAX_FOLDER_DEPTH, MAX_TOTAL_PATH_BYTES},
};

/// One file of a [`FileSet`].
pub struct FileEntry {
    /// The path from the top of the folder or zip, with `/` after each folder.
    pub path: String,
    /// The size of the file. For a zip, this is the uncompressed size that it declares.
    pub bytes: u64,
    location: EntryLocation,
}

impl FileEntry {
    /// Returns the names of the folders above the file, from the top down.
    pub fn folders(&self) -> impl Iterator<Item = &str> + Clone {
        self.path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/'))
    }

    /// Returns the file's stem and its extension, ignoring that of a compression: `a.csv.gz` gives `a` and `csv`.
    pub fn stem_and_extension(&self) -> (&str, &str) {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        let name = match name.rsplit_once('.') {
            Some((rest, last))
                if compression::EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(last)) =>
            {
                rest
            }
            _ => name,
        };
        name.rsplit_once('.').unwrap_or((name, ""))
    }

    /// Returns whether the file has one of these extensions, in any case and ignoring that of a compression.
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let (_, own) = self.stem_and_extension();
        extensions.iter().any(|extension| extension.eq_ignore_ascii_case(own))
    }
}

/// Where an entry's bytes are stored.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum EntryLocation {
    Disk(PathBuf),
    /// A member of a zip. `ZipArchive` is not used, since it holds some 400 bytes for each file.
    Zip {
        header_start: u64,
        compressed_bytes: u64,
        crc32: u32,
    },
}

/// The files of a folder or a zip.
pub struct FileSet {
    pub source: Source,
    /// The visible files, sorted by path.
    pub entries: Vec<FileEntry>,
    /// The paths of the hidden files that were left out. On a disk, a hidden folder is listed without its files.
    pub hidden: Vec<String>,
    zip: Option<RefCell<BufReader<File>>>,
}

/// A file that can be opened by its path. If it is a temporary copy, dropping this deletes the copy.
pub struct ExtractedFile {
    pub source: Source,
    _copy: Option<TempPath>,
}

impl ExtractedFile {
    /// Takes ownership of a temporary file, which errors will call `name`.
    pub fn temporary(copy: NamedTempFile, name: String) -> Self {
        let copy = copy.into_temp_path();
        Self { source: Source { path: copy.to_path_buf(), name }, _copy: Some(copy) }
    }
}

impl From<Source> for ExtractedFile {
    fn from(source: Source) -> Self {
        Self { source, _copy: None }
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.')
        || name.starts_with("~$")
        || ["__MACOSX", "Thumbs.db", "desktop.ini"].contains(&name)
}

fn too_many_files(source: &Source) -> Error {
    source.error(format!("it holds more than the limit of {MAX_FILES} files"))
}

/// Collects entries while enforcing the limits on their number and on the length of their paths.
struct EntryCollector<'a> {
    source: &'a Source,
    env: &'a ConversionEnv<'a>,
    entries: Vec<FileEntry>,
    path_bytes: usize,
}

impl<'a> EntryCollector<'a> {
    fn new(source: &'a Source, env: &'a ConversionEnv<'a>) -> Self {
        Self { source, env, entries: Vec::new(), path_bytes: 0 }
    }

    fn add(&mut self, entry: FileEntry) -> Result<(), Error> {
        self.path_bytes += entry.path.len();
        if self.entries.len() == MAX_FILES {
            return Err(too_many_files(self.source));
        } else if self.path_bytes > MAX_TOTAL_PATH_BYTES {
            let problem = format!(
                "its files' paths are longer than the limit of {} MiB in all",
                MAX_TOTAL_PATH_BYTES >> 20
            );
            return Err(self.source.error(problem));
        }
        self.entries.push(entry);
        Ok(())
    }

    fn add_folder(&mut self, folder: &Path, prefix: &str) -> Result<(), Error> {
        let Self { source, env, .. } = *self;
        let read_error = |error| source.read_error(error, env);
        if prefix.matches('/').count() > MAX_FOLDER_DEPTH {
            return Err(read_error(io::Error::other(format!(
                "its folders are more than {MAX_FOLDER_DEPTH} deep"
            ))));
        }
        for child in fs::read_dir(folder).map_err(read_error)? {
            env.progress.check()?;
            let child = child.map_err(read_error)?;
            let name = child.file_name().to_string_lossy().into_owned();
            let path = format!("{prefix}{name}");
            let metadata = if is_hidden(&name) { child.metadata() } else { fs::metadata(child.path()) };
            let metadata =
                metadata.map_err(|error| read_error(io::Error::other(format!("{path}: {error}"))))?;
            if metadata.is_file() || is_hidden(&name) {
                self.add(FileEntry {
                    path,
                    bytes: metadata.len(),
                    location: EntryLocation::Disk(child.path()),
                })?;
            } else if metadata.is_dir() {
                self.add_folder(&child.path(), &format!("{path}/"))?;
            }
        }
        Ok(())
    }
}

impl FileSet {
    /// Lists a folder and its subfolders.
    pub fn folder(source: &Source, env: &ConversionEnv) -> Result<Self, Error> {
        let mut collector = EntryCollector::new(source, env);
        collector.add_folder(&source.path, "")?;
        Self::new(source, collector.entries, None, env)
    }

    /// Lists a zip from its central directory.
    pub fn zip(source: &Source, env: &ConversionEnv) -> Result<Self, Error> {
        let damaged_error = |error| source.error(format!("the zip is truncated or damaged: {error}"));
        let mut file = BufReader::new(source.open(env)?.file);
        let mut directory = ZipIterable::try_new(&mut file, Config::default()).map_err(damaged_error)?;
        if directory.len() > MAX_FILES {
            return Err(too_many_files(source));
        }
        let mut collector = EntryCollector::new(source, env);
        for entry in directory.files().map_err(damaged_error)? {
            env.progress.check()?;
            let entry = entry.map_err(damaged_error)?;
            if !entry.is_dir() {
                let path = entry
                    .name()
                    .map_err(damaged_error)?
                    .replace('\\', "/")
                    .trim_start_matches("./")
                    .to_owned();
                let location = EntryLocation::Zip {
                    header_start: entry.header_start(),
                    compressed_bytes: entry.compressed_size(),
                    crc32: entry.crc32(),
                };
                collector.add(FileEntry { path, bytes: entry.size(), location })?;
            }
        }
        Self::new(source, collector.entries, Some(RefCell::new(file)), env)
    }

    /// Treats one file as a folder with nothing else in it.
    pub fn single(source: &Source, env: &ConversionEnv) -> Result<Self, Error> {
        let path = source.name.rsplit('/').next().unwrap_or_default().to_owned();
        let bytes = source.open(env)?.length;
        let entry = FileEntry { path, bytes, location: EntryLocation::Disk(source.path.clone()) };
        Ok(Self { source: source.clone(), entries: vec![entry], hidden: Vec::new(), zip: None })
    }

    fn new(
        source: &Source,
        mut entries: Vec<FileEntry>,
        zip: Option<RefCell<BufReader<File>>>,
        env: &ConversionEnv,
    ) -> Result<Self, Error> {
        let hidden = entries.extract_if(.., |entry| entry.path.split('/').any(is_hidden));
        let hidden = hidden.map(|entry| entry.path).collect();
        // A zip that was added to may list a path twice, and the later entry counts.
        entries.sort_unstable_by(|left, right| {
            let by_path = left.path.split('/').cmp(right.path.split('/'));
            by_path.then_with(|| right.location.cmp(&left.location))
        });
        if zip.is_some() {
            entries.dedup_by(|older, newer| older.path == newer.path);
        }
        if entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.bytes)) > env.max_read_bytes {
            return Err(source.too_large_error(env));
        }
        Ok(Self { source: source.clone(), hidden, entries, zip })
    }

    /// Returns an error that names the entry, unless the entry is the user's file itself.
    pub fn error(&self, entry: &FileEntry, problem: impl std::fmt::Display) -> Error {
        match &entry.location {
            EntryLocation::Disk(path) if *path == self.source.path => self.source.error(problem),
            _ => self.source.error(format!("{}: {problem}", entry.path)),
        }
    }

    pub fn is_zip(&self) -> bool {
        self.zip.is_some()
    }

    /// Copies up to `max_bytes` of an entry to `to`.
    pub fn copy(
        &self,
        entry: &FileEntry,
        max_bytes: u64,
        to: &mut dyn Write,
        env: &ConversionEnv,
    ) -> Result<(), Error> {
        let read_error =
            |error: &dyn std::error::Error| self.error(entry, format!("it cannot be read: {error}"));
        let mut zip = self.zip.as_ref().map(RefCell::borrow_mut);
        let reader: Box<dyn Read + '_> = match (&entry.location, &mut zip) {
            (&EntryLocation::Zip { header_start, compressed_bytes, crc32 }, Some(zip)) => {
                zip.seek(SeekFrom::Start(header_start)).map_err(|error| read_error(&error))?;
                let options = ZipReadOptions::new()
                    .override_compressed_size(compressed_bytes)
                    .override_uncompressed_size(entry.bytes)
                    .override_crc(crc32);
                let file = read_zipfile_from_stream_with_options(&mut **zip, options);
                Box::new(
                    file.and_then(|file| file.ok_or(ZipError::FileNotFound))
                        .map_err(|error| read_error(&error))?,
                )
            }
            (EntryLocation::Disk(path), _) => Box::new(File::open(path).map_err(|error| read_error(&error))?),
            (EntryLocation::Zip { .. }, None) => unreachable!("only a zip has such entries"),
        };
        let mut reader = reader.take(max_bytes);
        let mut buffer = [0; 1 << 14];
        let mut copied = 0;
        loop {
            env.progress.check()?;
            let count = reader.read(&mut buffer).map_err(|error| read_error(&error))?;
            copied += count as u64;
            // The limit on bytes was checked against the sizes that the zip declares.
            if copied > entry.bytes {
                return Err(self.error(entry, "it is longer than its listing says"));
            } else if count == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..count])?;
        }
    }

    /// Returns an entry as a file of its own. A member of a zip is copied to a temporary file.
    pub fn extract(&self, entry: &FileEntry, env: &ConversionEnv) -> Result<ExtractedFile, Error> {
        let name = format!("{}/{}", self.source.name.trim_end_matches('/'), entry.path);
        match &entry.location {
            EntryLocation::Disk(path) if *path == self.source.path => Ok(self.source.clone().into()),
            EntryLocation::Disk(path) => Ok(Source { path: path.clone(), name }.into()),
            EntryLocation::Zip { .. } if entry.bytes > env.max_write_bytes => {
                Err(Error::Write(io::ErrorKind::StorageFull.into()))
            }
            EntryLocation::Zip { .. } => {
                let mut copy = NamedTempFile::new_in(env.scratch)?;
                self.copy(entry, u64::MAX, &mut copy, env)?;
                Ok(ExtractedFile::temporary(copy, name))
            }
        }
    }
}
