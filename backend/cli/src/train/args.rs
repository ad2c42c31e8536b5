//! The flags of `shoal train`, and the run's spec that they and `--spec` add up to.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use shoal_protocol::{MANUAL_PROVIDER, Spec, parse_json};
use url::Url;

use crate::reading::ReadingArgs;
use crate::setting::Setting;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:
  shoal train sales.csv --target churn --out model
  for lr in 0.1 0.01; do shoal train sales.csv --target churn --detach --set optimizer.lr=$lr; done",
    group = clap::ArgGroup::new("remote").args(["server", "detach"]).multiple(true)
)]
pub struct TrainArgs {
    /// A table, an array, or a folder or zip of images
    pub data: PathBuf,
    /// The model's folder. Until the run ends it also holds what is needed to resume
    #[arg(long, value_name = "DIR", required_unless_present = "detach")]
    out: Option<PathBuf>,
    /// Start the run on --server or SHOAL_URL, print its id, and leave. The server keeps the model
    #[arg(long, conflicts_with_all = ["out", "state_dir", "listen", "join_file"])]
    pub detach: bool,
    /// With --detach, print the whole run in place of its id
    #[arg(long, requires = "detach", conflicts_with = "out")]
    pub json: bool,
    /// Keep what is needed to resume under this folder, such as one on a local disk [default: in --out]
    #[arg(long, value_name = "DIR", conflicts_with = "server")]
    pub state_dir: Option<PathBuf>,
    /// A file to validate on [default: the validation split of DATA, or else a fifth of its rows]
    #[arg(long, value_name = "FILE")]
    pub validation: Option<PathBuf>,
    /// The validation file's targets, if they are in a file of their own
    #[arg(long, value_name = "FILE", requires = "validation")]
    pub validation_labels: Option<PathBuf>,
    /// Which sheet of the validation workbook to read
    #[arg(long, value_name = "SHEET", requires = "validation")]
    pub validation_sheet: Option<String>,
    /// Which rows of DATA to validate on. `tail` is the last ones, for rows in time order [default: random]
    #[arg(long, value_name = "HOW", value_parser = ["random", "stratified", "tail", "given"], conflicts_with = "validation")]
    pub validation_split: Option<String>,
    /// A run's spec as JSON, without `dataset`. What it leaves out is chosen from the data
    #[arg(long, value_name = "FILE")]
    pub spec: Option<PathBuf>,
    /// Set a key of the spec, as in `optimizer.lr=0.1` or `model.hidden=[64,32]`. A value that is not JSON is text
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<Setting>,
    /// How many workers to train on. It does not change the model
    #[arg(long, value_name = "N")]
    pub workers: Option<u32>,
    /// For the first weights, the order of rows and the dropout
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Train on this running server, whose token is in SHOAL_TOKEN
    #[arg(long, value_name = "URL")]
    pub server: Option<Url>,
    /// PEM certificates to trust for an https:// --server [default: SHOAL_CA]
    #[arg(long, value_name = "FILE", requires = "remote")]
    ca: Option<PathBuf>,
    /// The dashboard's address [default: 127.0.0.1:7420, or a free port]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "server")]
    pub listen: Option<String>,
    /// Write this file for `shoal worker --join-file`, and start no workers unless the spec names a provider
    #[arg(long, value_name = "FILE")]
    pub join_file: Option<PathBuf>,
    #[command(flatten)]
    pub reading: ReadingArgs,
}

fn set_in_section(spec: &mut Map<String, Value>, section: &str, key: &str, value: Value) {
    // The spec's own check refuses a section of any other kind.
    if let section @ (Value::Null | Value::Object(_)) = spec.entry(section).or_insert(Value::Null) {
        section[key] = value;
    }
}

impl TrainArgs {
    pub fn ca(&self) -> Option<PathBuf> {
        self.ca.clone().or(std::env::var_os("SHOAL_CA").map(Into::into))
    }

    /// Returns `--out`, which every command has that is not detached.
    pub fn out(&self) -> &Path {
        self.out.as_deref().expect("the parser requires it")
    }

    /// Returns the spec without the data sets and the number of workers. It is checked now, so that a mistake is found
    /// before the data is converted.
    pub fn partial_spec(&self) -> anyhow::Result<Map<String, Value>> {
        let read = |path| anyhow::Ok(parse_json(&fs::read(path)?)?);
        let error_context =
            || format!("cannot use the spec {}", self.spec.clone().unwrap_or_default().display());
        let mut spec: Map<String, Value> =
            self.spec.as_ref().map_or(Ok(Map::new()), read).with_context(error_context)?;
        ensure!(!spec.contains_key("dataset"), "{}: leave `dataset` out, since it is DATA", error_context());
        self.set.iter().try_for_each(|setting| setting.apply(&mut spec))?;
        if let Some(seed) = self.seed {
            spec.insert("seed".to_owned(), seed.into());
        }
        if let Some(split) = &self.validation_split {
            set_in_section(&mut spec, "validation", "split", split.as_str().into());
        }
        if self.validation.is_none() && (spec.contains_key("epochs") || spec.contains_key("max_steps")) {
            spec.entry("validation").or_insert(json!({}));
        }
        let checked = Spec::parse(self.complete_spec(&spec, "data", "validation").to_string().as_bytes());
        if self.spec.is_some() && self.set.is_empty() {
            checked.with_context(error_context)?
        } else {
            checked?
        };
        Ok(spec)
    }

    /// Adds the ids of the data sets, the flags about workers, and a default name to a partial spec.
    pub fn complete_spec(&self, spec: &Map<String, Value>, training: &str, validation: &str) -> Value {
        let names_provider = spec.get("workers").is_some_and(|workers| workers.get("provider").is_some());
        let mut spec = spec.clone();
        if self.validation.is_some() {
            set_in_section(&mut spec, "validation", "dataset", validation.into());
        }
        if let Some(count) = self.workers {
            set_in_section(&mut spec, "workers", "count", count.into());
        }
        if self.join_file.is_some() && !names_provider {
            set_in_section(&mut spec, "workers", "provider", MANUAL_PROVIDER.into());
        }
        let file_name = self.data.file_name().unwrap_or_default().to_string_lossy();
        spec.entry("name").or_insert(file_name.chars().take(200).collect::<String>().into());
        spec.insert("dataset".to_owned(), training.into());
        spec.into()
    }
}
