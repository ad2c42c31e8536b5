//! Takes a run from its current state to a finished model: submits the run, follows it, and downloads the model.

use anyhow::bail;
use shoal_protocol::{Run, RunState};

use super::{follow::follow_run, out_folder::OutFolder, submission::Submission};
use crate::{client::printable, console::print_note, join_file::WrittenJoinFile};

/// Returns the run once it has ended and its model is in `--out`.
pub async fn train_to_end(submission: &mut Submission<'_>, out: &OutFolder<'_>) -> anyhow::Result<Run> {
    let id = &submission.submit().await?.id;
    let server = submission.server;
    let mut _join_file = None;
    if let Some(path) = &submission.args.join_file
        && let Some(file) = server.join_file(id).await?
    {
        _join_file = Some(WrittenJoinFile::write(&file, path)?);
    }
    print_note(format_args!("Watch it at {}", server.dashboard_link(id)));
    let run = follow_run(&server.endpoint, id).await?;
    if run.state == RunState::Failed {
        submission.is_resumable = false;
        bail!("the run failed: {}", printable(&run.reason.unwrap_or_default()));
    }
    let zip = server.download_model(id, out.temporary_file()?).await?;
    out.unpack(zip)?;
    submission.is_resumable = false;
    Ok(run)
}
