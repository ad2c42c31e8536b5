//! Data sets fetched from a server, kept by their hash. Workers on one machine share them.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use bytesize::ByteSize;
use sha2::{Digest, Sha256};
use shoal_protocol::{DataFile, FromWorker, Welcome};
use shoal_wire::{Outlet, Up, dial::Endpoint};

use crate::{DataFiles, Error};

const WHOLE: &str = "shoal";
const PARTIAL: &str = "shoal-part";
/// A partial download that has not grown for this long was left by a worker that died.
const ABANDONED: Duration = Duration::from_secs(600);

pub struct Cache {
    pub folder: PathBuf,
    /// Past this size the least recently used go first. The current run's data always stays.
    pub limit: ByteSize,
}

impl Cache {
    pub(crate) async fn fetch(
        &self,
        server: &Endpoint,
        welcome: &Welcome,
        log: &Outlet<Up>,
    ) -> Result<DataFiles, Error> {
        let needed: Vec<&DataFile> = welcome.data.iter().collect();
        if needed.iter().any(|file| hex::decode(&file.sha256).is_err()) {
            return Err(Error::Protocol("a data set's hash is not hexadecimal"));
        }
        self.make_room(&needed).map_err(|error| self.fault(error))?;
        for file in needed {
            let how = if self.holds(file).await {
                "found in the cache"
            } else {
                self.download(server, file).await?
            };
            log.send(
                FromWorker::Log(format!("data set {} ({}) {how}", file.id, ByteSize(file.bytes))).into(),
            );
        }
        Ok(DataFiles(welcome.data.iter().map(|file| self.path(file)).collect()))
    }

    fn path(&self, file: &DataFile) -> PathBuf {
        self.folder.join(&file.sha256).with_extension(WHOLE)
    }

    fn fault(&self, error: io::Error) -> Error {
        Error::Cache(self.folder.clone(), error)
    }

    /// Checks it against its hash, since one wrong byte would change the model unnoticed. Marks it as used.
    async fn holds(&self, file: &DataFile) -> bool {
        let (path, expected) = (self.path(file), file.sha256.clone());
        let check = move || -> io::Result<bool> {
            let (mut held, mut hash) = (BufReader::with_capacity(1 << 18, File::open(path)?), Sha256::new());
            held.get_ref().set_modified(SystemTime::now()).ok();
            while let chunk @ [_, ..] = held.fill_buf()? {
                hash.update(chunk);
                let length = chunk.len();
                held.consume(length);
            }
            Ok(hex::encode(hash.finalize()) == expected)
        };
        matches!(tokio::task::spawn_blocking(check).await, Ok(Ok(true)))
    }

    async fn download(&self, server: &Endpoint, file: &DataFile) -> Result<&'static str, Error> {
        let partial = tempfile::Builder::new().suffix(&format!(".{PARTIAL}")).tempfile_in(&self.folder);
        let (mut partial, mut hash) = (partial.map_err(|error| self.fault(error))?, Sha256::new());
        let mut response = server.download(&file.id).await?;
        while let Some(chunk) = response.chunk().await.map_err(|error| server.unreachable(&error))? {
            hash.update(&chunk);
            partial.write_all(&chunk).map_err(|error| self.fault(error))?;
        }
        if hex::encode(hash.finalize()) != file.sha256 {
            return Err(Error::Protocol("a data set does not match its hash"));
        }
        // Off this thread, where a slow disk would hold up the heartbeats.
        let path = self.path(file);
        let kept = tokio::task::spawn_blocking(move || {
            partial.as_file().sync_all()?;
            partial.persist(path).map_err(io::Error::from)
        });
        kept.await.map_err(io::Error::from).flatten().map_err(|error| self.fault(error))?;
        Ok("downloaded")
    }

    fn make_room(&self, needed: &[&DataFile]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut others = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            // Another worker may have just removed it.
            let Ok(about) = path.metadata() else { continue };
            let (used, kind) = (about.modified()?, path.extension().unwrap_or_default());
            if kind == PARTIAL && used.elapsed().is_ok_and(|idle| idle > ABANDONED) {
                fs::remove_file(path).ok();
            } else if kind == WHOLE && needed.iter().all(|file| self.path(file) != path) {
                others.push((used, about.len(), path));
            }
        }
        others.sort();
        let mut total: u64 = needed.iter().map(|file| file.bytes).sum();
        for (_, bytes, path) in others.into_iter().rev() {
            total += bytes;
            if total > self.limit.as_u64() {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}
