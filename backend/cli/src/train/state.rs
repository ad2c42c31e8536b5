//! The folder that holds what is needed to resume a run: a marker file, and the state of the embedded server.
//!
//! The marker is made first, and only in an empty folder, so a folder that has one was made by `shoal train`. A command
//! holds a lock on it from start to end. Its first line is the run's fingerprint, and each later line is the id of a
//! data set that the command has added to its embedded server.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use shoal_protocol::DatasetId;

use super::{args::TrainArgs, fingerprint::RunIdentity};
use crate::console::print_note;

/// The folder's name within `--out`.
const FOLDER_IN_OUT: &str = ".shoal";
const MARKER: &str = "unfinished-run";
const SERVER_LOCK: &str = "shoal.lock";
const SERVER_SCRATCH: &str = "shoal.tmp";
/// The folders that a server leaves, empty, once it has no runs and no data sets.
const SERVER_FOLDERS: [&str; 2] = ["datasets", "runs"];
/// The files that such a server leaves.
const SERVER_FILES: [&str; 9] = [
    "shoal.db-stamp",
    "shoal.db-wal",
    "shoal.db-shm",
    "shoal.db",
    "token",
    "identity",
    "shoal.location",
    "ballast",
    SERVER_LOCK,
];

/// Whether a model's folder holds a run that has not ended.
pub fn holds_unfinished_run(out: &Path) -> bool {
    out.join(FOLDER_IN_OUT).join(MARKER).exists()
}

/// Which command made the marker.
#[derive(Clone, Copy, PartialEq)]
pub enum MarkerOwner {
    /// This command made it, so there is nothing to resume.
    ThisCommand,
    /// An earlier command with the same fingerprint made it.
    SameFingerprint,
    /// It holds the spec's `id` instead of a fingerprint, so the run's data and spec are still to be compared.
    SameId,
}

pub struct StateFolder {
    pub path: PathBuf,
    pub owner: MarkerOwner,
    /// The data sets that this command and earlier ones have added.
    pub datasets: Vec<DatasetId>,
    marker: File,
    /// The folder of `--state-dir`, if this command made it.
    created_parent: Option<PathBuf>,
}

impl StateFolder {
    fn path_for(args: &TrainArgs, identity: &RunIdentity) -> PathBuf {
        match &args.state_dir {
            Some(parent) => parent.join(identity.fingerprint.as_str()),
            None => args.out().join(FOLDER_IN_OUT),
        }
    }

    /// Whether an earlier command has left a marker.
    pub fn exists(args: &TrainArgs, identity: &RunIdentity) -> bool {
        Self::path_for(args, identity).join(MARKER).exists()
    }

    /// Makes or finds the folder, and locks it. Refuses one that belongs to another run or another program.
    pub fn claim(args: &TrainArgs, identity: &RunIdentity) -> anyhow::Result<Self> {
        ensure!(
            args.state_dir.is_none() || !holds_unfinished_run(args.out()),
            "{} holds a run that has not ended; leave out --state-dir to resume it, or choose another --out",
            args.out().display()
        );
        let path = Self::path_for(args, identity);
        let created_parent = args.state_dir.clone().filter(|parent| !parent.exists());
        let marker = open_marker(&path)?;
        let mut folder =
            Self { path, owner: MarkerOwner::ThisCommand, datasets: Vec::new(), marker, created_parent };
        folder.lock(args)?;

        let mut text = String::new();
        folder
            .marker
            .read_to_string(&mut text)
            .with_context(|| format!("cannot read {}", folder.path.display()))?;
        let mut lines = text.lines();
        match lines.next() {
            None => folder.append(identity.fingerprint.as_str())?,
            Some(first_line) if first_line == identity.fingerprint.as_str() => {
                folder.owner = MarkerOwner::SameFingerprint
            }
            Some(first_line) if first_line == identity.run.as_str() => folder.owner = MarkerOwner::SameId,
            Some(_) => bail!(
                "{} holds a different run that has not ended, with other data, options or spec; choose another --out, or delete {} to give that run up",
                args.out().display(),
                folder.path.display()
            ),
        }
        folder.datasets = lines.filter_map(|line| line.parse().ok()).collect();
        Ok(folder)
    }

