//! The state folder's layout, and the lock that keeps a second server out of it.

use std::{
    fs::{self, File, Permissions, TryLockError},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;
use shoal_protocol::DatasetId;

use crate::{
    Disk, Error, RunFolder, RunKey,
    disk::network_file_system,
    files::{self, create_private_folder, open_private_file},
};

const SCRATCH_FOLDER: &str = "shoal.tmp";
/// The prefix of every temporary file's name, which is the `tempfile` crate's default.
const TEMPORARY_PREFIX: &str = ".tmp";

/// The state folder, which stays locked for as long as this value lives.
pub struct StateDir {
    pub disk: Disk,
    /// Whoever removes a file of a run or a data set takes this for reading. A backup takes it for writing, to hold them up.
    pub(crate) removals: Arc<RwLock<()>>,
    root: PathBuf,
    _lock: File,
}

impl StateDir {
    /// Creates the folder if need be, takes its lock, and removes the temporary files of an earlier server.
    pub fn open(root: &Path) -> Result<Self, Error> {
        let unwritable = |error| Error::Unwritable(root.to_owned(), error);
        create_private_folder(root).map_err(unwritable)?;
        // A folder that already holds other things, such as /tmp, keeps its permissions.
        if fs::read_dir(root).map_err(unwritable)?.next().is_none() {
            fs::set_permissions(root, Permissions::from_mode(0o700)).ok();
        }
        let lock = open_private_file(&root.join("shoal.lock")).map_err(unwritable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse(root.to_owned()),
            TryLockError::Error(error) => Error::NoLocks(root.to_owned(), error),
        })?;
        let root = root.canonicalize().map_err(unwritable)?;
        if let Some(kind) = network_file_system(&root) {
            tracing::warn!(
                "the state folder {} is on {kind}, where SQLite cannot promise that its database survives a crash; \
                 choose a folder on a local disk with --state-dir",
                root.display()
            );
        }
        let folder = Self {
            disk: Disk::new(root.join(SCRATCH_FOLDER), root.join("ballast")),
            removals: Arc::default(),
            root,
            _lock: lock,
        };
        folder.clear_scratch();
        for path in [folder.scratch(), folder.datasets(), folder.runs()] {
            create_private_folder(&path).map_err(unwritable)?;
        }
        folder.disk.release_ballast_if_full();
        folder.disk.restore_ballast();
        Ok(folder)
    }

    /// Removes the temporary files that a server left when it died.
    fn clear_scratch(&self) {
        let (own, others): (Vec<_>, Vec<_>) = files::entries(&self.scratch())
            .into_iter()
            .partition(|path| files::name_of(path).starts_with(TEMPORARY_PREFIX));
        for path in own {
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
        }
        files::report_kept(&others);
    }

    /// Returns the folder's canonical path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns a path inside this folder relative to its root.
    pub fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap_or(path).to_owned()
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.root.join("shoal.db")
    }

    /// Returns whether the database's file exists and is not empty.
    pub fn has_database(&self) -> bool {
        files::has_contents(&self.database())
    }

    /// Returns the path of the file that holds the API's token.
    pub fn token(&self) -> PathBuf {
        self.root.join("token")
    }

    /// Returns the folder for temporary files, which are removed at each startup.
    pub fn scratch(&self) -> PathBuf {
        self.root.join(SCRATCH_FOLDER)
    }

    /// Returns a path for a file that is removed at the next startup.
    pub fn temporary(&self, name: &str) -> PathBuf {
        self.scratch().join(format!("{TEMPORARY_PREFIX}-{name}"))
    }

    /// Returns the folder that holds all data sets.
    pub fn datasets(&self) -> PathBuf {
        self.root.join("datasets")
    }

    /// Returns the path of a converted data set.
    pub fn dataset(&self, id: &DatasetId) -> PathBuf {
        self.datasets().join(id.file_name())
    }

    /// Returns the folder that holds the files that a data set was made from, and its preview.
    pub fn originals(&self, id: &DatasetId) -> PathBuf {
        self.dataset(id).with_extension("upload")
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }

    /// Returns a run's folder, which need not exist yet.
    pub fn run(&self, key: RunKey) -> RunFolder {
        RunFolder {
            path: self.runs().join(key.0.to_string()),
            scratch: self.scratch(),
            removals: self.removals.clone(),
        }
    }
}
