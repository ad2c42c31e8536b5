//! Gets a command's run onto a server: adds its data and creates it, or finds that it is there and resumes it.

use anyhow::{bail, ensure};
use serde_json::{Map, Value, json};
use shoal_ingest::{Purpose, Request, TrainingSchema};
use shoal_protocol::{DatasetId, DatasetSplit, ReadingOptions, Run, Spec, ValidationSpec};

use super::{
    args::TrainArgs,
    fingerprint::{PLACEMENT_KEYS, RunIdentity},
    state::{MarkerOwner, StateFolder},
    training_server::{AddedDataset, TrainingServer},
};
use crate::{console::print_note, inspect::summary_line, reading::source};

pub struct Submission<'a> {
    pub args: &'a TrainArgs,
    /// The partial spec, without data sets.
    pub spec: &'a Map<String, Value>,
    pub identity: &'a RunIdentity,
    pub server: &'a TrainingServer,
    /// A detached command keeps no state.
    pub state: Option<&'a mut StateFolder>,
    /// Whether the server may have a run that the same command would resume. It is correct at every await, since a
    /// signal may cancel the submission there.
    pub is_resumable: bool,
}

/// Removes an empty `validation`, which would hold rows out. The server then uses the split that came with the data.
fn remove_empty_validation(spec: &mut Value) {
    if let Some(keys) = spec.as_object_mut() {
        keys.retain(|key, value| key != "validation" || *value != json!({}));
    }
}

/// Returns whether `whole` has every value that `part` gives.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(keys) => keys.iter().all(|(key, value)| is_part_of(value, &whole[key])),
        Value::Number(number) => number.as_f64() == whole.as_f64(),
        _ => part == whole,
    }
}

impl Submission<'_> {
    pub async fn submit(&mut self) -> anyhow::Result<Run> {
        match self.server.find_run(&self.identity.run).await? {
            Some(run) => self.resume(&run).await.map(|()| run),
            None => self.start().await,
        }
    }

    async fn start(&mut self) -> anyhow::Result<Run> {
        self.is_resumable = false;
        let (training, validation) = self.add_datasets().await?;
        let training = training.dataset;
        let validation = validation.as_ref().map_or("", |added| added.dataset.id.as_str());
        let mut spec = self.args.complete_spec(self.spec, training.id.as_str(), validation);
        if training.description.other_splits.contains(&DatasetSplit::Validation) {
            remove_empty_validation(&mut spec);
        }
        spec["id"] = self.identity.run.as_str().into();
        self.is_resumable = true;
        self.server.create_run(&spec).await.inspect_err(|_| self.is_resumable = false)
    }

    async fn resume(&mut self, run: &Run) -> anyhow::Result<()> {
        ensure!(
            run.owner == self.identity.owner,
            "the run {} exists, and belongs to {:?}; change the spec's `id`",
            run.id,
            run.owner.as_str()
        );
        let is_known = self.server.is_embedded()
            && self.state.as_ref().is_some_and(|state| state.owner == MarkerOwner::SameFingerprint);
        if self.identity.is_named && !is_known {
            self.refuse_different_run(run).await?;
        }
        self.is_resumable = true;
        if !run.state.has_ended()
            && self.spec.get("priority").is_some_and(|priority| *priority != run.priority)
        {
            print_note(format_args!(
                "warning: its priority stays {}; `shoal priority` changes that",
                run.priority
            ));
        }
        if self.args.detach {
            let again = "to train it again, give another `id` with --set";
            print_note(format_args!("The server has this run already, and it stays {}; {again}.", run.state));
            if self.has_other_placement(run) {
                print_note(
                    "warning: its workers and pace stay as they are, since they are no part of a run's id",
                );
            }
        } else if !run.state.has_ended() {
            print_note(format_args!("Resuming at step {}.", run.step));
            self.server.resume_run(run, self.args.workers).await?;
        }
        Ok(())
    }

    /// Returns whether the command gives the run's workers, parameter servers or pace a value that the run lacks.
    fn has_other_placement(&self, run: &Run) -> bool {
        let asked = self.args.complete_spec(self.spec, "data", "validation");
        let existing = json!(run.spec);
        PLACEMENT_KEYS.iter().any(|key| *key != "priority" && !is_part_of(&asked[key], &existing[key]))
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
        for AddedDataset { dataset, is_new } in [training].into_iter().chain(validation) {
            if is_new {
                self.server.delete_dataset(&dataset.id).await?;
            }
            own_hashes.push(dataset.description.sha256);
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
    async fn add_datasets(&mut self) -> anyhow::Result<(AddedDataset, Option<AddedDataset>)> {
        let args = self.args;
        let request = Request {
            file: source(&args.data),
            labels: args.reading.labels.as_deref().map(source),
            options: args.reading.options()?,
            purpose: Purpose::Training,
        };
        let training = self.server.add_dataset(request, None, self.state.as_deref_mut()).await?;
        let description = &training.dataset.description;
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
        let validation =
            self.server.add_dataset(request, Some(&training.dataset.id), self.state.as_deref_mut()).await?;
        for warning in &validation.dataset.description.warnings {
            print_note(format_args!("warning: {}: {warning}", path.display()));
        }
        Ok((training, Some(validation)))
    }
}
