//! Routes that create, show, control and delete runs.

use axum::{Extension, Json, extract::State, http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Deserializer, Serialize};
use shoal_control::{Created, FoundRuns, RunFilter, RunSort, Until};
use shoal_protocol::{ForkRequest, Invalid, Run, RunEdit, RunId, RunState, Spec, Step};
use utoipa::{IntoParams, ToSchema};

use crate::{
    auth::{Caller, Concerns},
    extract::{JsonBody, Path, Query, RawBody, seconds},
    list::{ListQuery, Order},
    problem::{JsonResult, Problem},
    state::ControlState,
};

const MAX_SEARCH_WORDS: usize = 16;

/// Start a run
#[utoipa::path(post, path = "/runs", operation_id = "create_run", request_body = Spec,
    responses((status = 201, body = Run), (status = 200, body = Run, description = "The same spec and id were sent before")))]
pub async fn create(
    State(control): ControlState,
    caller: Caller,
    RawBody(spec): RawBody,
) -> Result<impl IntoResponse, Problem> {
    Ok(respond_with(control.runs.create(Spec::parse(&spec)?, caller.actor()?).await?))
}

/// Start a run that goes on from one of this run's checkpoints
///
/// It has the weights, the optimizer's state and the position, and a copy of the history up to there. The body's other keys
/// replace those of the spec.
#[utoipa::path(post, path = "/runs/{id}/fork", operation_id = "fork_run", request_body = Option<ForkRequest>,
    responses((status = 201, body = Run), (status = 200, body = Run, description = "The same fork and id were sent before")))]
pub async fn fork(
    State(control): ControlState,
    Path(id): Path<RunId>,
    caller: Caller,
    RawBody(request): RawBody,
) -> Result<impl IntoResponse, Problem> {
    Ok(respond_with(control.runs.fork(id, ForkRequest::parse(&request)?, caller.actor()?).await?))
}

fn respond_with(created: Created) -> impl IntoResponse {
    let (status, run) = match created {
        Created::New(run) => (StatusCode::CREATED, run),
        Created::Existing(run) => (StatusCode::OK, run),
    };
    (status, Extension(Concerns::run(run.id.clone())), Json(run))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunsQuery {
    /// The `next` of the previous page.
    after: Option<u64>,
    /// The most runs to return: from 1 to 10,000, and 1,000 by default.
    limit: Option<u32>,
    #[param(inline)]
    order: Option<Order>,
    /// List only the runs in this state.
    state: Option<RunState>,
    /// List only the runs that have ended, or only those that have not.
    ended: Option<bool>,
    /// List only the runs that have exactly this tag.
    tag: Option<String>,
    /// Up to 16 words, each of which must match. A word matches a part of the name, the owner or the data file's name, a
    /// whole tag, model type or data set id, and the id or its first four or more characters.
    search: Option<String>,
    /// List only the runs that started from this run's weights.
    init: Option<RunId>,
    /// With `score`, the best validation comes first. `shortest` and `longest` go by `training_seconds`. `order` decides
    /// among equals.
    #[param(inline)]
    sort: Option<Sort>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    Created,
    Score,
    Shortest,
    Longest,
}

#[derive(Serialize, ToSchema)]
pub struct RunList {
    items: Vec<Run>,
    /// Send this as `after` to get the next page. It is null on the last page.
    #[schema(required)]
    next: Option<u64>,
    /// How many runs match, on all pages.
    total: usize,
}

/// List runs
#[utoipa::path(get, path = "/runs", operation_id = "list_runs", params(RunsQuery), responses((status = 200, body = RunList)))]
pub async fn list(State(control): ControlState, Query(query): Query<RunsQuery>) -> JsonResult<RunList> {
    let RunsQuery { after, limit, order, state, ended, tag, search, init, sort } = query;
    if search.iter().flat_map(|text| text.split_whitespace()).count() > MAX_SEARCH_WORDS {
        return Err(Invalid::new("search", format!("may have at most {MAX_SEARCH_WORDS} words")).into());
    }
    let sort = match sort {
        None | Some(Sort::Created) => RunSort::Created,
        Some(Sort::Score) => RunSort::BestScore,
        Some(Sort::Shortest) => RunSort::Shortest,
        Some(Sort::Longest) => RunSort::Longest,
    };
    let filter = RunFilter { state, has_ended: ended, tag, search, init, sort };
    let FoundRuns { page, total } =
        control.runs.list(&filter, ListQuery { after, limit, order }.paging()?).await?;
    Ok(Json(RunList { items: page.items, next: page.next, total }))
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

/// Change a run's name, tags or priority
#[utoipa::path(patch, path = "/runs/{id}", operation_id = "edit_run", request_body = RunEdit, responses((status = 200, body = Run)))]
pub async fn edit(
    State(control): ControlState,
    Path(id): Path<RunId>,
    caller: Caller,
    JsonBody(edit): JsonBody<RunEdit>,
) -> JsonResult<Run> {
    Ok(Json(control.runs.edit(&id, edit, &caller.actor()?).await?))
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
pub async fn stop(State(control): ControlState, Path(id): Path<RunId>, caller: Caller) -> JsonResult<Run> {
    Ok(Json(control.runs.stop(&id, caller.actor()?.name).await?))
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
