//! The state folder's layout, and the lock that keeps a second server out of it.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, BufWriter, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use shoal_protocol::{DatasetId, Step};
use tempfile::NamedTempFile;

use crate::{Error, RunKey};

const BALLAST: u64 = 8 << 20;

pub struct Folder {
    root: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(root: &Path) -> Result<Self, Error> {
        let fault = |error| Error::File(root.to_owned(), error);
        let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(fault);
        create(root)?;
        // A folder that holds other things, such as /tmp, is not Shoal's to close.
        if fs::read_dir(root).map_err(fault)?.next().is_none() {
            fs::set_permissions(root, Permissions::from_mode(0o700)).ok();
        }
        let lock = File::create(root.join("shoal.lock")).map_err(fault)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(root.to_owned()),
            TryLockError::Error(error) => fault(error),
        })?;
        let folder = Self { root: root.canonicalize().map_err(fault)?, _lock: lock };
        // Whatever is here was half made when a server died.
        fs::remove_dir_all(folder.scratch()).ok();
        [folder.scratch(), folder.datasets(), folder.root.join("runs")]
            .iter()
            .try_for_each(|path| create(path))?;
        folder.make_room();
        folder.restock();
        Ok(folder)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.root.join("shoal.db")
    }

    /// Holds what tells this server's jobs on a cluster from any other's.
    pub fn identity(&self) -> PathBuf {
        self.root.join("identity")
    }

    fn ballast(&self) -> PathBuf {
        self.root.join("ballast")
    }

    /// On a disk with no room left, gives up the ballast, since even deleting takes a write.
    pub fn make_room(&self) {
        if fs4::available_space(&self.root).is_ok_and(|free| free < BALLAST) {
            fs::remove_file(self.ballast()).ok();
        }
    }

    /// Sets the ballast aside again, if the disk can spare it.
    pub fn restock(&self) {
        if !self.ballast().exists() && fs4::available_space(&self.root).is_ok_and(|free| free > 4 * BALLAST) {
            File::create(self.ballast()).and_then(|file| fs4::FileExt::allocate(&file, BALLAST)).ok();
        }
    }

    pub fn token(&self) -> PathBuf {
        self.root.join("token")
    }

    /// For files on their way in. It is emptied at each start.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("shoal.tmp")
    }

    pub fn datasets(&self) -> PathBuf {
        self.root.join("datasets")
    }

    pub fn dataset(&self, id: &DatasetId) -> PathBuf {
        self.datasets().join(id.file_name())
    }

    /// Holds the files that a data set was made from, and its preview.
    pub fn originals(&self, id: &DatasetId) -> PathBuf {
        self.dataset(id).with_extension("upload")
    }

    pub fn run(&self, key: RunKey) -> RunFolder {
        RunFolder { path: self.root.join("runs").join(key.0.to_string()), scratch: self.scratch() }
    }
}

#[derive(Clone)]
pub struct RunFolder {
    pub(crate) path: PathBuf,
    pub scratch: PathBuf,
}

impl RunFolder {
    pub fn last_model(&self) -> PathBuf {
        self.path.join("last.safetensors")
    }

    pub fn card(&self) -> PathBuf {
        self.path.join("model.json")
    }

    /// Of a run that starts from another's weights, or from what a script supplied.
    pub fn first_model(&self) -> PathBuf {
        self.path.join("first.safetensors")
    }

    pub fn best_model(&self) -> PathBuf {
        self.path.join("best.safetensors")
    }

    pub fn checkpoint(&self, step: Step) -> PathBuf {
        self.path.join(format!("{step}.checkpoint"))
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.path).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn bytes(&self) -> u64 {
        self.files().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum()
    }

    /// Removes every other checkpoint's file. One that will not go is tried again the next time.
    pub fn keep_checkpoints(&self, steps: &[Step]) {
        for path in self.files().filter(|path| path.extension().is_some_and(|kind| kind == "checkpoint")) {
            if steps.iter().all(|step| self.checkpoint(*step) != path) {
                fs::remove_file(path).ok();
            }
        }
    }
}

/// After a crash at any moment, `path` is as it was or is whole. The file has mode 0600.
pub fn write_atomically<T, E: From<io::Error>>(
    scratch: &Path,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
) -> Result<T, E> {
    let file = NamedTempFile::new_in(scratch)?;
    let mut out = BufWriter::new(file.as_file());
    let outcome = write(&mut out)?;
    out.into_inner().map_err(io::Error::from)?.sync_all()?;
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    file.persist(path).map_err(io::Error::from)?;
    File::open(parent)?.sync_all()?;
    Ok(outcome)
}
