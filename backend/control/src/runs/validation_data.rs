//! Converts a new run's validation file again, so that its columns are read as the training file's were.

use std::sync::Arc;

use shoal_ingest::{AbortOnDrop, Purpose, Request, TrainingSchema, ingest};
use shoal_protocol::{DataFile, DatasetSplit, Description, Invalid, ReadingOptions, RunId, Spec};
use shoal_store::{RunKey, StateDir, StoredFile};
use tempfile::NamedTempFile;

use crate::{
    Datasets, Error, Upload,
    context::{Context, blocking},
};

/// Validation rows that belong to one run, and will be moved to its folder.
pub struct OwnValidationData {
    pub file: NamedTempFile,
    pub stored: StoredFile,
}

/// Returns the rows and the warnings about them. There are no rows if the run has no validation file, or if that data set
/// can be used as it is stored.
pub async fn reread_if_needed(
    context: &Arc<Context>,
    datasets: &Datasets,
    spec: &Spec,
    training: &Description,
    schema: TrainingSchema,
) -> Result<(Option<OwnValidationData>, Vec<String>), Error> {
    let is_given_split = spec.validation.as_ref().is_some_and(|validation| validation.is_given());
    let (field, id, split) = match (spec.validation_dataset(), &spec.dataset) {
        (Some(id), _) => {
            let description = datasets.describe_for_spec("validation.dataset", id).await?;
            if schema.is_compatible_with(&description) {
                return Ok((None, Vec::new()));
            }
            ("validation.dataset", id, description.reading.split)
        }
        (None, Some(id)) if is_given_split && training.other_splits.contains(&DatasetSplit::Validation) => {
            ("validation.split", id, Some(DatasetSplit::Validation))
        }
        _ if is_given_split => {
            let problem = "`given` needs a data set from a folder or an archive that has a validation split";
            return Err(Invalid::new("validation.split", problem).into());
        }
        _ => return Ok((None, Vec::new())),
    };
    let Upload { request, folder } = match datasets.original_upload(id).await {
        Err(cause @ Error::OriginalNotKept(_)) if !is_given_split => {
            let warning =
                format!("the validation data may not be read as the training data is, since {cause}");
            return Ok((None, vec![warning]));
        }
        upload => upload?,
    };
    let options = ReadingOptions { split, ..without_column_roles(request.options) };
    let request = Request { options, purpose: Purpose::Validation(schema), ..request };
    match convert(context.clone(), Upload { request, folder }).await {
        Ok((data, warnings)) => Ok((Some(data), warnings)),
        Err(error @ Error::Unreadable(_)) => {
            Err(Invalid::new(field, format!("it cannot be read as the training data was: {error}")).into())
        }
        Err(error) => Err(error),
    }
}

/// Keeps only the options that say how the file is written. What its columns mean is decided by the training file.
fn without_column_roles(options: ReadingOptions) -> ReadingOptions {
    ReadingOptions {
        target: None,
        task: None,
        ignore: Default::default(),
        categorical: Default::default(),
        numeric: Default::default(),
        shape: None,
        bit_depth: None,
        ..options
    }
}

async fn convert(context: Arc<Context>, upload: Upload) -> Result<(OwnValidationData, Vec<String>), Error> {
    let abort_if_dropped = AbortOnDrop::default();
    let progress = abort_if_dropped.0.clone();
    blocking(move || {
        let Upload { request, folder: _originals } = upload;
        let file = context.disk.named_temporary_file()?;
        let ingested =
            context.disk.with_conversion_env(&progress, |env| Ok(ingest(&request, file.path(), env)?))?;
        let Description { sha256, bytes, warnings, .. } = ingested.description;
        file.as_file().sync_all()?;
        let warnings = warnings.iter().map(|warning| format!("validation data: {warning}")).collect();
        Ok((OwnValidationData { file, stored: StoredFile { sha256, bytes } }, warnings))
    })
    .await
}

/// Describes a run's own validation rows to its workers, once they are in its folder.
pub fn own_validation_file(state_dir: &StateDir, key: RunKey, id: &RunId, stored: &StoredFile) -> DataFile {
    DataFile {
        name: format!("{id}/validation"),
        route: format!("runs/{id}/validation-file"),
        path: state_dir.relative(&state_dir.run(key).validation_file()),
        sha256: stored.sha256.clone(),
        bytes: stored.bytes,
    }
}
