//! The folder of `--out`, which receives the model's files. No file in it is ever replaced.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use shoal_control::WEIGHTS_FILE;
use shoal_model::ModelCard;
use shoal_protocol::RunId;
use tempfile::NamedTempFile;
use zip::ZipArchive;

use super::fingerprint::RunIdentity;

/// The `model.json` of a run whose id the user chose.
#[derive(Serialize)]
struct NamedCard<'a> {
    #[serde(flatten)]
    card: ModelCard,
    fingerprint: &'a RunId,
}

/// The keys of `model.json` that say which run made it.
#[derive(Deserialize)]
struct CardProvenance {
    run: RunId,
    fingerprint: Option<RunId>,
}

pub struct OutFolder<'a> {
    path: &'a Path,
    identity: &'a RunIdentity,
    /// Whether the folder existed before this command.
    existed: bool,
}

impl<'a> OutFolder<'a> {
    pub fn new(path: &'a Path, identity: &'a RunIdentity) -> anyhow::Result<Self> {
        let existed = path.exists();
        ensure!(!existed || path.is_dir(), "--out {} is not a folder", path.display());
        Ok(Self { path, identity, existed })
    }

    fn contains(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }

    fn read_provenance(&self) -> Option<CardProvenance> {
        serde_json::from_reader(BufReader::new(File::open(self.path.join(ModelCard::FILE)).ok()?)).ok()
    }

    fn has_card_of_this_run(&self) -> bool {
        self.read_provenance().is_some_and(|CardProvenance { run, fingerprint }| {
            fingerprint.unwrap_or(run) == self.identity.fingerprint
        })
    }

    /// Whether the folder holds this run's whole model.
    pub fn is_finished(&self) -> bool {
        self.has_card_of_this_run() && self.contains(WEIGHTS_FILE)
    }

    /// Refuses a folder whose model is not known to be this run's.
    pub fn refuse_other_model(&self) -> anyhow::Result<()> {
        let found: Vec<&str> =
            [ModelCard::FILE, WEIGHTS_FILE].into_iter().filter(|name| self.contains(name)).collect();
        if found.is_empty() || self.has_card_of_this_run() {
            return Ok(());
        }
        let contents = match self.read_provenance() {
            Some(CardProvenance { run, fingerprint: None }) if run == self.identity.run => {
                "the model of a run with this `id`, which does not record the files that it was trained on"
            }
            Some(_) => "a different run's model, with other data, options or spec",
            None => "files of a model that is not known to be this run's",
        };
        bail!(
            "{} holds {contents}; choose another --out, or move {} away",
            self.path.display(),
            found.join(" and ")
        )
    }

    /// Makes the folder, and checks before any training that the model can be written there.
    pub fn create(&self) -> anyhow::Result<()> {
        fs::create_dir_all(self.path).and_then(|()| tempfile::tempfile_in(self.path)).map(drop).map_err(
            |error| anyhow!("cannot write in {}: {error}; give another folder as --out", self.path.display()),
        )
    }

    /// Returns an unnamed file on the folder's disk, for the run's `model.zip`.
    pub fn temporary_file(&self) -> anyhow::Result<File> {
        tempfile::tempfile_in(self.path).with_context(|| format!("cannot write in {}", self.path.display()))
    }

    /// Unpacks the run's `model.zip`. `model.json` is written last, so a folder that has it has the weights too.
    pub fn unpack(&self, zip: File) -> anyhow::Result<()> {
        let mut zip = ZipArchive::new(BufReader::new(zip)).context("the server's model.zip is damaged")?;
        let weights = self.stage(WEIGHTS_FILE, zip.by_name(WEIGHTS_FILE)?)?;
        let card = if self.identity.is_named {
            let card = serde_json::from_reader(BufReader::new(zip.by_name(ModelCard::FILE)?))?;
            let mut json =
                serde_json::to_vec_pretty(&NamedCard { card, fingerprint: &self.identity.fingerprint })?;
            json.push(b'\n');
            self.stage(ModelCard::FILE, &json[..])?
        } else {
            self.stage(ModelCard::FILE, zip.by_name(ModelCard::FILE)?)?
        };
        for (file, path) in [weights, card].into_iter().flatten() {
            rename_without_replacing(file, &path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(File::open(self.path)?.sync_all()?)
    }

    /// Writes a file under a temporary name, and returns it with its final path. Returns `None` if the same bytes are
    /// at that path already, as they are after an interrupted `unpack`.
    fn stage(&self, name: &str, mut contents: impl Read) -> anyhow::Result<Option<(NamedTempFile, PathBuf)>> {
        let path = self.path.join(name);
        let mut write = || -> io::Result<NamedTempFile> {
            let mut file = tempfile::Builder::new().prefix(&format!(".{name}.")).tempfile_in(self.path)?;
            io::copy(&mut contents, &mut file)?;
            file.flush()?;
            // A model is for sharing, so its files are as readable as their folder.
            let mode = fs::metadata(self.path)?.permissions().mode() & 0o666;
            file.as_file().set_permissions(Permissions::from_mode(mode))?;
            file.as_file().sync_all()?;
            file.rewind()?;
            Ok(file)
        };
        let file = write().with_context(|| format!("cannot write {}", path.display()))?;
        if !self.contains(name) {
            return Ok(Some((file, path)));
        }
        let is_same = File::open(&path).and_then(|existing| have_same_bytes(&existing, file.as_file()));
        ensure!(
            is_same.with_context(|| format!("cannot read {}", path.display()))?,
            "{} is not this run's, so it stays; move it away, and the same command writes the model",
            path.display()
        );
        Ok(None)
    }

    /// Removes the folder if this command made it and it is empty.
    pub fn remove_if_unused(&self) {
        if !self.existed {
            fs::remove_dir(self.path).ok();
        }
    }
}

/// Gives a temporary file its final path, and fails if that exists.
fn rename_without_replacing(file: NamedTempFile, path: &Path) -> io::Result<()> {
    match file.persist_noclobber(path) {
        Ok(_) => Ok(()),
        Err(failure) if path.symlink_metadata().is_ok() => Err(failure.error),
        // Some file systems have neither hard links nor a rename that refuses to replace.
        Err(failure) => Ok(failure.file.persist(path).map(drop)?),
    }
}

fn have_same_bytes(left: &File, right: &File) -> io::Result<bool> {
    let mut left = BufReader::new(left);
    let mut right = BufReader::new(right);
    loop {
        let left_bytes = left.fill_buf()?;
        let right_bytes = right.fill_buf()?;
        let length = left_bytes.len().min(right_bytes.len());
        if length == 0 || left_bytes[..length] != right_bytes[..length] {
            return Ok(left_bytes.is_empty() && right_bytes.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
}
