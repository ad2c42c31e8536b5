//! The random name by which a server tells its jobs on a cluster from another server's.
//!
//! A copy of a state folder must not keep its original's name, or each server would cancel the other's jobs. So the
//! folder records where it was when it got its name, and gets a new one wherever else it finds itself.

use std::{fs, io, os::unix::fs::MetadataExt};

use serde::{Deserialize, Serialize};

use crate::{Error, StateDir, write_atomically};

const FORMAT: u32 = 1;
const IDENTITY_BYTES: usize = 24;

#[derive(PartialEq, Serialize, Deserialize)]
struct Location {
    format: u32,
    host: String,
    /// This tells apart clones of a virtual machine that have one name. It is empty where the system has none.
    machine: String,
    path: String,
    /// A copy that is mounted at its original's path differs in this.
    inode: u64,
}

impl StateDir {
    /// Returns the folder's identity, which is new if the folder is not where it was. `host` is this machine's name.
    pub fn load_identity(&self, host: String) -> Result<String, Error> {
        let identity_file = self.root().join("identity");
        let location_file = self.root().join("shoal.location");
        let load = || -> io::Result<String> {
            let here = Location {
                format: FORMAT,
                host,
                machine: fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().to_owned(),
                path: self.root().to_string_lossy().into_owned(),
                inode: self.datasets().metadata()?.ino(),
            };
            let recorded =
                fs::read(&location_file).ok().map(|json| serde_json::from_slice::<Location>(&json).ok());
            let mut identity = match fs::read_to_string(&identity_file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
                text => text?.trim().to_owned(),
            };
            let is_generated = hex::decode(&identity).is_ok_and(|bytes| bytes.len() == IDENTITY_BYTES);
            if !identity.is_empty() && !is_generated && !self.has_database() {
                let problem =
                    "it is there already, and Shoal did not make it; choose another folder with --state-dir";
                return Err(io::Error::other(problem));
            }
            let is_here = recorded.as_ref().map(|location| location.as_ref() == Some(&here));
            if identity.is_empty() || is_here == Some(false) {
                if !identity.is_empty() {
                    tracing::info!(
                        "the state folder has been copied or moved, so it leaves its earlier cluster jobs alone"
                    );
                }
                identity = hex::encode(rand::random::<[u8; IDENTITY_BYTES]>());
                write_atomically(&self.scratch(), &identity_file, |out| writeln!(out, "{identity}"))?;
            }
            if is_here != Some(true) {
                // A server must start on a full disk too. The next start then tries again.
                write_atomically(&self.scratch(), &location_file, |out| {
                    Ok::<_, io::Error>(serde_json::to_writer(out, &here)?)
                })
                .ok();
            }
            Ok(identity)
        };
        load().map_err(|error| Error::File(identity_file.clone(), error))
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    #[test]
    fn a_folder_keeps_its_identity_only_at_the_same_path_on_the_same_host() {
        let parent = TempDir::new().unwrap();
        let identity = |name: &str, host: &str| {
            StateDir::open(&parent.path().join(name)).unwrap().load_identity(host.to_owned()).unwrap()
        };
        let first = identity("a", "one");
        assert_eq!(identity("a", "one"), first);
        let on_other_host = identity("a", "two");
        assert_ne!(on_other_host, first);
        fs::rename(parent.path().join("a"), parent.path().join("b")).unwrap();
        let at_other_path = identity("b", "two");
        assert_ne!(at_other_path, on_other_host);
        assert_eq!(identity("b", "two"), at_other_path);
    }
}
