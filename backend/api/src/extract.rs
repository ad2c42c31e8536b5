//! axum's extractors, with their refusals as problems.

use std::time::Duration;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, Uri, request::Parts},
};
use serde::de::DeserializeOwned;
use shoal_protocol::{Invalid, parse_json};

use crate::Problem;

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        let unknown =
            |_| Problem::new(StatusCode::NOT_FOUND, format!("{} holds a malformed id", parts.uri.path()));
        path.map(|path| Self(path.0)).map_err(unknown)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> Query<T> {
    pub fn of(uri: &Uri) -> Result<Self, Problem> {
        let query = axum::extract::Query::try_from_uri(uri);
        query
            .map(|query| Self(query.0))
            .map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Self::of(&parts.uri)
    }
}

pub struct Raw(pub Bytes);

impl<S: Sync + Send> FromRequest<S> for Raw {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))?;
        Ok(Self(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes }))
    }
}

/// A JSON object, whatever the content type, since `curl -d` sends a form's. No body is an empty object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        Ok(Self(parse_json(&Raw::from_request(request, state).await?.0)?))
    }
}

/// A parameter in seconds, of up to a day. Zero if it is absent.
pub fn seconds(field: &str, value: Option<f64>) -> Result<Duration, Invalid> {
    let value = value.unwrap_or_default();
    shoal_protocol::within(field, value, 0.0..=86_400.0).map(|()| Duration::from_secs_f64(value))
}
