//! Turns errors into RFC 9457 problem details. This file chooses the HTTP status of each error of the control plane.

use std::{fmt::Display, io};

use axum::{
    Extension, Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use shoal_control::{Error, UnreadableFile};
use shoal_protocol::Invalid;
use utoipa::ToSchema;

/// The result of a handler that responds with JSON.
pub type JsonResult<T> = Result<Json<T>, Problem>;

/// The body of every error response, as RFC 9457 defines it.
#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// What went wrong.
    detail: String,
    /// The field of the request that is at fault, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// The columns of an uploaded table, if choosing another `target` among them might help.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    #[serde(skip)]
    took_effect: Option<TookEffect>,
}

/// Marks an error response to a request that has changed something all the same.
#[derive(Clone, Copy, Debug)]
pub struct TookEffect;

impl Problem {
    /// Makes a problem that names no field.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.to_string(),
            field: None,
            columns: None,
            took_effect: None,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let extra_header = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        (status, extra_header, content_type, self.took_effect.map(Extension), Json(self)).into_response()
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self { field: invalid.field.clone(), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, invalid) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let took_effect = matches!(error, Error::NotDurable(_)).then_some(TookEffect);
        Self { took_effect, ..Self::of_control_error(error) }
    }
}

impl Problem {
    fn of_control_error(error: Error) -> Self {
        let status = match error {
            Error::Invalid(invalid) => return invalid.into(),
            Error::LowDisk { .. } => StatusCode::INSUFFICIENT_STORAGE,
            _ if error.is_out_of_space() => {
                return Self::new(
                    StatusCode::INSUFFICIENT_STORAGE,
                    format!("{error}; the disk is full, or the quota is"),
                );
            }
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::Conflict(_)
            | Error::JobNotStarted
            | Error::OriginalNotKept(_)
            | Error::Membership(_)
            | Error::Ended(_)
            | Error::NoModel
            | Error::NoBestWeights
            | Error::ReplayStuck
            | Error::UnusableFile { .. } => StatusCode::CONFLICT,
            Error::Unreadable(UnreadableFile { message, columns }) => {
                let columns = if columns.is_empty() { None } else { Some(columns) };
                return Self { columns, ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, message) };
            }
            Error::PriorityForbidden => {
                return Self {
                    field: Some("priority".to_owned()),
                    ..Self::new(StatusCode::FORBIDDEN, error)
                };
            }
            Error::TooManyRuns(_)
            | Error::TooManyShares(_)
            | Error::TooManyTokens(_)
            | Error::TooManyLentWorkers(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Closing
            | Error::TooManyExports(_)
            | Error::Checkpoint(_)
            | Error::LowMemory { .. }
            | Error::NotDurable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Store(ref store) if store.is_closed() => return Error::Closing.into(),
            Error::Store(ref store) if store.is_busy() => {
                return Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the database is locked or busy; try again shortly",
                );
            }
            // The client has disconnected, so nobody reads this response.
            Error::Io(ref io) if io.kind() == io::ErrorKind::ConnectionAborted => StatusCode::BAD_REQUEST,
            Error::Dataset(_) | Error::Store(_) | Error::Io(_) => {
                tracing::error!("{error}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Error::from(error).into()
    }
}