    fn lock(&self, args: &TrainArgs) -> anyhow::Result<()> {
        let in_use = || anyhow!("another `shoal train` is using {}", self.path.display());
        match self.marker.try_lock() {
            // The previous command may have removed the marker just before it released the lock.
            Ok(()) if self.marker.metadata()?.nlink() == 0 => Err(in_use()),
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => Err(in_use()),
            // With --server no lock is needed: the folder holds only the marker, and the model's files replace nothing.
            Err(TryLockError::Error(_)) if args.server.is_some() => Ok(()),
            Err(TryLockError::Error(error)) => {
                if self.marker.metadata()?.len() == 0 {
                    self.remove_marker();
                }
                bail!(
                    "the file system of {} cannot lock files (flock: {error}), which the run's state needs; \
                     give --state-dir a folder on a local disk, and the model still goes to --out",
                    self.path.display()
                )
            }
        }
    }

    fn append(&mut self, text: &str) -> anyhow::Result<()> {
        let written = self.marker.write_all(text.as_bytes()).and_then(|()| self.marker.sync_all());
        written.with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// Records a data set before it exists, so that it is accounted for even after a crash.
    pub fn record_dataset(&mut self, id: &DatasetId) -> anyhow::Result<()> {
        self.datasets.push(id.clone());
        self.append(&format!("\n{id}"))
    }

    /// Removes the files of a server that has no runs and no data sets. The caller holds that server's lock.
    pub fn remove_server_files(&self) {
        let is_gone = |name: &&str| match fs::remove_dir(self.path.join(name)) {
            Ok(()) => true,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if SERVER_FOLDERS.iter().all(is_gone) {
            fs::remove_dir_all(self.path.join(SERVER_SCRATCH)).ok();
            for name in SERVER_FILES {
                fs::remove_file(self.path.join(name)).ok();
            }
        }
    }

    /// Removes what this command's server made in a new folder before it failed to start.
    pub fn remove_after_failed_start(self) {
        if self.owner != MarkerOwner::ThisCommand {
            return;
        }
        if let Ok(server_lock) = File::options().write(true).open(self.path.join(SERVER_LOCK))
            && server_lock.try_lock().is_ok()
        {
            self.remove_server_files();
        }
        self.release();
    }

    /// Removes the marker, since there is nothing more to resume. Anything else in the folder stays, and a warning
    /// lists it.
    pub fn release(self) {
        self.remove_marker();
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.map(|entry| entry.file_name().display().to_string()).collect();
        names.sort();
        if !names.is_empty() {
            print_note(format_args!(
                "warning: {} stays, since it holds runs, data sets or files that this command did not make: {}",
                self.path.display(),
                names.join(", ")
            ));
        }
    }

    fn remove_marker(&self) {
        fs::remove_file(self.path.join(MARKER)).ok();
        for folder in [&self.path].into_iter().chain(&self.created_parent) {
            fs::remove_dir(folder).ok();
        }
    }
}

/// Opens the marker, and creates it only if the folder is empty.
fn open_marker(folder: &Path) -> anyhow::Result<File> {
    let unwritable = |error: io::Error| {
        anyhow!("cannot write in {}: {error}; give another folder as --state-dir", folder.display())
    };
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unwritable)?;
    let is_empty = fs::read_dir(folder).map_err(unwritable)?.next().is_none();
    match File::options().read(true).append(true).create(is_empty).open(folder.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(
            "{} holds files that are not an unfinished run of `shoal train`, so it stays as it is; \
             choose another --out, or give --state-dir",
            folder.display()
        ),
        opened => opened.map_err(unwritable),
    }
}
