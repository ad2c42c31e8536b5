//! Routes that upload, reread, list, download and delete data sets.

use axum::{
    Extension, Json,
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use shoal_control::Upload;
use shoal_ingest::Purpose;
use shoal_protocol::{
    Conversion, ConversionState, Dataset, DatasetId, Invalid, Preview, ReadingOptions, RunId, Thumbnail,
};
use utoipa::{IntoParams, ToSchema};

use crate::{
    auth::{Caller, Concerns},
    download,
    extract::{JsonBody, Path, Query},
    form::FileForm,
    form_schema::UploadOptions,
    list::{List, ListQuery, Order},
    problem::{JsonResult, Problem},
    state::{AppState, ControlState},
};

const RESPOND_ASYNC: &str = "respond-async";

// This type only describes the form in the OpenAPI document. `FileForm` reads it, as a stream.
#[derive(serde::Serialize, ToSchema)]
struct UploadForm {
    /// A table, an array or images. A zip stands for a folder.
    #[schema(format = Binary)]
    file: String,
    /// The targets, if they are in a file of their own.
    #[schema(format = Binary)]
    labels: Option<String>,
    /// The id of a training data set. The file is then read in the same way as that one, to serve as its validation
    /// data.
    like: Option<String>,
    /// Any text, such as a hash of the file and its options, by which `GET /datasets` finds the data set again.
    key: Option<String>,
    #[serde(flatten)]
    options: UploadOptions,
}

/// Upload a data set
///
/// With `Prefer: respond-async`, the response comes as soon as the upload has arrived, and its `Location` shows the
/// progress of the conversion.
#[utoipa::path(post, path = "/datasets", operation_id = "upload_dataset",
    request_body(content = UploadForm, content_type = "multipart/form-data"),
    responses((status = 201, body = Dataset), (status = 202, body = Conversion)))]
pub async fn upload(
    State(app): State<AppState>,
    caller: Caller,
    request: Request,
) -> Result<Response, Problem> {
    let headers = request.headers().clone();
    let FileForm { folder, file, labels, options, like, key, .. } =
        FileForm::receive(&app.control, request, &["labels", "like", "key"]).await?;
    let purpose = match like {
        Some(id) => Purpose::Validation(
            app.control.datasets.schema(&id).await.map_err(|error| Invalid::new("like", error))?,
        ),
        None => Purpose::of_upload(&options),
    };
    let request = shoal_ingest::Request { file, labels, options, purpose };
    convert(&app, Upload { request, folder }, &caller, key, &headers).await
}

/// Converts an upload, and waits for the result unless the client prefers not to. If a waiting client disconnects, the
/// conversion is aborted.
async fn convert(
    app: &AppState,
    upload: Upload,
    caller: &Caller,
    key: Option<String>,
    headers: &HeaderMap,
) -> Result<Response, Problem> {
    let name = upload.request.file.name.clone();
    let mut preferences = headers.get_all("prefer").iter().filter_map(|list| list.to_str().ok());
    let mut converting = app.control.datasets.add(upload, caller.actor()?.name, key);
    if !preferences
        .any(|list| list.split(',').any(|preference| preference.trim().eq_ignore_ascii_case(RESPOND_ASYNC)))
    {
        let dataset = converting.finish().await?;
        let concerns = Extension(Concerns::dataset(dataset.id.clone()));
        return Ok((StatusCode::CREATED, concerns, Json(dataset)).into_response());
    }
    let id = converting.detach();
    let headers = [
        ("location", format!("{}/api/v1/datasets/{id}", app.addresses.path_prefix())),
        ("preference-applied", RESPOND_ASYNC.to_owned()),
    ];
    let concerns = Extension(Concerns::dataset(id.clone()));
    let conversion = Conversion { id, name, state: ConversionState::Queued, progress: 0.0 };
    Ok((StatusCode::ACCEPTED, headers, concerns, Json(conversion)).into_response())
}

/// Make a new data set from the same upload
///
/// An option that is left out keeps the value that it was given before. Set an option to null to have it guessed.
#[utoipa::path(post, path = "/datasets/{id}/reread", request_body = ReadingOptions,
    responses((status = 201, body = Dataset), (status = 202, body = Conversion)))]
pub async fn reread(
    State(app): State<AppState>,
    Path(id): Path<DatasetId>,
    caller: Caller,
    headers: HeaderMap,
    JsonBody(changes): JsonBody<Map<String, Value>>,
) -> Result<Response, Problem> {
    let mut upload = app.control.datasets.original_upload(&id).await?;
    changes.iter().try_for_each(|(name, value)| upload.request.options.set_json(name, value))?;
    upload.request.purpose = Purpose::of_upload(&upload.request.options);
    convert(&app, upload, &caller, None, &headers).await
}

