//! `shoal train`: one run, from a file to a model's folder, on a server of its own or on one that is running.

mod folder;
mod host;
mod watch;

use std::{fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use folder::OutFolder;
use host::Host;
use serde_json::{Map, Value, json};
use shoal_ingest::{Precedent, Purpose, Request};
use shoal_protocol::{Dataset, MANUAL, Run, RunId, RunState, Spec, parse_json};
use url::Url;

use crate::{
    files::goal,
    reading::{Reading, source},
    signals::StopSignals,
};

/// Within `--out`, until the run ends.
pub const STATE: &str = ".shoal";

#[derive(clap::Args)]
#[command(after_help = "Example: shoal train sales.csv --target churn --out model")]
pub struct Options {
    /// A table, an array, or a folder or zip of images
    data: PathBuf,
    /// The model's folder. Until the run ends it also holds what is needed to resume
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A file to validate on [default: a fifth of the rows]
    #[arg(long, value_name = "FILE")]
    validation: Option<PathBuf>,
    /// The validation file's targets, if they are in a file of their own
    #[arg(long, value_name = "FILE", requires = "validation")]
    validation_labels: Option<PathBuf>,
    /// A run's spec as JSON, without `dataset`. What it leaves out is chosen from the data
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// How many workers to train on. It does not change the model
    #[arg(long, value_name = "N")]
    workers: Option<u32>,
    /// For the first weights, the order of rows and the dropout
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Train on this running server, whose token is in SHOAL_TOKEN
    #[arg(long, value_name = "URL")]
    server: Option<Url>,
    /// PEM certificates to trust for an https:// --server
    #[arg(long, value_name = "FILE", requires = "server")]
    ca: Option<PathBuf>,
    /// The dashboard's address [default: 127.0.0.1:7420, or a free port]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "server")]
    listen: Option<String>,
    /// Write this file for `shoal worker --join-file`, and start no workers unless the spec names a provider
    #[arg(long, value_name = "FILE")]
    join_file: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

impl Options {
    /// Without the data sets and the workers' count. It is checked now, so that a slip costs no conversion.
    fn spec(&self) -> anyhow::Result<Map<String, Value>> {
        let read = |path| anyhow::Ok(parse_json(&fs::read(path)?)?);
        let blame = || format!("cannot use the spec {}", self.spec.clone().unwrap_or_default().display());
        let mut spec: Map<String, Value> =
            self.spec.as_ref().map_or(Ok(Map::new()), read).with_context(blame)?;
        ensure!(!spec.contains_key("dataset"), "{}: leave `dataset` out, since it is DATA", blame());
        spec.extend(self.seed.map(|seed| ("seed".to_owned(), seed.into())));
        if self.validation.is_none() && (spec.contains_key("epochs") || spec.contains_key("max_steps")) {
            spec.entry("validation").or_insert(json!({}));
        }
        let checked = Spec::parse(self.complete(&spec, "data", "validation").to_string().as_bytes());
        if self.spec.is_some() {
            checked.with_context(blame)?
        } else {
            checked?
        };
        Ok(spec)
    }

    fn complete(&self, spec: &Map<String, Value>, training: &str, validation: &str) -> Value {
        let names_provider = spec.get("workers").is_some_and(|workers| workers.get("provider").is_some());
        let mut spec = spec.clone();
        let mut set = |section: &str, key: &str, value: Value| {
            // The spec's own check refuses a section of any other kind.
            if let section @ (Value::Null | Value::Object(_)) = spec.entry(section).or_insert(Value::Null) {
                section[key] = value;
            }
        };
        self.validation.iter().for_each(|_| set("validation", "dataset", validation.into()));
        self.workers.iter().for_each(|count| set("workers", "count", (*count).into()));
        if self.join_file.is_some() && !names_provider {
            set("workers", "provider", MANUAL.into());
        }
        spec.entry("name").or_insert(
            self.data
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .chars()
                .take(200)
                .collect::<String>()
                .into(),
        );
        spec.insert("dataset".to_owned(), training.into());
        spec.into()
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (spec, reading) = (options.spec()?, options.reading.options()?);
    let files = [
        Some(&options.data),
        options.reading.labels.as_ref(),
        options.validation.as_ref(),
        options.validation_labels.as_ref(),
    ];
    let id = folder::identity(files, &reading, &spec)?;
    let out = OutFolder::new(options.out.clone(), id.clone());
    if out.is_finished()? {
        println!("{} already holds this run's model.", options.out.display());
        return Ok(());
    }

    let mut signals = StopSignals::catch()?;
    let host = match options.server.clone() {
        Some(url) => Host::remote(url, options.ca.clone())?,
        None => Host::own(out.state(), options.listen.clone()).await.inspect_err(|_| out.tidy())?,
    };
    let interrupted = match options.server {
        Some(_) => "interrupted; a run that has begun goes on at the server, and the same command follows it",
        None => "interrupted; the same command resumes the run",
    };
    let outcome = tokio::select! {
        outcome = train(&options, &spec, &host, &out) => outcome,
        () = signals.any() => Err(anyhow::anyhow!(interrupted)),
    };
    options.join_file.iter().for_each(|path| drop(fs::remove_file(path)));
    let closed = host.close().await;
    out.tidy();
    let run = outcome?;
    watch::summarise(&run, &options.out);
    closed
}

async fn train(
    options: &Options,
    spec: &Map<String, Value>,
    host: &Host,
    out: &OutFolder,
) -> anyhow::Result<Run> {
    let id: RunId = spec.get("id").and_then(Value::as_str).map_or(Ok(out.id.clone()), str::parse)?;
    match host.find(&id).await? {
        Some(run) if run.state.has_ended() => {}
        Some(run) => {
            eprintln!("Resuming at step {}.", run.step);
            host.resume(&run, options.workers).await?;
        }
        None => start(options, spec, &id, host).await?,
    }
    out.claim()?;
    if let Some(path) = &options.join_file {
        host.join_file(&id).await?.map_or(Ok(()), |file| file.write(path))?;
    }
    eprintln!("Watch it at {}", host.link(&id));
    let run = watch::follow(host, &id).await?;
    if run.state == RunState::Failed {
        out.release();
        bail!("the run failed: {}", run.reason.unwrap_or_default());
    }
    out.finish(&host.model(&id).await?)?;
    Ok(run)
}

async fn start(options: &Options, spec: &Map<String, Value>, id: &RunId, host: &Host) -> anyhow::Result<()> {
    let (labels, reading) = (options.reading.labels.as_deref().map(source), options.reading.options()?);
    let request =
        Request { file: source(&options.data), labels, options: reading, purpose: Purpose::Training };
    let Dataset { id: training, description, .. } = host.add(request).await?;
    eprintln!("{}", goal(&options.data.display().to_string(), &description));
    description.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

    let mut validation = String::new();
    if let Some(path) = &options.validation {
        let (labels, like) = (
            options.validation_labels.as_deref().map(source),
            Precedent { columns: description.columns, reading: description.reading },
        );
        let added = host
            .add(Request {
                file: source(path),
                labels,
                options: Default::default(),
                purpose: Purpose::Evaluation(like),
            })
            .await?;
        added
            .description
            .warnings
            .iter()
            .for_each(|warning| eprintln!("warning: {}: {warning}", path.display()));
        validation = added.id.to_string();
    }
    let mut spec = options.complete(spec, training.as_str(), &validation);
    spec["id"] = id.as_str().into();
    host.create(&spec).await
}
