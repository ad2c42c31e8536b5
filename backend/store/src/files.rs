//! Writing, mapping and removing single files safely.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufWriter, Write},
    ops::Deref,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use memmap2::Mmap;
use tempfile::NamedTempFile;

/// Writes a file with mode 0600, by way of a temporary file in `scratch`. After a crash at any moment, `path` is
/// either unchanged or complete.
pub fn write_atomically<T, E: From<io::Error>>(
    scratch: &Path,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<T, E> {
    let (file, outcome) = write_temporary(scratch, write)?;
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    rename_durably(file, path)?;
    Ok(outcome)
}

/// Writes a temporary file in `scratch`, and syncs it to the disk.
pub(crate) fn write_temporary<T, E: From<io::Error>>(
    scratch: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<(NamedTempFile, T), E> {
    let file = NamedTempFile::new_in(scratch)?;
    let mut out = BufWriter::with_capacity(1 << 18, file.as_file());
    let outcome = write(&mut out)?;
    out.into_inner().map_err(io::Error::from)?.sync_all()?;
    Ok((file, outcome))
}

/// Renames a temporary file to `path`, and syncs the folder so that the rename survives a crash.
pub(crate) fn rename_durably(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Maps one of Shoal's own files into memory, so that reading it allocates nothing.
pub fn map_file(file: &File) -> io::Result<impl Deref<Target = [u8]> + Send + use<>> {
    #[allow(unsafe_code)]
    // SAFETY: Shoal maps a file only once it is whole, and never writes to it again.
    unsafe {
        Mmap::map(file)
    }
}

/// Renames a file that is in the way of one of Shoal's own, and logs its new name.
pub(crate) fn set_aside(path: &Path) -> io::Result<()> {
    let numbered = |number: u32| path.with_added_extension(format!("kept-{number}"));
    let aside = (1..).map(numbered).find(|aside| !aside.exists()).expect("the numbers do not end");
    fs::rename(path, &aside)?;
    tracing::warn!(
        "the database does not account for {}, so it is kept as {}",
        path.display(),
        aside.display()
    );
    Ok(())
}

/// Removes a file. It is not an error if the file is gone already.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// Returns the sorted paths of a folder's entries. A folder that cannot be read has none.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn has_contents(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() > 0)
}

pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Removes the files whose names `is_own` accepts, and then the folder unless it holds anything else.
pub(crate) fn remove_own(folder: &Path, is_own: impl Fn(&str) -> bool) {
    for path in entries(folder).iter().filter(|path| is_own(name_of(path))) {
        remove(path).ok();
    }
    if fs::remove_dir(folder).is_err() {
        report_kept(&entries(folder));
    }
}

/// Logs files that are left in place because nothing shows that Shoal made them.
pub(crate) fn report_kept(paths: &[PathBuf]) {
    const MAX_LOGGED: usize = 100;
    for path in paths.iter().take(MAX_LOGGED) {
        tracing::warn!("the database does not account for {}, so it is left as it is", path.display());
    }
    if paths.len() > MAX_LOGGED {
        tracing::warn!("the same goes for {} more", paths.len() - MAX_LOGGED);
    }
}

/// Creates a folder that only its owner can enter.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for writing without truncating it. A new file can be read only by its owner.
pub(crate) fn open_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}