/// Show a data set's first rows, as they are written in its file
#[utoipa::path(get, path = "/datasets/{id}/preview", responses((status = 200, body = Preview)))]
pub async fn preview(State(control): ControlState, Path(id): Path<DatasetId>) -> JsonResult<Preview> {
    Ok(Json(control.datasets.preview(&id).await?))
}

/// Show up to 16 of a data set's images, from evenly spaced rows
#[utoipa::path(get, path = "/datasets/{id}/images", responses((status = 200, body = List<Thumbnail>)))]
pub async fn images(State(control): ControlState, Path(id): Path<DatasetId>) -> JsonResult<List<Thumbnail>> {
    Ok(Json(List { items: control.datasets.thumbnails(&id).await?, next: None }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DatasetEdit {
    /// Up to 200 characters. Null removes the label.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    label: Option<String>,
}

/// Give a data set a label, by which people tell it from others of the same file
#[utoipa::path(patch, path = "/datasets/{id}", operation_id = "edit_dataset", request_body = DatasetEdit,
    responses((status = 200, body = Dataset)))]
pub async fn edit(
    State(control): ControlState,
    Path(id): Path<DatasetId>,
    JsonBody(edit): JsonBody<DatasetEdit>,
) -> JsonResult<Dataset> {
    Ok(Json(control.datasets.set_label(&id, edit.label).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DatasetsQuery {
    /// The `next` of the previous page.
    after: Option<u64>,
    /// The most data sets to return: from 1 to 10,000, and 1,000 by default.
    limit: Option<u32>,
    #[param(inline)]
    order: Option<Order>,
    /// List only the data sets that this token has uploaded with this key.
    key: Option<String>,
}

/// List data sets
#[utoipa::path(get, path = "/datasets", operation_id = "list_datasets", params(DatasetsQuery),
    responses((status = 200, body = List<Dataset>)))]
pub async fn list(
    State(control): ControlState,
    caller: Caller,
    Query(DatasetsQuery { after, limit, order, key }): Query<DatasetsQuery>,
) -> JsonResult<List<Dataset>> {
    let paging = ListQuery { after, limit, order }.paging()?;
    let owner = key.is_some().then(|| caller.actor()).transpose()?.map(|actor| actor.name);
    Ok(Json(control.datasets.list(owner.as_ref().zip(key.as_deref()), paging).await?.into()))
}

/// Show a data set
///
/// The status is 202 while it is being converted, and 422 if the conversion has failed.
#[utoipa::path(get, path = "/datasets/{id}", operation_id = "show_dataset",
    responses((status = 200, body = Dataset), (status = 202, body = Conversion)))]
pub async fn show(State(control): ControlState, Path(id): Path<DatasetId>) -> Result<Response, Problem> {
    Ok(match control.datasets.conversion(&id)? {
        Some(conversion) => (StatusCode::ACCEPTED, Json(conversion)).into_response(),
        None => Json(control.datasets.get(&id).await?).into_response(),
    })
}

/// Delete a data set, or abort its conversion
///
/// The status is 409 while a run that has not ended uses it.
#[utoipa::path(delete, path = "/datasets/{id}", operation_id = "delete_dataset", responses((status = 204)))]
pub async fn delete(State(control): ControlState, Path(id): Path<DatasetId>) -> Result<StatusCode, Problem> {
    control.datasets.delete(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a data set in its stored format, as workers do
///
/// The `Range` header is honoured.
#[utoipa::path(get, path = "/datasets/{id}/file", operation_id = "download_dataset",
    responses((status = 200, content_type = "application/octet-stream"), (status = 206, content_type = "application/octet-stream")))]
pub async fn file(
    State(control): ControlState,
    Path(id): Path<DatasetId>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(download::resumable(control.datasets.file(&id).await?, &headers))
}

/// Download a run's own validation rows, as workers do
///
/// A run has such rows if its validation file had to be read again, and keeps them until it ends. The `Range` header is
/// honoured.
#[utoipa::path(get, path = "/runs/{id}/validation-file", operation_id = "download_validation_file",
    responses((status = 200, content_type = "application/octet-stream"), (status = 206, content_type = "application/octet-stream")))]
pub async fn validation_file(
    State(control): ControlState,
    Path(id): Path<RunId>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    Ok(download::resumable(control.runs.validation_file(&id).await?, &headers))
}
