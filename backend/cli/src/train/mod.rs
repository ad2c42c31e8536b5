//! `shoal train`: trains one run, from a data file to a model's folder. It uses a server that is embedded in this
//! process, or one that is already running.
//!
//! This file prepares the folders and the server, and cleans up afterwards. `workflow.rs` does the training in between.

mod args;
mod fingerprint;
mod follow;
mod out_folder;
mod progress_bar;
mod report;
mod state;
mod submission;
mod training_server;
mod upload;
mod workflow;

use std::env;

use anyhow::anyhow;
pub use args::TrainArgs;
use fingerprint::RunIdentity;
use out_folder::OutFolder;
use serde_json::{Map, Value};
pub use state::holds_unfinished_run;
use state::{MarkerOwner, StateFolder};
use submission::Submission;
use training_server::TrainingServer;
use workflow::train_to_end;

use crate::{
    client::server_url,
    console::{print_line, print_note},
    join_file::JoinFile,
    signals::StopSignals,
};

pub async fn run(args: TrainArgs) -> anyhow::Result<()> {
    let spec = args.partial_spec()?;
    let files = [
        Some(&args.data),
        args.reading.labels.as_ref(),
        args.validation.as_ref(),
        args.validation_labels.as_ref(),
    ];
    let mut hashed_spec = spec.clone();
    if let Some(sheet) = &args.validation_sheet {
        hashed_spec.insert("validation_sheet".to_owned(), sheet.as_str().into());
    }
    let identity = RunIdentity::of(files, &args.reading.options()?, &hashed_spec)?;
    if args.detach {
        return submit_and_leave(&args, &spec, &identity).await;
    }
    let out = OutFolder::new(args.out(), &identity)?;
    // If there is state, an earlier command may have been killed while it wrote the model, and have left some of its
    // files.
    if !StateFolder::exists(&args, &identity) {
        out.refuse_other_model()?;
        if out.is_finished() {
            print_finished(&args);
            return Ok(());
        }
    }
    let identity = match args.server.clone() {
        Some(url) => identity.with_owner(TrainingServer::remote(url, args.ca())?.token_name().await?)?,
        None => identity.clone(),
    };
    if let Some(path) = &args.join_file {
        JoinFile::refuse_if_in_use(path, &identity.run).await?;
    }
    let outcome = train(&args, &spec, &identity, &out).await;
    out.remove_if_unused();
    outcome
}

async fn submit_and_leave(
    args: &TrainArgs,
    spec: &Map<String, Value>,
    identity: &RunIdentity,
) -> anyhow::Result<()> {
    let url = args.server.clone().map_or_else(|| server_url(env::var("SHOAL_URL").ok().as_deref()), Ok)?;
    let server = TrainingServer::remote(url, args.ca())?;
    let identity = &identity.with_owner(server.token_name().await?)?;
    let run = Submission { args, spec, identity, server: &server, state: None, is_resumable: false }
        .submit()
        .await?;
    print_note(format_args!("Watch it at {}", server.dashboard_link(&run.id)));
    print_line(if args.json { serde_json::to_string(&run)? } else { run.id.to_string() });
    Ok(())
}

fn print_finished(args: &TrainArgs) {
    print_line(format_args!("{} already holds this run's model.", args.out().display()));
}

async fn train(
    args: &TrainArgs,
    spec: &Map<String, Value>,
    identity: &RunIdentity,
    out: &OutFolder<'_>,
) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    out.create()?;
    let mut state = StateFolder::claim(args, identity)?;
    let server = match args.server.clone() {
        Some(url) => TrainingServer::remote(url, args.ca()),
        None => TrainingServer::embedded(state.path.clone(), args.listen.clone()).await,
    };
    let server = match server {
        Ok(server) => server,
        Err(error) => {
            state.remove_after_failed_start();
            return Err(error);
        }
    };
    if out.is_finished() {
        print_finished(args);
        return server.close_and_clear(&identity.run, state).await;
    }

    let interrupted = match args.server {
        Some(_) => "interrupted; a run that has begun goes on at the server, and the same command follows it",
        None => "interrupted; the same command resumes the run",
    };
    let is_resumable = state.owner != MarkerOwner::ThisCommand;
    let mut submission =
        Submission { args, spec, identity, server: &server, state: Some(&mut state), is_resumable };
    let outcome = tokio::select! {
        outcome = train_to_end(&mut submission, out) => outcome,
        () = signals.any() => Err(anyhow!(interrupted)),
    };
    let closed = if submission.is_resumable {
        server.close().await
    } else {
        server.close_and_clear(&identity.run, state).await
    };
    report::print_summary(&outcome?, args.out());
    closed
}
