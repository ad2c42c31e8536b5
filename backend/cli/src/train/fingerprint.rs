//! The fingerprint by which `shoal train` recognises its own run, so that the same command resumes it.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use shoal_ingest::Request;
use shoal_protocol::{DatasetId, ReadingOptions, RunId, TokenName};
use walkdir::WalkDir;

/// The keys of a spec that say where and how fast it trains, and do not change the model.
pub const PLACEMENT_KEYS: [&str; 5] =
    ["workers", "parallel", "param_servers", "max_steps_per_second", "priority"];

/// The number of reading options that are always hashed. Later ones are hashed only if they are set, so that adding an
/// option changes no stored fingerprint.
const OPTIONS_ALWAYS_HASHED: usize = 13;

#[derive(Clone)]
pub struct RunIdentity {
    /// A hash of the files' contents, the reading options and the spec. It does not depend on where the files are.
    pub fingerprint: RunId,
    /// The run's id, which is the spec's `id` or else the fingerprint.
    pub run: RunId,
    /// Whether the user chose the run's id, which then says nothing about what the run was made from.
    pub is_named: bool,
    /// The name of the command's token.
    pub owner: TokenName,
}

impl RunIdentity {
    /// Hashes a command's inputs. `files` are the data, its labels, the validation data and its labels, in that order.
    pub fn of(
        files: [Option<&PathBuf>; 4],
        reading: &ReadingOptions,
        spec: &Map<String, Value>,
    ) -> anyhow::Result<Self> {
        let mut spec = spec.clone();
        spec.retain(|key, _| !PLACEMENT_KEYS.contains(&key.as_str()));
        spec.entry("seed").or_insert(0.into());
        let mut reading = json!(reading);
        if let Some(options) = reading.as_object_mut() {
            let always_hashed = &ReadingOptions::NAMES[..OPTIONS_ALWAYS_HASHED];
            options.retain(|name, value| !value.is_null() || always_hashed.contains(&name.as_str()));
        }
        let mut hash = Sha256::new();
        hash.update(json!([reading, spec, files.map(|file| file.is_some())]).to_string());
        for root in files.into_iter().flatten() {
            hash_files(root, &mut hash).with_context(|| format!("cannot read {}", root.display()))?;
        }
        let fingerprint: RunId = format!("train-{}", hex::encode(&hash.finalize()[..8])).parse()?;
        let run = match spec.get("id").and_then(Value::as_str) {
            Some(id) => id.parse()?,
            None => fingerprint.clone(),
        };
        Ok(Self { is_named: run != fingerprint, fingerprint, run, owner: TokenName::server() })
    }

    /// Gives each named token a run of its own, since colleagues may give the same command.
    pub fn with_owner(&self, owner: TokenName) -> anyhow::Result<Self> {
        let mut run = self.run.clone();
        if !self.is_named && owner != TokenName::server() {
            run = format!("train-{}", hex::encode(&Sha256::digest(format!("{run} {owner}"))[..8])).parse()?;
        }
        Ok(Self { run, owner, ..self.clone() })
    }
}

/// Returns the key by which a server that has had the same upload finds its data set.
pub fn upload_key(request: &Request, like: Option<&DatasetId>) -> anyhow::Result<String> {
    let files = [Some(&request.file), request.labels.as_ref()];
    // A later release may read the same file differently, and a file's name can decide its format.
    let names = files.map(|file| file.map(|file| file.path.file_name().map(OsStr::to_string_lossy)));
    let mut hash = Sha256::new();
    hash.update(json!([env!("CARGO_PKG_VERSION"), request.options, like, names]).to_string());
    for file in files.into_iter().flatten() {
        hash_files(&file.path, &mut hash).with_context(|| format!("cannot read {}", file.name))?;
    }
    Ok(hex::encode(hash.finalize()))
}

/// Lists `root` if it is a file, or else the files under it in sorted order. Each comes with its path relative to
/// `root`.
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

fn hash_files(root: &Path, hash: &mut Sha256) -> io::Result<()> {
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
