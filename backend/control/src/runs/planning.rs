//! Opens what a spec names (its data sets, and the run in `init`), and has `plan` make the run's plan from them.

use std::sync::Arc;

use shoal_dataset::{StoredTable, time_order_warning};
use shoal_hardware::Hardware;
use shoal_ingest::TrainingSchema;
use shoal_protocol::{
    Choice, DataFile, DatasetId, Init, Invalid, Notice, NoticeKind, Run, RunId, Spec, Split,
};
use shoal_store::{RunKey, StateDir, StoredFile};

use super::{
    fork::Parent,
    models::Models,
    validation_data::{OwnValidationData, own_validation_file, reread_if_needed},
};
use crate::{
    Blob, Datasets, Error, TrainedModel,
    context::{Context, blocking},
    models::{Model, read_run_card, training_schema},
    plan::{
        RunPlan, Tuning,
        builtin::{self, CardSource, OpenDataset, ValidationTable},
        defaults,
    },
};

pub struct Planner {
    pub context: Arc<Context>,
    pub datasets: Datasets,
    pub models: Models,
}

/// A new run's plan, with the files that are still to be written to its folder.
pub struct NewPlan {
    pub plan: RunPlan,
    /// The values that were chosen from the data.
    pub choices: Vec<Choice>,
    pub warnings: Vec<Notice>,
    /// The weights of the run in `init`, as a safetensors file.
    first_model: Option<Blob>,
    validation: Option<OwnValidationData>,
}

fn warm_up_warning(spec: &Spec, plan: &RunPlan) -> Option<String> {
    let (warm_up, total) = (spec.optimizer.schedule?.warmup_steps, plan.schedule.total_steps()?);
    (u64::from(warm_up) > total.0).then(|| {
        format!("the warm-up has {warm_up} steps and the run only {total}, so the rate never reaches `optimizer.lr`")
    })
}

impl Planner {
    /// Plans a new run, and fills in the keys of `spec` that depend on the data. A fork has the model of its `parent`.
    pub async fn plan_new_run(
        &self,
        id: &RunId,
        spec: &mut Spec,
        parent: Option<&Parent>,
    ) -> Result<NewPlan, Error> {
        let Some(dataset) = &spec.dataset else {
            let model = parent.map_or(Model::Awaited, |parent| parent.model.clone());
            let plan = RunPlan::external(spec, model, self.tuning(spec));
            return Ok(NewPlan {
                plan,
                choices: Vec::new(),
                warnings: Vec::new(),
                first_model: None,
                validation: None,
            });
        };
        let mut training = self.open_dataset("dataset", dataset).await?;
        let init = match &spec.init {
            Some(Init { run, at }) if parent.is_none() => {
                Some(self.models.trained(run, *at).await.map_err(|error| Invalid::new("init", error))?)
            }
            _ => None,
        };
        let inherited_model = init.as_ref().map(|init| &init.card.model);
        let choices = defaults::choose(
            spec,
            training.table.schema(),
            &training.description.other_splits,
            inherited_model,
        );
        builtin::check_task(spec, &training.description)?;

        let (card, first_model) = match init {
            Some(TrainedModel { card, weights }) => (Some(card), Some(weights)),
            None => (parent.and_then(|parent| parent.model.card().cloned()), None),
        };
        let schema = match &card {
            Some(card) if spec.init.is_some() => training_schema(card),
            _ => TrainingSchema::of(&training.description),
        };
        let card_source =
            card.map_or(CardSource::Fit(id.clone()), |card| CardSource::Inherit(id.clone(), card));
        let (validation, mut warnings) =
            reread_if_needed(&self.context, &self.datasets, spec, &training.description, schema).await?;
        let own_rows = validation.as_ref().map(|own| StoredTable::open(own.file.path())).transpose()?;
        let split = spec.validation.as_ref().and_then(|validation| validation.split);
        if matches!(split, Some(Split::Random | Split::Stratified)) {
            let (warning, returned) =
                blocking(move || Ok((time_order_warning(&training.table), training))).await?;
            training = returned;
            warnings.extend(warning);
        }

        let repeats_training_data = match spec.validation_dataset() {
            Some(id) => self.datasets.get(id).await?.description.sha256 == training.description.sha256,
            None => false,
        };

        let mut plan = self.plan_builtin(spec, training, own_rows, card_source).await?;
        plan.schedule.start = parent.map(|parent| parent.point().position).unwrap_or_default();
        warnings.extend(warm_up_warning(spec, &plan));
        warnings
            .extend(plan.unknown_classes.warning.iter().map(|warning| format!("validation data: {warning}")));
        if let (Model::Builtin { network, .. }, Some(file)) = (&plan.model, &first_model) {
            let fits = file.with_contents(|file| network.check_safetensors(file))?;
            fits.map_err(|error| Invalid::new("init", format!("its model is not `model`: {error}")))?;
        }
        let mut warnings: Vec<_> =
            warnings.into_iter().map(|warning| NoticeKind::Other.saying(warning)).collect();
        if repeats_training_data {
            let message = "the validation data is the training data, so its score does not show how the model does on new rows";
            warnings.push(NoticeKind::ValidatesOnTrainingData.saying(message));
        }
        Ok(NewPlan { plan, choices, warnings, first_model, validation })
    }

