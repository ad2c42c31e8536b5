//! A file on a shared disk that tells workers where their run is.

use std::{fs, path::Path, time::Duration};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use shoal_protocol::RunId;
use shoal_store::write_atomically;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use url::Url;

const LOOK: Duration = Duration::from_millis(200);
const KNOCK: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct JoinFile {
    pub format: u32,
    pub url: String,
    pub run: RunId,
    /// The run's, which is good only for joining it.
    pub ticket: String,
}

impl JoinFile {
    pub const FORMAT: u32 = 1;

    /// With mode 0600.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let write = || {
            let path = std::path::absolute(path)?;
            write_atomically(path.parent().unwrap_or(&path), &path, |out| {
                anyhow::Ok(serde_json::to_writer(out, self)?)
            })
        };
        write().with_context(|| format!("cannot write {} (--join-file)", path.display()))
    }

    /// Waits until the file names a server that is up, since it may be missing yet, or left from an earlier start.
    pub async fn wait_for(path: &Path, patience: Duration) -> anyhow::Result<Self> {
        let deadline = Instant::now() + patience;
        loop {
            match Self::read(path).await {
                Err(_) if Instant::now() < deadline => sleep(LOOK).await,
                found => return found.with_context(|| format!("waited {patience:?} for {}", path.display())),
            }
        }
    }

    async fn read(path: &Path) -> anyhow::Result<Self> {
        let file: Self = serde_json::from_slice(&fs::read(path)?).context("it is not a join file")?;
        anyhow::ensure!(file.format == Self::FORMAT, "its format is {}, from another release", file.format);
        let knock = async {
            let addresses = Url::parse(&file.url)?.socket_addrs(|| None)?;
            anyhow::Ok(timeout(KNOCK, TcpStream::connect(&addresses[..])).await??)
        };
        knock.await.with_context(|| format!("it names {}, which does not answer", file.url))?;
        Ok(file)
    }
}
