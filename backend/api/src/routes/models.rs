//! A run's model: downloading it, and asking it for predictions.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufWriter, Seek},
    sync::Arc,
};

use axum::{
    Json,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use shoal_control::{Control, Error, Scorer};
use shoal_ingest::{Progress, Source};
use shoal_protocol::{Format, Invalid, ReadingOptions, RunId, Which, parse_json};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;
use utoipa::{IntoParams, ToSchema};

use crate::{
    Problem, Shared,
    extract::{Path, Query},
    form::Form,
};

const LONGEST_WARNINGS: usize = 3000;
const LARGEST_JSON: usize = 16 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ModelQuery {
    /// The latest weights, or those of the best validation.
    #[param(inline)]
    at: Option<Which>,
}

pub fn attachment(name: &str, kind: &str) -> [(header::HeaderName, String); 2] {
    [
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (header::CONTENT_TYPE, kind.to_owned()),
    ]
}

/// Download the weights, named and laid out as PyTorch's `nn.Sequential` would, or as a script's own `state_dict`
///
/// The latest by default.
#[utoipa::path(get, path = "/runs/{id}/model.safetensors", params(ModelQuery),
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn weights(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
) -> Result<impl IntoResponse, Problem> {
    let weights = control.weights(&id, query.at.or(Some(Which::Last))).await?;
    Ok((attachment("model.safetensors", "application/octet-stream"), weights))
}

/// Download the folder that `shoal train` writes
///
/// With the best weights by default, if the run has been validated.
#[utoipa::path(get, path = "/runs/{id}/model.zip", params(ModelQuery), responses((status = 200, content_type = "application/zip")))]
pub async fn folder(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
) -> Result<impl IntoResponse, Problem> {
    let trained = control.trained(&id, query.at).await?;
    Ok((
        attachment("model.zip", "application/zip"),
        spawn_blocking(move || trained.to_zip()).await.map_err(io::Error::from)??,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Questions {
    /// Each by column name. A key that some rows lack is missing in those.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
    /// Columns to copy into the answers.
    #[serde(default)]
    keep: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Answers {
    /// Each with `prediction`, and a classifier's `p_CLASS`.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct PredictForm {
    #[schema(format = Binary)]
    file: String,
    /// Columns to copy into the answers, with commas between them.
    keep: Option<String>,
    #[serde(flatten)]
    options: ReadingOptions,
}

/// Get predictions: CSV for a file, and JSON for JSON rows
///
/// From the best weights by default, if the run has been validated.
#[utoipa::path(post, path = "/runs/{id}/predict", params(ModelQuery),
    request_body(content((PredictForm = "multipart/form-data"), (Questions = "application/json"))),
    responses((status = 200, content((String = "text/csv"), (Answers = "application/json")))))]
pub async fn predict(
    State(control): Shared,
    Path(id): Path<RunId>,
    Query(query): Query<ModelQuery>,
    request: Request,
) -> Result<Response, Problem> {
    let is_form = request
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
    let form = if is_form {
        Form::receive(&control, request, "keep").await?
    } else {
        as_form(&control, request).await?
    };
    let trained = control.trained(&id, query.at).await?;
    let (_turn, progress) = (control.scoring_turn().await, AbortOnDrop(Arc::default()));
    let (shared, watched) = (control.clone(), progress.0.clone());
    let answer = move || {
        shared.workplace(&watched, |place| {
            let (scorer, Form { folder: _removed_afterwards, file, options, keep, .. }) =
                (Scorer::new(trained)?, form);
            let questions = scorer.ask(file, options, keep, place)?;
            if !is_form {
                return Ok(Json(Answers {
                    rows: scorer.json_rows(&questions)?,
                    warnings: questions.warnings,
                })
                .into_response());
            }
            let mut answers = tempfile::tempfile_in(place.scratch)?;
            scorer.write_csv(&questions, &answers)?;
            answers.rewind()?;
            let body =
                Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from(answers), 1 << 18));
            let warnings = [("shoal-warnings", in_a_header(&questions.warnings))];
            Ok((attachment("predictions.csv", "text/csv; charset=utf-8"), warnings, body).into_response())
        })
    };
    Ok(spawn_blocking(answer).await.map_err(io::Error::from)??)
}

/// Each percent-encoded, with commas between them, and short enough for any proxy.
fn in_a_header(warnings: &[String]) -> String {
    let mut header = String::new();
    for (index, warning) in warnings.iter().enumerate() {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string() + ",";
        if header.len() + encode(warning).len() > LONGEST_WARNINGS {
            header += &encode(&format!("and {} more warnings", warnings.len() - index));
            break;
        }
        header += &encode(warning);
    }
    header.trim_end_matches(',').to_owned()
}

/// Ends the reading of a file whose client has left.
struct AbortOnDrop(Arc<Progress>);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// JSON rows as a CSV file, so that they are read exactly as one would be.
async fn as_form(control: &Control, request: Request) -> Result<Form, Problem> {
    let too_large =
        |_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "JSON rows may take 16 MiB; send more as a file");
    let body = to_bytes(request.into_body(), LARGEST_JSON).await.map_err(too_large)?;
    let Questions { rows, keep } = match serde_json::from_slice(&body) {
        Ok(rows) => Questions { rows, keep: Vec::new() },
        Err(_) => parse_json(&body)?,
    };
    let names: BTreeSet<&String> = rows.iter().flat_map(Map::keys).collect();
    if rows.is_empty() || names.len().saturating_mul(rows.len()) > LARGEST_JSON {
        return Err(Invalid::new("rows", "must have a row, and its rows must share their keys").into());
    }
    let folder = control.upload_folder()?;
    let file = Source { path: folder.path().join("file"), name: "rows".to_owned() };
    let write = || -> csv::Result<()> {
        let mut out = csv::Writer::from_writer(BufWriter::new(File::create(&file.path)?));
        // The number keeps a row in which everything is missing from being skipped as empty.
        out.write_record(names.iter().map(|name| name.as_str()).chain(["(row)"]))?;
        for (number, row) in rows.iter().enumerate() {
            let cell = |name: &&String| match row.get(*name) {
                None | Some(Value::Null) => String::new(),
                Some(Value::String(text)) => text.clone(),
                Some(other) => other.to_string(),
            };
            out.write_record(names.iter().map(cell).chain([number.to_string()]))?;
        }
        Ok(out.flush()?)
    };
    write().map_err(|error| Error::Io(error.into()))?;
    let (delimiter, decimal) = (Some(",".to_owned()), Some(".".to_owned()));
    let options = ReadingOptions {
        format: Some(Format::Csv),
        header: Some(true),
        skip_rows: Some(0),
        delimiter,
        decimal,
        ..Default::default()
    };
    Ok(Form { folder, file, labels: None, options, keep })
}
