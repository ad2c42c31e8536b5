//! `shoal demo`: a server with one run on built-in data. The run is slowed down, so that there is time to try the
//! dashboard.

use std::{fs, sync::Arc};

use serde_json::json;
use shoal_control::{Actor, Control, Created, Paging, RunFilter, Upload};
use shoal_ingest::{Purpose, Request, Source};
use shoal_protocol::{DatasetId, Run, Spec, TokenName};

use crate::{
    console::{print_line, print_note},
    listener::IfPortTaken,
    serve::{LocalServer, ServeArgs},
};

const TRAINING: &[u8] = include_bytes!("../data/digits-training.csv.gz");
const VALIDATION: &[u8] = include_bytes!("../data/digits-validation.csv.gz");

pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    let server = LocalServer::start(args, IfPortTaken::PickAnother).await?;
    let run = find_or_create_run(&server.control).await?;
    let link = format!("{}/#/runs/{}{}", server.public_url, run.id, server.token_suffix('?'));
    print_line(format_args!("Watch the demo at {link}"));
    print_note("It trains on handwritten digits (Alpaydin and Kaynak, UCI, CC BY 4.0). Ctrl-C ends it.");
    server.serve_until_stopped().await
}

/// Returns the run that an earlier demo left unfinished, or else a new one.
async fn find_or_create_run(control: &Arc<Control>) -> anyhow::Result<Run> {
    let spec = json!({
        "name": "Handwritten digits",
        "tags": ["demo"],
        "dataset": add_dataset(control, "digits-training.csv.gz", TRAINING).await?,
        "validation": {"dataset": add_dataset(control, "digits-validation.csv.gz", VALIDATION).await?},
        "model": {"type": "mlp", "hidden": [64, 32]},
        // 3,600 steps take three minutes at this pace, and at this rate the loss falls throughout.
        "optimizer": {"type": "adam", "lr": 0.000025},
        "batch_size": 250,
        "epochs": 600,
        "workers": {"count": 2},
        "max_steps_per_second": 20,
    });
    let spec = Spec::parse(spec.to_string().as_bytes())?;
    let runs = control.runs.list(&RunFilter::default(), Paging::ALL).await?.page.items;
    if let Some(run) = runs.into_iter().rfind(|run| run.was_created_from(&spec) && !run.state.has_ended()) {
        return Ok(run);
    }
    let (Created::New(run) | Created::Existing(run)) = control.runs.create(spec, Actor::server()).await?;
    Ok(run)
}

/// Stores a built-in file as a data set, unless an earlier demo has, and returns its id.
async fn add_dataset(control: &Arc<Control>, name: &str, contents: &[u8]) -> anyhow::Result<DatasetId> {
    let existing = control.datasets.list(None, Paging::ALL).await?.items;
    let folder = control.disk().upload_folder()?;
    let file = Source { path: folder.path().join("file"), name: name.to_owned() };
    fs::write(&file.path, contents)?;
    let request = Request { file, labels: None, options: Default::default(), purpose: Purpose::Upload };
    let new = control.datasets.add(Upload { request, folder }, TokenName::server(), None).finish().await?;
    let Some(same) =
        existing.into_iter().find(|dataset| dataset.description.sha256 == new.description.sha256)
    else {
        return Ok(new.id);
    };
    control.datasets.delete(new.id).await?;
    Ok(same.id)
}
