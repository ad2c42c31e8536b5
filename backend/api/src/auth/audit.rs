//! Writes each change that a request has made to the audit log.

use std::panic::resume_unwind;

use axum::{
    RequestExt,
    body::{Body, Bytes},
    extract::Request,
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use shoal_control::Error;
use shoal_protocol::{AuditEntry, DatasetId, RunId, Time};

use super::{caller::Caller, rules::Rule};
use crate::{
    problem::{Problem, TookEffect},
    request_body::declared_length,
};

/// A longer body is left out of the log.
const MAX_DETAIL_BYTES: u64 = 2048;

/// When a route's requests are recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Auditing {
    Never,
    /// The request is carried out and recorded even if its client leaves.
    Always,
    /// The request is recorded once it has succeeded. A client that leaves before then aborts it.
    UnlessAborted,
    /// A request is recorded if its response has `Concerns`.
    IfMarked,
}

/// The run and the data set that a request is about. A handler that creates one puts this in its response.
#[derive(Clone, Default)]
pub struct Concerns {
    pub run: Option<RunId>,
    pub dataset: Option<DatasetId>,
}

impl Concerns {
    pub fn run(id: RunId) -> Self {
        Self { run: Some(id), dataset: None }
    }

    pub fn dataset(id: DatasetId) -> Self {
        Self { run: None, dataset: Some(id) }
    }
}

pub async fn run_and_record(
    rule: &Rule,
    caller: Caller,
    subject: Concerns,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let auditing = rule.auditing;
    if auditing == Auditing::Never {
        return Ok(next.run(request).await);
    }
    let (request, detail) = with_short_json(request).await?;
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let entry = AuditEntry {
        time: Time::now(),
        token: caller.name(),
        action: rule.action.clone(),
        request: format!("{} {}", request.method(), target.chars().take(512).collect::<String>()),
        run: subject.run,
        dataset: subject.dataset,
        detail,
    };
    let control = caller.control.clone();
    let work = async move {
        let response = next.run(request).await;
        let concerns = response.extensions().get::<Concerns>().cloned();
        let has_changed = match auditing {
            Auditing::IfMarked => concerns.is_some(),
            _ => response.status().is_success() || response.extensions().get::<TookEffect>().is_some(),
        };
        if has_changed {
            let Concerns { run, dataset } = concerns.unwrap_or_default();
            let entry = AuditEntry { run: run.or(entry.run), dataset: dataset.or(entry.dataset), ..entry };
            caller.control.audit.record(entry).await;
        }
        response
    };
    if auditing != Auditing::Always {
        return Ok(work.await);
    }
    let task = control.requests.spawn(control.requests_overdue.clone().run_until_cancelled_owned(work));
    Ok(task.await.unwrap_or_else(|error| resume_unwind(error.into_panic())).ok_or(Error::Closing)?)
}

/// Returns the request unchanged, and its body if that is short JSON.
async fn with_short_json(request: Request) -> Result<(Request, Option<serde_json::Value>), Problem> {
    if !declared_length(&request).is_some_and(|bytes| (1..=MAX_DETAIL_BYTES).contains(&bytes)) {
        return Ok((request, None));
    }
    let (head, body) = request.into_parts();
    let bytes: Bytes =
        Request::new(body).extract().await.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, error))?;
    let detail = serde_json::from_slice(&bytes).ok();
    Ok((Request::from_parts(head, Body::from(bytes)), detail))
}
