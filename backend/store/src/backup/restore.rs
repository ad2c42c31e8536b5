//! Makes a state folder from a backup.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use tempfile::TempDir;

use super::{BackupError, BackupSummary, archive};
use crate::files::{self, create_private_folder, open_private_file};

/// Returns whether a folder holds anything but what a new file system has.
pub fn has_entries(folder: &Path) -> bool {
    files::entries(folder).iter().any(|path| files::name_of(path) != "lost+found")
}

/// Unpacks a backup into a folder that is empty or missing. After an error, the folder is as it was.
///
/// The backup has no identity and no token, so the first server to open the folder makes new ones.
pub fn restore_backup(backup: impl Read, root: &Path) -> Result<BackupSummary, BackupError> {
    if has_entries(root) {
        return Err(BackupError::NotEmpty(root.to_owned()));
    }
    let missing: Vec<&Path> = root.ancestors().take_while(|folder| !folder.exists()).collect();
    let restored = unpack(backup, root);
    if restored.is_err() {
        missing.into_iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
    restored
}

fn unpack(backup: impl Read, root: &Path) -> Result<BackupSummary, BackupError> {
    let cannot_write = |error| BackupError::Write(root.to_owned(), error);
    create_private_folder(root).map_err(cannot_write)?;
    // The folder may be a volume's mount point, so the files are unpacked inside it, and not beside it.
    let staged = TempDir::with_prefix_in("restoring-", root).map_err(cannot_write)?;
    let summary = archive::read(backup, |path, contents| {
        write_file(&staged.path().join(path), contents).map_err(cannot_write)
    })?;
    if !staged.path().join("shoal.db").is_file() {
        return Err(BackupError::Damaged("it has no database".to_owned()));
    }
    fs::set_permissions(root, Permissions::from_mode(0o700)).ok();
    // The entries are sorted, so the database comes last, and never names a file that is not yet in place.
    for path in files::entries(staged.path()) {
        fs::rename(&path, root.join(files::name_of(&path))).map_err(cannot_write)?;
    }
    File::open(root).and_then(|folder| folder.sync_all()).map_err(cannot_write)?;
    Ok(summary)
}

fn write_file(path: &Path, contents: &mut dyn Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_folder(folder)?;
    let mut file = open_private_file(path)?;
    io::copy(contents, &mut file)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()
}
