//! The format of a backup: a tar archive, followed by a line with the SHA-256 of all bytes before it.
//!
//! The first entry is `shoal-backup.json`, with the format's version. The others are laid out as in a state folder.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use shoal_protocol::Time;

use super::BackupError;
use crate::Hashing;

const FORMAT: u32 = 1;
const MANIFEST: &str = "shoal-backup.json";
const MAX_MANIFEST_BYTES: u64 = 4096;
/// A tar archive ends with two such blocks of zeros, of which its reader takes the first.
const BLOCK_BYTES: usize = 512;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    created_at: Time,
}

/// What a sound backup holds.
#[derive(Serialize)]
pub struct BackupSummary {
    pub created_at: Time,
    pub files: u64,
    pub bytes: u64,
    pub sha256: String,
}

pub(super) fn write(root: &Path, files: &[PathBuf], out: impl Write) -> io::Result<()> {
    let out = Hashing::new(BufWriter::with_capacity(BUFFER_BYTES, out));
    let mut archive = tar::Builder::new(out);
    let created_at = Time::now();
    let header = |bytes: u64| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes);
        header.set_mode(0o600);
        header.set_mtime((created_at.micros() / 1_000_000) as u64);
        header
    };
    let manifest = serde_json::to_vec(&Manifest { format: FORMAT, created_at })?;
    archive.append_data(&mut header(manifest.len() as u64), MANIFEST, &manifest[..])?;
    for path in files {
        let file = File::open(root.join(path))?;
        let bytes = file.metadata()?.len();
        archive.append_data(&mut header(bytes), path, io::BufReader::with_capacity(BUFFER_BYTES, file))?;
    }
    let (mut out, sha256) = archive.into_inner()?.finish();
    writeln!(out, "{sha256}")?;
    out.flush()
}

/// Reads a whole backup, and checks it.
pub fn verify_backup(backup: impl Read) -> Result<BackupSummary, BackupError> {
    read(backup, |_, _| Ok(()))
}

/// Passes each file to `take`, with its relative path. None of them is known to be sound until this has returned.
pub(super) fn read(
    backup: impl Read,
    mut take: impl FnMut(&Path, &mut dyn Read) -> Result<(), BackupError>,
) -> Result<BackupSummary, BackupError> {
    let damaged = |error: io::Error| BackupError::Damaged(error.to_string());
    let backup = Hashing::new(io::BufReader::with_capacity(BUFFER_BYTES, backup));
    let mut archive = tar::Archive::new(backup);
    // Shoal's paths are short, so it writes none of the extensions that a reader would hold in memory.
    let mut entries = archive.entries().map_err(damaged)?.raw(true);
    let first =
        entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let manifest = first.ok_or(BackupError::NotBackup)?.take(MAX_MANIFEST_BYTES);
    let Manifest { format, created_at } =
        serde_json::from_reader(manifest).map_err(|error| damaged(error.into()))?;
    if format != FORMAT {
        return Err(BackupError::Version(format));
    }

    let mut files = 0;
    let mut bytes = 0;
    for entry in entries {
        let mut entry = entry.map_err(damaged)?;
        let path = entry.path().map_err(damaged)?.into_owned();
        if !entry.header().entry_type().is_file() || !belongs_in_state_folder(&path) {
            return Err(BackupError::Damaged(format!(
                "it has an entry {path:?}, which Shoal does not write"
            )));
        }
        files += 1;
        bytes += entry.size();
        take(&path, &mut entry)?;
    }

    let mut rest = archive.into_inner();
    let ends_early = |_| BackupError::Damaged("it ends before its checksum".to_owned());
    rest.read_exact(&mut [0; BLOCK_BYTES]).map_err(ends_early)?;
    let (rest, sha256) = rest.finish();
    let mut last_line = Vec::new();
    rest.take(BLOCK_BYTES as u64).read_to_end(&mut last_line).map_err(damaged)?;
    if last_line != format!("{sha256}\n").as_bytes() {
        return Err(BackupError::Damaged("its checksum does not match".to_owned()));
    }
    Ok(BackupSummary { created_at, files, bytes, sha256 })
}

fn belongs_in_state_folder(path: &Path) -> bool {
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    stays_inside
        && (path == Path::new("shoal.db") || path.starts_with("datasets") || path.starts_with("runs"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    fn backup_of(path: &str) -> Vec<u8> {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(path), "contents").unwrap();
        let mut backup = Vec::new();
        write(folder.path(), &[path.into()], &mut backup).unwrap();
        backup
    }

    #[test]
    fn any_cut_flipped_or_added_byte_is_noticed() {
        let backup = backup_of("shoal.db");
        let summary = verify_backup(&backup[..]).unwrap();
        assert_eq!((summary.files, summary.bytes), (1, 8));
        for index in 0..backup.len() {
            let mut flipped = backup.clone();
            flipped[index] ^= 0x10;
            assert!(
                verify_backup(&flipped[..]).is_err() && verify_backup(&backup[..index]).is_err(),
                "{index}"
            );
        }
        assert!(verify_backup(backup.chain(&b"\n"[..])).is_err());
    }

    #[test]
    fn a_file_that_does_not_belong_in_a_backup_is_refused() {
        assert!(matches!(verify_backup(&backup_of("token")[..]), Err(BackupError::Damaged(_))));
        for path in ["/etc/passwd", "runs/../../x", "../shoal.db"] {
            assert!(!belongs_in_state_folder(Path::new(path)), "{path}");
        }
    }
}