    /// Plans a run that goes on after a restart, from the files in its folder.
    pub async fn plan_stored_run(
        &self,
        key: RunKey,
        run: &Run,
        validation: Option<&StoredFile>,
    ) -> Result<RunPlan, Error> {
        let state_dir = &self.context.store.folder;
        let folder = state_dir.run(key);
        let Some(dataset) = &run.spec.dataset else {
            return Ok(RunPlan::external(&run.spec, Model::read(run, &folder)?, self.tuning(&run.spec)));
        };
        let card = read_run_card(&run.id, &folder)?;
        let own_rows = validation.map(|_| StoredTable::open(&folder.validation_file())).transpose()?;
        let training = self.open_dataset("dataset", dataset).await?;
        let mut plan = self.plan_builtin(&run.spec, training, own_rows, CardSource::Stored(card)).await?;
        plan.schedule.start = run.forked_from.as_ref().map(|point| point.position).unwrap_or_default();
        if let Some(stored) = validation {
            plan.model.add_data(own_validation_file(state_dir, key, &run.id, stored));
        }
        Ok(plan)
    }

    /// `own_rows` are the run's own validation rows, which stand in for any data set that the spec names for that.
    async fn plan_builtin(
        &self,
        spec: &Spec,
        training: OpenDataset,
        own_rows: Option<StoredTable>,
        card_source: CardSource,
    ) -> Result<RunPlan, Error> {
        let validation = match (own_rows, spec.validation_dataset()) {
            (Some(table), _) => Some(ValidationTable { table, file: None }),
            (None, Some(id)) => {
                let OpenDataset { table, file, .. } = self.open_dataset("validation.dataset", id).await?;
                Some(ValidationTable { table, file: Some(file) })
            }
            (None, None) => None,
        };
        let tuning = self.tuning(spec);
        let spec = spec.clone();
        blocking(move || builtin::plan_run(&spec, training, validation, card_source, tuning)).await
    }

    fn tuning(&self, spec: &Spec) -> Tuning {
        Tuning::new(&spec.parallel, &Hardware::detect(), &self.context.settings)
    }

    async fn open_dataset(&self, field: &str, id: &DatasetId) -> Result<OpenDataset, Error> {
        let description = self.datasets.describe_for_spec(field, id).await?;
        let state_dir = &self.context.store.folder;
        let path = state_dir.dataset(id);
        let file = DataFile {
            name: id.to_string(),
            route: format!("datasets/{id}/file"),
            path: state_dir.relative(&path),
            sha256: description.sha256.clone(),
            bytes: description.bytes,
        };
        Ok(OpenDataset { file, description, table: StoredTable::open(&path)? })
    }
}

impl NewPlan {
    pub fn validation_file(&self) -> Option<StoredFile> {
        self.validation.as_ref().map(|own| own.stored.clone())
    }

    /// Writes to the run's folder what could not be made again once its data, or the run in `init`, is deleted.
    pub fn write_files(self, state_dir: &StateDir, key: RunKey, id: &RunId) -> Result<RunPlan, Error> {
        let Self { mut plan, first_model, validation, .. } = self;
        let folder = state_dir.run(key);
        if let Some(file) = &first_model {
            folder.write(&folder.first_model(), |out| file.copy_to(out))?;
        }
        if let Some(OwnValidationData { file, stored }) = validation {
            folder.place(file, &folder.validation_file())?;
            plan.model.add_data(own_validation_file(state_dir, key, id, &stored));
        }
        if let Some(card) = plan.model.card() {
            folder.write(&folder.model_card(), |out| out.write_all(card.to_json().as_bytes()))?;
        }
        Ok(plan)
    }
}
