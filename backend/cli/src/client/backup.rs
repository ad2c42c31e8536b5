//! `shoal backup`, which downloads a running server's state, and `shoal restore`, which makes a state folder from that.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use reqwest::Method;
use shoal_store::{BackupSummary, has_entries, restore_backup, verify_backup};
use tempfile::NamedTempFile;

use super::{Client, ServerArgs, plain_error, table::to_second};
use crate::{console::print_result, signals::StopSignals};

/// The name of a backup whose destination is a folder.
const FILE_NAME: &str = "shoal-backup.tar";

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A file that does not exist yet, or an empty folder for it
    destination: PathBuf,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `shoal backup` has written
    source: PathBuf,
    /// The state folder to make. It must be empty, or not exist yet
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
}

fn backup_file(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() }
}

fn describe(summary: &BackupSummary) -> String {
    format!("{} files of {}, as of {}", summary.files, ByteSize(summary.bytes), to_second(summary.created_at))
}

pub async fn backup(BackupArgs { destination, server }: BackupArgs) -> anyhow::Result<()> {
    let client = Client::new(server)?;
    let path = std::path::absolute(backup_file(&destination))?;
    ensure!(
        !has_entries(&destination) && path.symlink_metadata().is_err(),
        "{} exists and is not an empty folder, so it stays; choose another destination",
        destination.display()
    );
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(cannot_write)?;
    let mut signals = StopSignals::catch()?;
    let download = async {
        let request = client.request(Method::POST, "backup");
        let mut response = client.endpoint.send(request).await.map_err(plain_error)?;
        while let Some(chunk) =
            response.chunk().await.context("the download broke off, so nothing was kept")?
        {
            file.write_all(&chunk).with_context(cannot_write)?;
        }
        file.as_file().sync_all().with_context(cannot_write)?;
        let written = file.reopen()?;
        tokio::task::spawn_blocking(|| verify_backup(written)).await?.context("the download was not kept")
    };
    let summary = tokio::select! {
        summary = download => summary?,
        () = signals.any() => anyhow::bail!("interrupted, so nothing was kept"),
    };
    file.persist_noclobber(&path).with_context(cannot_write)?;
    client.print(&summary, |summary| format!("{} has {}", path.display(), describe(summary)))
}

pub fn restore(RestoreArgs { source, state_dir }: RestoreArgs) -> anyhow::Result<()> {
    let path = backup_file(&source);
    let restore = || anyhow::Ok(restore_backup(File::open(&path)?, &state_dir)?);
    let summary = restore().with_context(|| format!("cannot restore {}", path.display()))?;
    let folder = state_dir.display();
    print_result(|out| {
        writeln!(out, "{folder} has {}. Serve it with: shoal serve --state-dir {folder}", describe(&summary))
    })
}
