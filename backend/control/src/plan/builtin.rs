//! Plans a run of one of Shoal's own models, which takes a pass over its data.

use std::sync::Arc;

use shoal_coordinator::Schedule;
use shoal_dataset::{EncodedTable, Encoder, StoredTable, UnknownClassPolicy, UnknownClasses};
use shoal_model::{ModelCard, TableSubset, split_for_validation};
use shoal_protocol::{ClassWeights, DataFile, DatasetTask, Description, Invalid, RunId, Spec, Split};

use super::{run_plan::RunPlan, tuning::Tuning};
use crate::{Error, models::Model};

pub struct OpenDataset {
    pub file: DataFile,
    pub description: Description,
    pub table: StoredTable,
}

/// Validation rows that are not split off the training data.
pub struct ValidationTable {
    pub table: StoredTable,
    /// This is `None` for rows that belong to the run itself. The caller adds their file to the model once it is in the
    /// run's folder.
    pub file: Option<DataFile>,
}

/// Where a run's model card comes from.
pub enum CardSource {
    /// The encoder is fitted to the training data.
    Fit(RunId),
    /// The encoder is that of the run that the spec's `init` names, or of a fork's parent.
    Inherit(RunId, Arc<ModelCard>),
    /// The run is resumed, and has its card.
    Stored(Arc<ModelCard>),
}

/// This blocks for as long as a pass over the data takes.
pub fn plan_run(
    spec: &Spec,
    training: OpenDataset,
    validation: Option<ValidationTable>,
    card_source: CardSource,
    tuning: Tuning,
) -> Result<RunPlan, Error> {
    let OpenDataset { file, description, table } = training;
    let mut data = vec![file];
    data.extend(validation.as_ref().and_then(|validation| validation.file.clone()));
    let (training, validation) =
        split_for_validation(spec, table, validation.map(|validation| validation.table));
    let is_new = !matches!(card_source, CardSource::Stored(_));
    let mut card = match card_source {
        CardSource::Fit(run) => fit_card(run, spec, &training, description),
        CardSource::Inherit(run, card) => {
            ModelCard { run, model: spec.model.clone(), ..Arc::unwrap_or_clone(card) }
        }
        CardSource::Stored(card) => Arc::unwrap_or_clone(card),
    };
    if card.encoder.features() == 0 {
        return Err(Invalid::new("dataset", "it has no column to learn from; see its warnings").into());
    }

    let (training, _) = encode("dataset", &card.encoder, training, UnknownClassPolicy::Refuse)?;
    let mut validation_rows = 0;
    let mut unknown_classes = UnknownClasses::default();
    if let Some(subset) = validation {
        let (table, unknown) =
            encode("validation.dataset", &card.encoder, subset, UnknownClassPolicy::CountAsWrong)?;
        validation_rows = table.rows();
        unknown_classes = unknown;
    }
    if is_new {
        card.class_weights = class_weights(spec, card.encoder.target.classes(), &training)?;
    }
    training.check_intact()?;
    Ok(RunPlan {
        model: Model::Builtin { network: card.network()?, card: Arc::new(card), data },
        schedule: Schedule::new(spec, training.rows(), validation_rows),
        tuning,
        largest_batch: training.rows().max(validation_rows).min(spec.largest_batch().into()),
        unknown_classes,
    })
}

fn fit_card(run: RunId, spec: &Spec, (table, rows): &TableSubset, description: Description) -> ModelCard {
    let encoder = Encoder::fit(table, rows, spec.bins as usize);
    ModelCard {
        format: ModelCard::format_for(&encoder),
        run,
        model: spec.model.clone(),
        encoder,
        class_weights: Vec::new(),
        columns: description.columns,
        reading: description.reading,
        reading_version: description.reading_version,
    }
}

/// An error names `field`.
fn encode(
    field: &str,
    encoder: &Encoder,
    (table, rows): TableSubset,
    policy: UnknownClassPolicy,
) -> Result<(EncodedTable, UnknownClasses), Invalid> {
    let invalid = |mismatch| Invalid::new(field, mismatch);
    let encoded = encoder.bind(table, rows).map_err(invalid)?;
    let unknown = encoded.unknown_classes(policy).map_err(invalid)?;
    Ok((encoded, unknown))
}

/// Checks that the spec suits the data set's task and size.
pub fn check_task(spec: &Spec, data: &Description) -> Result<(), Invalid> {
    let split = spec.validation.as_ref().and_then(|validation| validation.split);
    if data.task == DatasetTask::Regression {
        if spec.class_weights.is_some() {
            return Err(Invalid::new(
                "class_weights",
                "needs classes, and the data set's task is `regression`",
            ));
        }
        if split == Some(Split::Stratified) {
            let problem = "`stratified` needs classes, and the data set's task is `regression`";
            return Err(Invalid::new("validation.split", problem));
        }
    } else if data.classes.len() < 2 && spec.init.is_none() {
        let problem = "every row has the same class, and a classifier needs two or more; check its `target`";
        return Err(Invalid::new("dataset", problem));
    }
    if split.is_some_and(|split| split != Split::Given) && data.rows < 2 {
        return Err(Invalid::new("validation", "one row cannot be split"));
    }
    Ok(())
}

/// Returns the weight of each class, or nothing if all weigh the same.
fn class_weights(spec: &Spec, classes: &[String], training: &EncodedTable) -> Result<Vec<f32>, Invalid> {
    match &spec.class_weights {
        None => Ok(Vec::new()),
        Some(ClassWeights::ByName(weights)) => {
            if let Some(class) = weights.keys().find(|class| !classes.contains(class)) {
                return Err(Invalid::new("class_weights", format!("the data set has no class {class:?}")));
            }
            Ok(classes.iter().map(|class| weights.get(class).map_or(1.0, |weight| *weight as f32)).collect())
        }
        Some(ClassWeights::Rule(_)) => {
            let mut counts = vec![0_u64; classes.len()];
            (0..training.rows()).for_each(|row| counts[training.target(row) as usize] += 1);
            let mean_count = training.rows() as f64 / classes.len() as f64;
            Ok(counts.iter().map(|count| (mean_count / (*count).max(1) as f64) as f32).collect())
        }
    }
}
