//! The folder of `--out`: whose run it holds, what is needed to resume that, and at last its model.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use shoal_control::WEIGHTS_FILE;
use shoal_model::Card;
use shoal_protocol::{ReadingOptions, RunId};
use shoal_store::write_atomically;
use walkdir::WalkDir;
use zip::ZipArchive;

/// The same for the same files, read and trained in the same way, wherever they lie and on whatever workers.
pub fn identity(
    files: [Option<&PathBuf>; 4],
    reading: &ReadingOptions,
    spec: &Map<String, Value>,
) -> anyhow::Result<RunId> {
    if let Some(id) = spec.get("id").and_then(Value::as_str) {
        return Ok(id.parse()?);
    }
    let (mut hash, mut spec) = (Sha256::new(), spec.clone());
    spec.retain(|key, _| {
        !["workers", "parallel", "param_servers", "max_steps_per_second"].contains(&key.as_str())
    });
    spec.entry("seed").or_insert(0.into());
    hash.update(json!([reading, spec, files.map(|file| file.is_some())]).to_string());
    for root in files.into_iter().flatten() {
        absorb(root, &mut hash).with_context(|| format!("cannot read {}", root.display()))?;
    }
    Ok(format!("train-{}", hex::encode(&hash.finalize()[..8])).parse()?)
}

/// A file, or those in a folder, each with its path within that.
pub fn files_in(root: &Path) -> impl Iterator<Item = io::Result<(PathBuf, String)>> {
    let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    entries.filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir())).map(move |entry| {
        let path = entry
            .map_err(|error| {
                error.into_io_error().unwrap_or_else(|| io::Error::other("its links form a loop"))
            })?
            .into_path();
        let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().into_owned();
        Ok((path, name))
    })
}

fn absorb(root: &Path, hash: &mut Sha256) -> io::Result<()> {
    for file in files_in(root) {
        let (path, name) = file?;
        if !path.is_file() {
            return Err(io::Error::other(
                "it is read more than once, so it cannot be a pipe; save it to a file",
            ));
        }
        let mut file = BufReader::with_capacity(1 << 18, File::open(&path)?);
        hash.update(format!("{name}:{}:", path.metadata()?.len()));
        while let chunk @ [_, ..] = file.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            file.consume(length);
        }
    }
    Ok(())
}

pub struct OutFolder {
    path: PathBuf,
    existed: bool,
    pub id: RunId,
}

impl OutFolder {
    pub fn new(path: PathBuf, id: RunId) -> Self {
        Self { existed: path.exists(), path, id }
    }

    /// The state folder of the run's own server.
    pub fn state(&self) -> PathBuf {
        self.path.join(super::STATE)
    }

    fn marker(&self) -> PathBuf {
        self.state().join("unfinished-run")
    }

    /// Refuses a folder that holds another run, finished or not.
    pub fn is_finished(&self) -> anyhow::Result<bool> {
        ensure!(!self.existed || self.path.is_dir(), "--out {} is not a folder", self.path.display());
        let finished = [Card::FILE, WEIGHTS_FILE].iter().any(|file| self.path.join(file).exists())
            && !self.marker().exists();
        let owner = match finished {
            true => fs::read(self.path.join(Card::FILE))
                .ok()
                .and_then(|json| Card::parse(&json).ok())
                .map(|card| card.run.to_string()),
            false => Some(fs::read_to_string(self.marker()).unwrap_or_else(|_| self.id.to_string())),
        };
        ensure!(
            owner.as_deref() == Some(self.id.as_str()),
            "{} holds a different run{}, with other data, options or spec; choose another --out, or delete the folder",
            self.path.display(),
            if finished { "'s model" } else { " that has not ended" }
        );
        Ok(finished && self.path.join(WEIGHTS_FILE).exists())
    }

    fn write(&self, path: &Path, mut contents: impl io::Read) -> anyhow::Result<()> {
        let written = fs::create_dir_all(self.state())
            .and_then(|()| write_atomically(&self.state(), path, |out| io::copy(&mut contents, out)));
        written.map(drop).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn claim(&self) -> anyhow::Result<()> {
        self.write(&self.marker(), self.id.as_str().as_bytes())
    }

    /// There is nothing more to resume.
    pub fn release(&self) {
        fs::remove_file(self.marker()).ok();
    }

    /// `zip` is the run's `model.zip`.
    pub fn finish(&self, zip: &[u8]) -> anyhow::Result<()> {
        let mut zip = ZipArchive::new(Cursor::new(zip))?;
        // A model is for sharing, so its files are as readable as their folder.
        let mode = fs::metadata(&self.path)?.permissions().mode() & 0o666;
        for name in [WEIGHTS_FILE, Card::FILE] {
            self.write(&self.path.join(name), zip.by_name(name)?)?;
            fs::set_permissions(self.path.join(name), fs::Permissions::from_mode(mode))?;
        }
        self.release();
        Ok(())
    }

    /// Leaves nothing behind but a model, or what is needed to resume.
    pub fn tidy(&self) {
        if !self.marker().exists() {
            fs::remove_dir_all(self.state()).ok();
            if !self.existed {
                fs::remove_dir(&self.path).ok();
            }
        }
    }
}
