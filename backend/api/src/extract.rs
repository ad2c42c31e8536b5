//! Wrappers of axum's extractors, which reject a request with a [`Problem`].

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, Uri, request::Parts},
};
use serde::de::DeserializeOwned;
use shoal_protocol::{Invalid, parse_json};

use crate::problem::Problem;

/// The ids in the request's path.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        let malformed =
            |_| Problem::new(StatusCode::NOT_FOUND, format!("{} holds a malformed id", parts.uri.path()));
        path.map(|path| Self(path.0)).map_err(malformed)
    }
}

/// The request's query string.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned> Query<T> {
    pub fn from_uri(uri: &Uri) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(uri);
        query
            .map(|query| Self(query.0))
            .map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Self::from_uri(&parts.uri)
    }
}

/// The bytes of a JSON body. An empty body is read as `{}`.
pub struct RawBody(pub Bytes);

impl<S: Sync + Send> FromRequest<S> for RawBody {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))?;
        Ok(Self(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes }))
    }
}

/// A JSON object. The content type is ignored, because `curl -d` sends that of a form. An empty body is read as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        Ok(Self(parse_json(&RawBody::from_request(request, state).await?.0)?))
    }
}

/// Converts a parameter in seconds, of up to a day. An absent parameter is zero.
pub fn seconds(field: &str, value: Option<f64>) -> Result<Duration, Invalid> {
    let value = value.unwrap_or_default();
    shoal_protocol::check_range(field, value, 0.0..=86_400.0).map(|()| Duration::from_secs_f64(value))
}
