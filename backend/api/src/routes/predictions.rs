//! The route that predicts with a run's model. Both the rows and the predictions pass through files, so neither is ever
//! held in memory.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
};

use axum::{
    extract::{Request, State},
    http::header,
    response::{IntoResponse, Response},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use shoal_control::{Blob, Control, Scorer, TrainedModel};
use shoal_ingest::{AbortOnDrop, Progress, Source};
use shoal_protocol::{Format, ReadingOptions, RunId};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::models::ModelQuery;
use crate::{
    download::{self, attachment},
    extract::{Path, Query},
    form::FileForm,
    form_schema::PredictionOptions,
    json_rows::{self, MAX_JSON_BYTES},
    problem::Problem,
    request_body,
    state::ControlState,
};

const MAX_WARNINGS_HEADER_BYTES: usize = 3000;

// These three types only describe the bodies in the OpenAPI document. The real ones are read and written as streams.
#[derive(Serialize, ToSchema)]
#[schema(as = Questions)]
pub struct PredictRequest {
    /// Each row is an object keyed by column name. A key that a row lacks is a missing value in that row.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Value>,
    /// The columns to copy into the predictions.
    #[serde(default)]
    keep: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Answers)]
pub struct PredictResponse {
    /// Each row has `prediction`. For a classifier it also has a probability, `p_CLASS`, for each class.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Value>,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct PredictForm {
    #[schema(format = Binary)]
    file: String,
    /// The columns to copy into the predictions, separated by commas or as a JSON array. For images, `file` is each
    /// one's name.
    keep: Option<String>,
    #[serde(flatten)]
    options: PredictionOptions,
}

/// The request's body, once it is on disk.
enum PredictInput {
    Form(Box<FileForm>),
    Json(File),
}

/// Get predictions: CSV for a file, and JSON for JSON rows
///
/// The best weights are the default, if the run has been validated.
#[utoipa::path(post, path = "/runs/{id}/predict", params(ModelQuery),
    request_body(content((PredictForm = "multipart/form-data"), (PredictRequest = "application/json"))),
    responses((status = 200, content((String = "text/csv"), (PredictResponse = "application/json")))))]
pub async fn predict(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
    request: Request,
) -> Result<Response, Problem> {
    if let Err(error) = control.runs.get(&id).await {
        return Err(request_body::refuse(request, error));
    }
    let content_type = request.headers().get(header::CONTENT_TYPE);
    let input = if content_type.is_some_and(|content_type| content_type.as_bytes().starts_with(b"multipart/"))
    {
        PredictInput::Form(FileForm::receive(&control, request, &["keep"]).await?.into())
    } else {
        let file = control.disk().temporary_file()?;
        let too_large = "JSON rows may take 16 MiB; send more as a file";
        request_body::receive(&control, request, &file, MAX_JSON_BYTES as u64, too_large).await?;
        PredictInput::Json(file)
    };
    let trained = control.models.trained(&id, query.at).await?;
    let permit = control.models.scoring_permit().await;
    let abort_on_disconnect = AbortOnDrop::default();
    let progress = abort_on_disconnect.0.clone();
    let work = move || {
        let _permit = permit;
        write_predictions(&control, trained, input, &progress)
    };
    spawn_blocking(work).await.map_err(io::Error::from)?
}

/// Writes the predictions to a temporary file, and returns a response that streams it. This call blocks.
fn write_predictions(
    control: &Control,
    trained: TrainedModel,
    input: PredictInput,
    progress: &Progress,
) -> Result<Response, Problem> {
    let is_json = matches!(input, PredictInput::Json(_));
    let FileForm { folder: _folder_guard, file, options, keep, .. } = match input {
        PredictInput::Form(form) => *form,
        PredictInput::Json(file) => json_to_form(control, file)?,
    };
    Ok(control.disk().with_conversion_env(progress, |env| {
        let scorer = Scorer::new(trained)?;
        let rows = scorer.read_input(file, options, keep, env)?;
        let output = tempfile::tempfile_in(env.scratch)?;
        let mut out = BufWriter::with_capacity(1 << 20, OutputFile { file: &output, control, progress });
        if is_json {
            out.write_all(br#"{"rows":"#)?;
            scorer.write_json(&rows, &mut out)?;
            write!(out, r#","warnings":{}}}"#, serde_json::json!(rows.warnings))?;
        } else {
            scorer.write_csv(&rows, &mut out)?;
        }
        out.flush()?;
        drop(out);
        let body = download::whole(Blob::from_file(output)?);
        if is_json {
            return Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response());
        }
        let warnings = [("shoal-warnings", warnings_header(&rows.warnings))];
        Ok((attachment("predictions.csv", "text/csv; charset=utf-8"), warnings, body).into_response())
    })?)
}

/// A file whose writes fail once they would use the disk's reserve, or the client has disconnected.
struct OutputFile<'a> {
    file: &'a File,
    control: &'a Control,
    progress: &'a Progress,
}

impl Write for OutputFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.progress.check().is_err() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if !self.control.disk().usable_bytes().is_ok_and(|room| room >= bytes.len() as u64) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Percent-encodes the warnings and joins them with commas, in a header that is short enough for any proxy.
fn warnings_header(warnings: &[String]) -> String {
    let mut header = String::new();
    for (index, warning) in warnings.iter().enumerate() {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string() + ",";
        if header.len() + encode(warning).len() > MAX_WARNINGS_HEADER_BYTES {
            header += &encode(&format!("and {} more warnings", warnings.len() - index));
            break;
        }
        header += &encode(warning);
    }
    header.trim_end_matches(',').to_owned()
}

/// Rewrites JSON rows as a form with a JSON Lines file.
fn json_to_form(control: &Control, json: File) -> Result<FileForm, Problem> {
    let folder = control.disk().upload_folder()?;
    let file = Source { path: folder.path().join("file"), name: "rows".to_owned() };
    let lines = File::create(&file.path)?;
    let keep = Blob::from_file(json)?.with_contents(|json| json_rows::write_lines(json, lines))??;
    let options =
        ReadingOptions { format: Some(Format::Jsonl), decimal: Some(".".to_owned()), ..Default::default() };
    Ok(FileForm { like: None, key: None, folder, file, labels: None, options, keep })
}
