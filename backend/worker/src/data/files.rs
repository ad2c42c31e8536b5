//! Where a run's data lies on the worker's machine.

use std::path::{Path, PathBuf};

use shoal_protocol::WorkerWelcome;

/// The training data's file, followed by the validation data's if there is one.
pub struct DataFiles(pub Vec<PathBuf>);

impl DataFiles {
    /// Returns the files in the server's state folder, for a worker on the server's machine.
    pub fn in_state_dir(folder: &Path, welcome: &WorkerWelcome) -> Self {
        Self(welcome.data.iter().map(|file| folder.join(&file.path)).collect())
    }
}
