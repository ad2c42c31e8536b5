//! Routes that create, show, control and delete runs.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Deserializer};
use shoal_control::{Created, Until};
use shoal_protocol::{Run, RunId, Spec, Step};
use utoipa::{IntoParams, ToSchema};

use crate::{
    extract::{JsonBody, Path, Query, RawBody, seconds},
    list::{List, ListQuery},
    problem::{JsonResult, Problem},
    state::ControlState,
};

/// Start a run
#[utoipa::path(post, path = "/runs", operation_id = "create_run", request_body = Spec,
    responses((status = 201, body = Run), (status = 200, body = Run, description = "The same spec and id were sent before")))]
pub async fn create(
    State(control): ControlState,
    RawBody(spec): RawBody,
) -> Result<(StatusCode, Json<Run>), Problem> {
    Ok(match control.runs.create(Spec::parse(&spec)?).await? {
        Created::New(run) => (StatusCode::CREATED, Json(run)),
        Created::Existing(run) => (StatusCode::OK, Json(run)),
    })
}

/// List runs
#[utoipa::path(get, path = "/runs", operation_id = "list_runs", params(ListQuery), responses((status = 200, body = List<Run>)))]
pub async fn list(State(control): ControlState, Query(query): Query<ListQuery>) -> JsonResult<List<Run>> {
    Ok(Json(control.runs.list(query.paging()?).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Wait up to this many seconds for the run to end.
    wait: Option<f64>,
}

/// Show a run
#[utoipa::path(get, path = "/runs/{id}", operation_id = "show_run", params(WaitQuery), responses((status = 200, body = Run)))]
pub async fn show(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<WaitQuery>,
) -> JsonResult<Run> {
    Ok(Json(control.runs.wait(&id, seconds("wait", query.wait)?).await?))
}

/// Delete a run, with its history, checkpoints and models
///
/// The status is 409 if the run has not ended.
#[utoipa::path(delete, path = "/runs/{id}", operation_id = "delete_run", responses((status = 204)))]
pub async fn delete(State(control): ControlState, Path(id): Path<RunId>) -> Result<StatusCode, Problem> {
    control.runs.delete(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a run at the step that it has reached
///
/// A script first finishes the step that it has begun. The response waits up to 10 seconds for that.
#[utoipa::path(post, path = "/runs/{id}/pause", responses((status = 200, body = Run)))]
pub async fn pause(State(control): ControlState, Path(id): Path<RunId>) -> JsonResult<Run> {
    Ok(Json(control.runs.live(&id).await?.pause().await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    /// Pause again at this step. Null cancels any pause ahead. If the key is left out, only the spec's `pause_at_step`
    /// still applies.
    #[serde(default = "default_until", deserialize_with = "until_step")]
    #[schema(value_type = Option<Step>)]
    until_step: Until,
}

fn default_until() -> Until {
    Until::SpecsPause
}

fn until_step<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Until, D::Error> {
    Ok(Option::deserialize(deserializer)?.map_or(Until::End, Until::Step))
}

/// Resume a run
///
/// A script's run that has failed can be resumed too. It goes on from its newest checkpoint.
#[utoipa::path(post, path = "/runs/{id}/resume", request_body = Option<Resume>, responses((status = 200, body = Run)))]
pub async fn resume(
    State(control): ControlState,
    Path(id): Path<RunId>,
    JsonBody(body): JsonBody<Resume>,
) -> JsonResult<Run> {
    Ok(Json(control.runs.resume(&id, body.until_step).await?))
}

/// Stop a run permanently, and store its model
#[utoipa::path(post, path = "/runs/{id}/stop", responses((status = 200, body = Run)))]
pub async fn stop(State(control): ControlState, Path(id): Path<RunId>) -> JsonResult<Run> {
    Ok(Json(control.runs.stop(&id).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    /// The limit on the run's speed. Null removes it.
    max_steps_per_second: Option<f64>,
}

/// Set or remove the limit on a run's steps per second
#[utoipa::path(put, path = "/runs/{id}/pace", request_body = Pace, responses((status = 200, body = Run)))]
pub async fn pace(
    State(control): ControlState,
    Path(id): Path<RunId>,
    JsonBody(body): JsonBody<Pace>,
) -> JsonResult<Run> {
    Ok(Json(control.runs.live(&id).await?.set_pace(body.max_steps_per_second).await?))
}
