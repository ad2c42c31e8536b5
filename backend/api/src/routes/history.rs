//! Routes that read a run's history: its steps, snapshots, validations, checkpoints, series and whole event log.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use shoal_control::{Bucket, Control, Gap, LogQuery, Metric, Paging, Series, SeriesName, StepRange};
use shoal_protocol::{
    CheckpointInfo, Event, Invalid, LogEntry, MembershipCost, RunId, RunReport, Step, Timeline, WorkerId,
    check_range,
};
use utoipa::{IntoParams, ToSchema};

use crate::{
    extract::{Path, Query},
    list::{List, ListQuery, MAX_PAGE_ITEMS, Order},
    problem::{JsonResult, Problem},
    state::ControlState,
};

type EntryList = JsonResult<List<LogEntry>>;

/// Returns one page of the log entries that `log_query` selects.
pub async fn list_entries(control: &Control, id: &RunId, log_query: LogQuery, query: ListQuery) -> EntryList {
    Ok(Json(control.history.list(control.history.open(id).await?, log_query, query.paging()?).await?.into()))
}

/// List a run's steps
#[utoipa::path(get, path = "/runs/{id}/steps", params(ListQuery), responses((status = 200, body = List<LogEntry>)))]
pub async fn steps(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> EntryList {
    list_entries(&control, &id, LogQuery::Steps, query).await
}

/// List the snapshots of a run's group
#[utoipa::path(get, path = "/runs/{id}/snapshots", params(ListQuery), responses((status = 200, body = List<LogEntry>)))]
pub async fn snapshots(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> EntryList {
    list_entries(&control, &id, LogQuery::Snapshots, query).await
}

/// List what each change of a run's group has cost
///
/// A page has at most 100 changes.
#[utoipa::path(get, path = "/runs/{id}/costs", params(ListQuery), responses((status = 200, body = List<MembershipCost>)))]
pub async fn costs(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> JsonResult<List<MembershipCost>> {
    let paging = query.paging()?;
    let paging = Paging { limit: paging.limit.min(100), ..paging };
    Ok(Json(control.history.membership_costs(control.history.open(&id).await?, paging).await?.into()))
}

/// List a run's validations
#[utoipa::path(get, path = "/runs/{id}/validations", params(ListQuery), responses((status = 200, body = List<LogEntry>)))]
pub async fn validations(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> EntryList {
    list_entries(&control, &id, LogQuery::Validations, query).await
}

/// List the checkpoints that a run has kept
#[utoipa::path(get, path = "/runs/{id}/checkpoints", params(ListQuery), responses((status = 200, body = List<LogEntry>)))]
pub async fn checkpoints(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ListQuery>,
) -> EntryList {
    list_entries(&control, &id, LogQuery::Checkpoints, query).await
}

/// Make a checkpoint, and respond once it is durable
#[utoipa::path(post, path = "/runs/{id}/checkpoints", responses((status = 201, body = CheckpointInfo)))]
pub async fn checkpoint(
    State(control): ControlState,
    Path(id): Path<RunId>,
) -> Result<(StatusCode, Json<CheckpointInfo>), Problem> {
    Ok((StatusCode::CREATED, Json(control.runs.live(&id).await?.checkpoint().await?)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SeriesParams {
    /// The metric to show: `loss` (the default), `lr`, `rows`, `world_size`, `staleness`, `samples_per_second`, one of
    /// the run's `metrics`, or `validation.NAME` for a figure or a metric of its validations.
    metric: Option<String>,
    /// The first step to include.
    from: Option<u64>,
    /// The last step to include.
    to: Option<u64>,
    /// The most buckets to return: from 1 to 10,000, and 1,000 by default.
    points: Option<u32>,
    /// Show this worker's own `samples_per_second`, or its machine's `cpu_load`, `memory_bytes`, `gpu_load` or
    /// `gpu_memory_bytes`, from its statistics.
    worker: Option<WorkerId>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Series)]
pub struct SeriesList {
    items: Vec<Bucket>,
    /// Where a value was not finite. The buckets leave such values out.
    gaps: Vec<Gap>,
    /// It is always null, since a series has one page.
    #[schema(required)]
    next: Option<u64>,
}

/// Show a metric in buckets of steps, each with its minimum and maximum
#[utoipa::path(get, path = "/runs/{id}/series", params(SeriesParams), responses((status = 200, body = SeriesList)))]
pub async fn series(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<SeriesParams>,
) -> JsonResult<SeriesList> {
    let from = query.from.unwrap_or(0);
    let to = query.to.unwrap_or(u64::MAX);
    let points = query.points.unwrap_or(1000);
    check_range("points", points, 1..=MAX_PAGE_ITEMS)?;
    check_range("from", from, 0..=to)?;
    let run = control.history.open(&id).await?;
    let range = StepRange { from: Step(from), to: Step(to), points };
    if let Some(worker) = query.worker {
        let known = "goes only with the metric `samples_per_second`, `cpu_load`, `memory_bytes`, `gpu_load` or `gpu_memory_bytes`";
        let metric =
            serde_json::from_value(query.metric.into()).map_err(|_| Invalid::new("worker", known))?;
        let items = control.history.worker_series(run, worker, metric, range).await?;
        return Ok(Json(SeriesList { items, gaps: Vec::new(), next: None }));
    }
    let metric = query.metric.map_or(SeriesName::Builtin(Metric::Loss), SeriesName::from);
    if let SeriesName::Logged(name) = &metric
        && !control.runs.get(&id).await?.metrics.contains(name)
    {
        let known = "loss, lr, rows, world_size, staleness, samples_per_second, validation.NAME or one of the run's `metrics`";
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("metric: {name:?} is not {known}")));
    }
    let Series { buckets, gaps } = control.history.series(run, &metric, range).await?;
    Ok(Json(SeriesList { items: buckets, gaps, next: None }))
}

/// Show what a run's time was spent on, and what the changes of its group have cost
#[utoipa::path(get, path = "/runs/{id}/report", responses((status = 200, body = RunReport)))]
pub async fn report(State(control): ControlState, Path(id): Path<RunId>) -> JsonResult<RunReport> {
    Ok(Json(control.runs.report(&id).await?))
}

/// Show each worker's latest tasks, and what limits the run's speed
#[utoipa::path(get, path = "/runs/{id}/timeline", responses((status = 200, body = Timeline)))]
pub async fn timeline(State(control): ControlState, Path(id): Path<RunId>) -> JsonResult<Timeline> {
    Ok(Json(control.runs.timeline(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// List the events that follow this `seq`.
    after: Option<u64>,
    /// The most events to return: from 1 to 10,000, and 1,000 by default.
    limit: Option<u32>,
    #[param(inline)]
    order: Option<Order>,
    /// The event types to include, separated by commas. All are included by default.
    types: Option<String>,
}

/// Parses a comma-separated list of event types. The result is in a fixed order, so that it can be a cache key.
pub fn event_types(list: Option<&str>) -> Result<Vec<&'static str>, Invalid> {
    let Some(list) = list else { return Ok(Event::TYPES.to_vec()) };
    let wanted: Vec<&str> = list.split(',').map(str::trim).collect();
    match wanted.iter().find(|kind| !Event::TYPES.contains(kind)) {
        Some(unknown) => {
            Err(Invalid::new("types", format!("{unknown:?} is none of {}", Event::TYPES.join(", "))))
        }
        None => Ok(Event::TYPES.into_iter().filter(|kind| wanted.contains(kind)).collect()),
    }
}

/// List a run's events
#[utoipa::path(get, path = "/runs/{id}/events", params(EventsQuery), responses((status = 200, body = List<LogEntry>)))]
pub async fn events(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<EventsQuery>,
) -> EntryList {
    let EventsQuery { after, limit, order, types } = query;
    let types = event_types(types.as_deref())?;
    let paging = ListQuery { after, limit, order }.paging()?;
    Ok(Json(control.history.log(control.history.open(&id).await?, &types, paging).await?.into()))
}
