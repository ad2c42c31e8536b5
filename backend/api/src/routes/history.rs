//! Routes that read a run's history: its steps, snapshots, validations, checkpoints, series and whole event log.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State, http::StatusCode, response::IntoResponse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use shoal_control::Control;
use shoal_control::{Bucket, LogQuery, Metric, Paging, SeriesName, SeriesQuery};
use shoal_protocol::{
    CheckpointInfo, Event, Invalid, LogEntry, MembershipCost, RunId, Step, StepReport, Timeline, WorkerId,
    check_range,
};
use utoipa::IntoParams;

use crate::{
    download::attachment,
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
    /// Show this worker's own `samples_per_second`, taken from its statistics.
    worker: Option<WorkerId>,
}

/// Show a metric in buckets of steps, each with its minimum and maximum
#[utoipa::path(get, path = "/runs/{id}/series", params(SeriesParams), responses((status = 200, body = List<Bucket>)))]
pub async fn series(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<SeriesParams>,
) -> JsonResult<List<Bucket>> {
    let from = query.from.unwrap_or(0);
    let to = query.to.unwrap_or(u64::MAX);
    let points = query.points.unwrap_or(1000);
    check_range("points", points, 1..=MAX_PAGE_ITEMS)?;
    check_range("from", from, 0..=to)?;
    let run = control.history.open(&id).await?;
    let metric = query.metric.map_or(SeriesName::Builtin(Metric::Loss), SeriesName::from);
    if let SeriesName::Logged(name) = &metric
        && !control.runs.get(&id).await?.metrics.contains(name)
    {
        let known = "loss, lr, rows, world_size, staleness, samples_per_second, validation.NAME or one of the run's `metrics`";
        return Err(Problem::new(StatusCode::BAD_REQUEST, format!("metric: {name:?} is not {known}")));
    }
    let series = SeriesQuery { metric, from: Step(from), to: Step(to), points };
    let items = match query.worker {
        None => control.history.series(run, series).await?,
        Some(worker) if series.metric == SeriesName::Builtin(Metric::SamplesPerSecond) => {
            control.history.worker_speed(run, worker, series).await?
        }
        Some(_) => {
            return Err(Invalid::new("worker", "goes only with the metric `samples_per_second`").into());
        }
    };
    Ok(Json(List { items, next: None }))
}

/// Export a run's steps as CSV
///
/// Each metric that a script has logged has a column `metrics.NAME`. Old steps that have been folded into buckets are
/// left out.
#[utoipa::path(get, path = "/runs/{id}/history.csv", responses((status = 200, body = String, content_type = "text/csv")))]
pub async fn export(
    State(control): ControlState,
    Path(id): Path<RunId>,
) -> Result<impl IntoResponse, Problem> {
    let run = control.history.open(&id).await?;
    let view = control.runs.get(&id).await?;
    let last_step = view.step;
    let header = csv_header(&view.metrics);
    let pages = stream::try_unfold(
        (control, view.metrics, Some(0)),
        move |(control, names, after): (Arc<Control>, Vec<String>, Option<u64>)| async move {
            let Some(after) = after.filter(|after| *after < last_step.0) else {
                return Ok::<_, shoal_control::Error>(None);
            };
            let page = control
                .history
                .list(run, LogQuery::Steps, Paging { after: Some(after), limit: 1000, ..Paging::ALL })
                .await?;
            let lines: String = page.items.iter().map(|entry| csv_line(entry, &names)).collect();
            Ok(Some((lines.into_bytes(), (control, names, page.next))))
        },
    );
    Ok((attachment("history.csv", "text/csv"), Body::from_stream(stream::iter([Ok(header)]).chain(pages))))
}

/// The prefix keeps a metric's name apart from the other columns, and from being taken for a formula.
fn csv_header(metric_names: &[String]) -> Vec<u8> {
    let fixed = ["step", "time", "loss", "lr", "rows", "world_size", "staleness", "samples_per_second"];
    let logged = metric_names.iter().map(|name| format!("metrics.{name}"));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(fixed.map(String::from).into_iter().chain(logged)).expect("it writes to memory");
    writer.into_inner().expect("it writes to memory")
}

fn csv_line(entry: &LogEntry, metric_names: &[String]) -> String {
    let Event::Step(report) = &entry.event else { return String::new() };
    let StepReport { step, loss, lr, rows, world_size, staleness, samples_per_second, metrics } = report;
    let cell = |name: &String| {
        metrics.get(name).copied().flatten().map_or(",".to_owned(), |value| format!(",{value}"))
    };
    let logged: String = metric_names.iter().map(cell).collect();
    format!(
        "{step},{},{loss},{lr},{rows},{world_size},{staleness},{samples_per_second}{logged}\n",
        entry.time
    )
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
