//! One run's files: its model card, its checkpoints and its weights.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::RwLock;
use shoal_protocol::Step;
use tempfile::NamedTempFile;

use crate::files::{self, create_private_folder, map_file};

const MODEL_CARD: &str = "model.json";
const FIRST_MODEL: &str = "first.safetensors";
const VALIDATION_ROWS: &str = "validation.dataset";
const BEST_MODEL: &str = "best.safetensors";
const LAST_MODEL: &str = "last.safetensors";

/// The folder of one run, inside the state folder.
#[derive(Clone)]
pub struct RunFolder {
    pub(crate) path: PathBuf,
    pub(crate) scratch: PathBuf,
    pub(crate) removals: Arc<RwLock<()>>,
}

fn checkpoint_step(name: &str) -> Option<Step> {
    name.strip_suffix(".checkpoint")?.parse().ok().map(Step)
}

impl RunFolder {
    /// Returns the path of the weights that the run ended with.
    pub fn last_model(&self) -> PathBuf {
        self.path.join(LAST_MODEL)
    }

    /// Returns the path of the model card, which describes the model and its preprocessing.
    pub fn model_card(&self) -> PathBuf {
        self.path.join(MODEL_CARD)
    }

    /// Returns the path of the initial weights, which came from `init` or from a script.
    pub fn first_model(&self) -> PathBuf {
        self.path.join(FIRST_MODEL)
    }

    /// Returns the path that holds the validation rows until the run ends, if they were converted again by the
    /// training rows' rules.
    pub fn validation_file(&self) -> PathBuf {
        self.path.join(VALIDATION_ROWS)
    }

    /// Returns the path of the weights of the best validation.
    pub fn best_model(&self) -> PathBuf {
        self.path.join(BEST_MODEL)
    }

    /// Returns the path of the checkpoint of `step`.
    pub fn checkpoint(&self, step: Step) -> PathBuf {
        self.path.join(format!("{step}.checkpoint"))
    }

    /// Returns the total size of the folder's files.
    pub fn bytes(&self) -> u64 {
        files::entries(&self.path).iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Writes one of the run's files atomically, with `stage` and then `place`.
    pub fn write<T, E: From<io::Error>>(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
    ) -> Result<T, E> {
        let (file, outcome) = self.stage(write)?;
        self.place(file, path)?;
        Ok(outcome)
    }

    /// Writes and syncs a temporary file, for `place` to move into the folder.
    pub fn stage<T, E: From<io::Error>>(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<T, E>,
    ) -> Result<(NamedTempFile, T), E> {
        files::write_temporary(&self.scratch, write)
    }

    /// Moves a synced file into the folder, atomically.
    ///
    /// A run writes each of its files once. So if `path` already has other contents, the database does not know that
    /// file, and it is renamed rather than replaced.
    pub fn place(&self, file: NamedTempFile, path: &Path) -> io::Result<()> {
        create_private_folder(&self.path)?;
        if path.is_file() && *map_file(&File::open(path)?)? != *map_file(file.as_file())? {
            files::set_aside(path)?;
        }
        files::rename_durably(file, path)
    }

    /// Returns the run that the folder's model card names, if that is not `run`. This happens when two databases
    /// have each given the folder to a run.
    pub fn other_owner(&self, run: &str) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct ModelCardOwner {
            run: String,
        }
        let card: ModelCardOwner =
            serde_json::from_reader(io::BufReader::new(File::open(self.model_card()).ok()?)).ok()?;
        if card.run == run { None } else { Some(card.run) }
    }

    /// Returns the steps of the checkpoint files in the folder.
    pub(crate) fn checkpoints(&self) -> Vec<Step> {
        files::entries(&self.path).iter().filter_map(|path| checkpoint_step(files::name_of(path))).collect()
    }

    /// Removes these checkpoints. A file that cannot be removed is tried again at the next startup.
    pub fn remove_checkpoints(&self, steps: &[Step]) {
        self.remove_files(steps.iter().map(|step| self.checkpoint(*step)));
    }

    /// Removes the weights that the run ended with. Call it once the database shows that the run goes on.
    pub fn remove_models(&self) {
        self.remove_files([self.last_model(), self.best_model()]);
    }

    /// Call this once the database shows that the run has ended. Deleting the run removes the file too.
    pub fn remove_validation_file(&self) {
        self.remove_files([self.validation_file()]);
    }

    fn remove_files(&self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths.into_iter().filter(|path| path.exists()) {
            let _removing = self.removals.read();
            files::remove(&path).ok();
        }
    }

    /// Removes the model card, the initial weights, the validation rows, and the files that the database shows the
    /// run to have written.
    pub(crate) fn remove(&self, written: &WrittenFiles) {
        let belongs_to_another_run =
            written.run_id.as_ref().is_some_and(|run| self.other_owner(run).is_some());
        let is_own = |name: &str| match name {
            _ if belongs_to_another_run => false,
            MODEL_CARD | FIRST_MODEL | VALIDATION_ROWS => true,
            LAST_MODEL => written.last_model,
            BEST_MODEL => written.best_model,
            _ => checkpoint_step(name).is_some_and(|step| written.checkpoints.contains(&step)),
        };
        let _removing = self.removals.read();
        files::remove_own(&self.path, is_own);
    }
}

/// The files that a run has written, according to the database.
pub(crate) struct WrittenFiles {
    pub run_id: Option<String>,
    pub checkpoints: Vec<Step>,
    pub last_model: bool,
    pub best_model: bool,
}
