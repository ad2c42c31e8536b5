//! Uploading, listing and deleting data sets.

use std::{path, time::Duration};

use axum::{
    Json,
    extract::{
        Multipart, State,
        multipart::{Field, MultipartError, MultipartRejection},
    },
    http::{StatusCode, header},
    response::IntoResponse,
};
use shoal_control::{Control, Error, Source, Upload};
use shoal_protocol::{Dataset, DatasetId, Invalid};
use tokio::{fs::File, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;
use utoipa::ToSchema;

use super::Reply;
use crate::{
    Problem, Shared,
    extract::{Path, Query},
    list::{List, ListQuery},
};

const LONGEST_NAME: usize = 1024;
/// How long the rest of a refused upload is read, since many clients see no answer until they have sent it.
const DISCARD: Duration = Duration::from_secs(2);

#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes the form, which is read as a stream")]
struct UploadForm {
    /// CSV with a header, or IDX images. Either may be gzipped.
    #[schema(format = Binary)]
    file: String,
    /// The IDX labels of IDX images.
    #[schema(format = Binary)]
    labels: Option<String>,
    /// A column's name, or its position from 1. The last column by default.
    target: Option<String>,
}

/// Upload a data set
#[utoipa::path(post, path = "/datasets", operation_id = "upload_dataset",
    request_body(content = UploadForm, content_type = "multipart/form-data"), responses((status = 201, body = Dataset)))]
pub async fn upload(
    State(control): Shared,
    form: Result<Multipart, MultipartRejection>,
) -> Result<(StatusCode, Json<Dataset>), Problem> {
    let not_a_form = |_| {
        Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send a multipart form, as `curl -F file=@PATH` does",
        )
    };
    let mut form = form.map_err(not_a_form)?;
    let received = async {
        let folder = control.upload_folder()?;
        Ok::<_, Problem>((receive(&control, &mut form, folder.path()).await?, folder))
    };
    match received.await {
        Ok((upload, folder)) => Ok((StatusCode::CREATED, Json(control.add_dataset(upload, folder).await?))),
        Err(problem) => {
            tokio::time::timeout(DISCARD, async { while let Ok(Some(_)) = form.next_field().await {} })
                .await
                .ok();
            Err(problem)
        }
    }
}

fn broken(error: MultipartError) -> Problem {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::new(error.status(), "the upload is larger than limits.upload")
        }
        _ => Problem::new(StatusCode::BAD_REQUEST, format!("the form cannot be read: {}", error.body_text())),
    }
}

async fn receive(control: &Control, form: &mut Multipart, folder: &path::Path) -> Result<Upload, Problem> {
    let (mut file, mut labels, mut target) = (None, None, None);
    while let Some(field) = form.next_field().await.map_err(broken)? {
        match field.name().unwrap_or_default() {
            "file" if file.is_none() => file = Some(save(control, field, folder, "file").await?),
            "labels" if labels.is_none() => labels = Some(save(control, field, folder, "labels").await?),
            "target" if target.is_none() => target = Some(short_text(field).await?),
            other => {
                return Err(
                    Invalid::new(other, "an upload takes `file`, `labels` and `target`, once each").into()
                );
            }
        }
    }
    Ok(Upload {
        file: file.ok_or_else(|| Invalid::new("file", "the form has no such field"))?,
        labels,
        target,
    })
}

async fn short_text(mut field: Field<'_>) -> Result<String, Problem> {
    let mut text = Vec::new();
    while let Some(chunk) = field.chunk().await.map_err(broken)? {
        text.extend(chunk);
        if text.len() > LONGEST_NAME {
            return Err(Invalid::new("target", format!("it is longer than {LONGEST_NAME} bytes")).into());
        }
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

async fn save(
    control: &Control,
    mut field: Field<'_>,
    folder: &path::Path,
    role: &str,
) -> Result<Source, Problem> {
    let name = field
        .file_name()
        .ok_or_else(|| Invalid::new(role, format!("send a file, as `curl -F {role}=@PATH` does")))?;
    let source = Source { path: folder.join(role), name: name.chars().take(LONGEST_NAME).collect() };
    let mut file = File::create(&source.path).await?;
    while let Some(chunk) = field.chunk().await.map_err(broken)? {
        if control.disk_room()? < chunk.len() as u64 {
            return Err(Error::LowDisk { free: None, reserve: control.disk_reserve }.into());
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    Ok(source)
}

/// List data sets
#[utoipa::path(get, path = "/datasets", operation_id = "list_datasets", params(ListQuery),
    responses((status = 200, body = List<Dataset>)))]
pub async fn list(State(control): Shared, Query(query): Query<ListQuery>) -> Reply<List<Dataset>> {
    Ok(Json(control.store.datasets(query.paging()?).await?.into()))
}

/// Show a data set
#[utoipa::path(get, path = "/datasets/{id}", operation_id = "show_dataset", responses((status = 200, body = Dataset)))]
pub async fn show(State(control): Shared, Path(id): Path<DatasetId>) -> Reply<Dataset> {
    Ok(Json(control.dataset(&id).await?))
}

/// Delete a data set
///
/// 409 while a run that has not ended uses it.
#[utoipa::path(delete, path = "/datasets/{id}", operation_id = "delete_dataset", responses((status = 204)))]
pub async fn delete(State(control): Shared, Path(id): Path<DatasetId>) -> Result<StatusCode, Problem> {
    control.delete_dataset(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a data set's stored form, as workers do
#[utoipa::path(get, path = "/datasets/{id}/file", operation_id = "download_dataset",
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn file(State(control): Shared, Path(id): Path<DatasetId>) -> Result<impl IntoResponse, Problem> {
    let length = control.dataset(&id).await?.bytes.to_string();
    let stream = ReaderStream::with_capacity(File::open(control.store.folder.dataset(&id)).await?, 1 << 18);
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".to_owned()), (header::CONTENT_LENGTH, length)];
    Ok((headers, axum::body::Body::from_stream(stream)))
}
