//! The join file: a file on a shared disk that tells workers where their run is, and gives them its ticket.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use backon::{ConstantBuilder, Retryable};
use serde::{Deserialize, Serialize};
use shoal_protocol::RunId;
use shoal_store::write_atomically;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};
use url::Url;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JoinFile {
    /// The version of the file's format.
    pub format: u32,
    pub url: String,
    pub run: RunId,
    /// The run's ticket, which allows only joining it.
    pub ticket: String,
}

impl JoinFile {
    pub const FORMAT: u32 = 1;

    /// Reads the join file at `path`, or returns `None` if the file is missing or empty. Any other file there is an
    /// error.
    fn existing(path: &Path) -> anyhow::Result<Option<Self>> {
        let found = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.with_context(|| format!("cannot read {} (--join-file)", path.display()))?,
        };
        if found.is_file() && found.len() == 0 {
            return Ok(None);
        }
        if found.is_file()
            && let Ok(opened) = File::open(path)
            && let Ok(file) = serde_json::from_reader(BufReader::new(opened))
        {
            return Ok(Some(file));
        }
        bail!("{} exists and is not a join file, so it stays; choose another --join-file", path.display())
    }

    /// Refuses a path that holds anything but a join file of this run, or of a server that is gone.
    pub async fn refuse_if_in_use(path: &Path, run: &RunId) -> anyhow::Result<()> {
        match Self::existing(path)? {
            Some(other) if other.run != *run && other.connect().await.is_ok() => bail!(
                "{} is the join file of the run {} at {}, so it stays; choose another --join-file",
                path.display(),
                other.run,
                other.url
            ),
            _ => Ok(()),
        }
    }

    /// Waits until the file names a server that is up. It may not exist yet, or be left over from an earlier start.
    pub async fn wait_for(path: &Path, max_wait: Duration) -> anyhow::Result<Self> {
        let deadline = Instant::now() + max_wait;
        let backoff = ConstantBuilder::new().with_delay(POLL_INTERVAL).without_max_times();
        let read = || Self::read(path);
        let found = read.retry(backoff).when(|_| Instant::now() < deadline).await;
        found.with_context(|| format!("waited {max_wait:?} for {}", path.display()))
    }

    async fn read(path: &Path) -> anyhow::Result<Self> {
        let file: Self = serde_json::from_slice(&fs::read(path)?).context("it is not a join file")?;
        anyhow::ensure!(file.format == Self::FORMAT, "its format is {}, from another release", file.format);
        file.connect().await.with_context(|| format!("it names {}, which does not answer", file.url))?;
        Ok(file)
    }

    async fn connect(&self) -> anyhow::Result<TcpStream> {
        let addresses = Url::parse(&self.url)?.socket_addrs(|| None)?;
        Ok(timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..])).await??)
    }
}

/// A join file that this command has written. Dropping it removes the file, unless that has been replaced since.
pub struct WrittenJoinFile {
    path: PathBuf,
    file: JoinFile,
}

impl WrittenJoinFile {
    /// Writes the file with mode 0600, since it holds a ticket.
    pub fn write(file: &JoinFile, path: &Path) -> anyhow::Result<Self> {
        JoinFile::existing(path)?;
        let write = || {
            let path = std::path::absolute(path)?;
            write_atomically(path.parent().unwrap_or(&path), &path, |out| {
                anyhow::Ok(serde_json::to_writer(out, file)?)
            })
        };
        write().with_context(|| format!("cannot write {} (--join-file)", path.display()))?;
        Ok(Self { path: path.to_owned(), file: file.clone() })
    }
}

impl Drop for WrittenJoinFile {
    fn drop(&mut self) {
        if JoinFile::existing(&self.path).is_ok_and(|found| found.as_ref() == Some(&self.file)) {
            fs::remove_file(&self.path).ok();
        }
    }
}
