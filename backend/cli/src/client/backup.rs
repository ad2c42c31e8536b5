//! `shoal backup`, which downloads a running server's state, and `shoal restore`, which makes a state folder from that.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use reqwest::Method;
use shoal_store::{BackupSummary, has_entries, restore_backup, verify_backup};
use tempfile::NamedTempFile;
use tokio::{fs::File, io::BufReader};
use tokio_util::io::SyncIoBridge;

use super::{Client, ServerArgs, plain_error, table::to_second};
use crate::{console::print_result, signals::StopSignals};

/// The name of a backup whose destination is a folder.
const FILE_NAME: &str = "shoal-backup.tar";
const PIPE_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A file that does not exist yet, or an empty folder for it
    destination: PathBuf,
    #[command(flatten)]
    server: ServerArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `shoal backup` has written, or - for standard input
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
    ensure!(
        destination != Path::new("-"),
        "a backup is checked before it is kept, so give the name of a file"
    );
    let names_folder = destination.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(
        !names_folder || destination.is_dir(),
        "there is no folder {}; make it first",
        destination.display()
    );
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

pub async fn restore(RestoreArgs { source, state_dir }: RestoreArgs) -> anyhow::Result<()> {
    let path = if source == Path::new("-") { PathBuf::from("/dev/stdin") } else { backup_file(&source) };
    ensure!(
        !source.is_dir() || path.exists(),
        "{} has no {FILE_NAME}; give the file that `shoal backup` wrote, since an unpacked one cannot be checked",
        source.display()
    );
    let cannot_restore = || format!("cannot restore {}", path.display());
    let file = File::open(&path).await.with_context(cannot_restore)?;
    let mut signals = StopSignals::catch()?;
    // After a signal the pipe ends early, so the restore removes what it has written.
    let (reader, mut writer) = tokio::io::duplex(PIPE_BYTES);
    let reader = SyncIoBridge::new(reader);
    let root = state_dir.clone();
    let restoring = tokio::task::spawn_blocking(move || restore_backup(reader, &root));
    let mut source = BufReader::with_capacity(PIPE_BYTES, file);
    let copied = tokio::select! {
        copied = tokio::io::copy_buf(&mut source, &mut writer) => copied,
        () = signals.any() => Err(io::Error::other("interrupted, so nothing was kept")),
    };
    drop(writer);
    let summary = match (restoring.await?, copied) {
        (Err(_), Err(cause)) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(cause).with_context(cannot_restore)
        }
        (summary, _) => summary.with_context(cannot_restore),
    }?;
    let folder = state_dir.display();
    print_result(|out| {
        writeln!(out, "{folder} has {}. Serve it with: shoal serve --state-dir {folder}", describe(&summary))
    })
}
