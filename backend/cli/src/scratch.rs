//! Gives a command that reads a file without a server a temporary folder to convert it in.

use std::sync::Arc;

use anyhow::{Context, bail};
use shoal_ingest::{ConversionEnv, Progress};

use crate::signals::StopSignals;

/// Runs `work` on a blocking thread with a temporary folder, which is removed afterwards, even after Ctrl-C.
pub async fn with_scratch_folder(
    work: impl FnOnce(&ConversionEnv) -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let folder =
        tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR to a writable one")?;
    let progress = Arc::new(Progress::default());
    let scratch = folder.path().to_owned();
    let task_progress = progress.clone();
    let task = move || {
        work(&ConversionEnv {
            scratch: &scratch,
            max_write_bytes: u64::MAX,
            max_read_bytes: u64::MAX,
            progress: &task_progress,
        })
    };
    tokio::select! {
        outcome = tokio::task::spawn_blocking(task) => outcome?,
        () = signals.any() => {
            progress.abort();
            bail!("interrupted")
        }
    }
}
