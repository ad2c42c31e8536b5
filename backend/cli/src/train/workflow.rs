//! Takes a run from its current state to a finished model: starts or resumes the run, follows it, and downloads the
//! model.

use anyhow::{bail, ensure};
use serde_json::{Map, Value, json};
use shoal_ingest::{Purpose, Request, TrainingSchema};
use shoal_protocol::{Dataset, DatasetId, DatasetSplit, ReadingOptions, Run, RunState, Spec, ValidationSpec};

use super::{
    args::TrainArgs,
    fingerprint::{PLACEMENT_KEYS, RunIdentity},
    follow::follow_run,
    out_folder::OutFolder,
    state::{MarkerOwner, StateFolder},
    training_server::TrainingServer,
};
use crate::{console::print_note, inspect::summary_line, join_file::WrittenJoinFile, reading::source};

pub struct TrainWorkflow<'a> {
    pub args: &'a TrainArgs,
    /// The partial spec, without data sets.
    pub spec: &'a Map<String, Value>,
    pub identity: &'a RunIdentity,
    pub server: &'a TrainingServer,
    pub out: &'a OutFolder<'a>,
    pub state: &'a mut StateFolder,
    /// Whether the server may have a run that the same command would resume. It is correct at every await, since a
    /// signal may cancel the workflow there.
    pub is_resumable: bool,
}

/// Removes an empty `validation`, which would hold rows out. The server then uses the split that came with the data.
fn remove_empty_validation(spec: &mut Value) {
    if let Some(keys) = spec.as_object_mut() {
        keys.retain(|key, value| key != "validation" || *value != json!({}));
    }
}

impl TrainWorkflow<'_> {
    /// Returns the run once it has ended and its model is in `--out`.
    pub async fn train(&mut self) -> anyhow::Result<Run> {
        let id = &self.identity.run;
        match self.server.find_run(id).await? {
            Some(run) => self.resume(&run).await?,
            None => self.start().await?,
        }
        let mut _join_file = None;
        if let Some(path) = &self.args.join_file
            && let Some(file) = self.server.join_file(id).await?
        {
            _join_file = Some(WrittenJoinFile::write(&file, path)?);
        }
        print_note(format_args!("Watch it at {}", self.server.dashboard_link(id)));
        let run = follow_run(&self.server.endpoint, id).await?;
        if run.state == RunState::Failed {
            self.is_resumable = false;
            bail!("the run failed: {}", run.reason.unwrap_or_default());
        }
        let zip = self.server.download_model(id, self.out.temporary_file()?).await?;
        self.out.unpack(zip)?;
        self.is_resumable = false;
        Ok(run)
    }

    async fn start(&mut self) -> anyhow::Result<()> {
        self.is_resumable = false;
        let (training, validation) = self.add_datasets().await?;
        let validation = validation.as_ref().map_or("", |dataset| dataset.id.as_str());
        let mut spec = self.args.complete_spec(self.spec, training.id.as_str(), validation);
        if training.description.other_splits.contains(&DatasetSplit::Validation) {
            remove_empty_validation(&mut spec);
        }
        spec["id"] = self.identity.run.as_str().into();
        self.is_resumable = true;
        self.server.create_run(&spec).await.inspect_err(|_| self.is_resumable = false)
    }

    async fn resume(&mut self, run: &Run) -> anyhow::Result<()> {
        let is_known = self.server.is_embedded() && self.state.owner == MarkerOwner::SameFingerprint;
        if self.identity.is_named() && !is_known {
            self.refuse_different_run(run).await?;
        }
        self.is_resumable = true;
        if !run.state.has_ended() {
            print_note(format_args!("Resuming at step {}.", run.step));
            self.server.resume_run(run, self.args.workers).await?;
        }
        Ok(())
    }

    /// Fails unless an existing run that has the spec's `id` also has this command's spec and data.
    async fn refuse_different_run(&mut self, run: &Run) -> anyhow::Result<()> {
        let refusal = |difference: &str| {
            format!("the run {} exists, and is a different run: {difference}; change the spec's `id`", run.id)
        };
        ensure!(self.has_same_spec(run)?, refusal("it has another spec"));
        let mut hashes = Vec::new();
        for id in run.spec.datasets() {
            let Some(dataset) = self.server.dataset(id).await? else {
                bail!(
                    "the run {} exists, and its data set {id} is gone, so its data cannot be compared; change the spec's `id`",
                    run.id
                )
            };
            hashes.push(dataset.description.sha256);
        }
        let (training, validation) = self.add_datasets().await?;
        let mut own_hashes = Vec::new();
        for copy in [training].into_iter().chain(validation) {
            self.server.delete_dataset(&copy.id).await?;
            own_hashes.push(copy.description.sha256);
        }
        // The spec may name a validation data set that is on the server. That one comes last, and has been compared by
        // its id.
        ensure!(hashes.starts_with(&own_hashes), refusal("it has other data or reading options"));
        Ok(())
    }

    fn has_same_spec(&self, run: &Run) -> anyhow::Result<bool> {
        let training = run.spec.dataset.as_ref().map_or("data", DatasetId::as_str);
        let validation = run.spec.validation_dataset().map_or("validation", DatasetId::as_str);
        let mut spec = self.args.complete_spec(self.spec, training, validation);
        if run.spec.validation.as_ref().is_some_and(ValidationSpec::is_given) {
            remove_empty_validation(&mut spec);
        }
        let existing = json!(run.spec);
        for key in PLACEMENT_KEYS {
            spec[key] = existing[key].clone();
        }
        // The name is that of the data file unless the spec gives one, and the file may have been renamed.
        if !self.spec.contains_key("name") {
            spec["name"] = existing["name"].clone();
        }
        Ok(run.was_created_from(&Spec::parse(spec.to_string().as_bytes())?))
    }

    /// Adds the training data set to the server, and that of `--validation` if it was given.
    async fn add_datasets(&mut self) -> anyhow::Result<(Dataset, Option<Dataset>)> {
        let args = self.args;
        let request = Request {
            file: source(&args.data),
            labels: args.reading.labels.as_deref().map(source),
            options: args.reading.options()?,
            purpose: Purpose::Training,
        };
        let training = self.server.add_dataset(request, None, self.state).await?;
        let description = &training.description;
        print_note(summary_line(&args.data.display().to_string(), description));
        for warning in &description.warnings {
            print_note(format_args!("warning: {warning}"));
        }
        let Some(path) = &args.validation else { return Ok((training, None)) };
        let ReadingOptions { encoding, skip_bad_images, .. } = args.reading.options()?;
        let request = Request {
            file: source(path),
            labels: args.validation_labels.as_deref().map(source),
            options: ReadingOptions {
                encoding,
                skip_bad_images,
                sheet: args.validation_sheet.clone(),
                ..Default::default()
            },
            purpose: Purpose::Validation(TrainingSchema::of(description)),
        };
        let validation = self.server.add_dataset(request, Some(&training.id), self.state).await?;
        for warning in &validation.description.warnings {
            print_note(format_args!("warning: {}: {warning}", path.display()));
        }
        Ok((training, Some(validation)))
    }
}
