//! The route that exports a run's steps, and optionally its validations, as CSV.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{body::Body, extract::State, response::IntoResponse};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use shoal_control::{Control, Error, LogQuery, Paging, RunKey};
use shoal_protocol::{Event, LogEntry, RunId, Step, StepReport, Time, Validation};
use utoipa::IntoParams;

use crate::{
    download::attachment,
    extract::{Path, Query},
    problem::Problem,
    state::ControlState,
};

const STEP_COLUMNS: [&str; 8] =
    ["step", "time", "loss", "lr", "rows", "world_size", "staleness", "samples_per_second"];
const PAGE: Paging = Paging { limit: 1000, bytes: 2 << 20, ..Paging::ALL };

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// Add a column `validation.NAME` for each figure of the validations, and a row for each validation of a folded step.
    validations: Option<bool>,
}

/// Export a run's steps as CSV
///
/// Each metric that a script has logged has a column `metrics.NAME`. Old steps that have been folded into buckets are
/// left out.
#[utoipa::path(get, path = "/runs/{id}/history.csv", params(ExportQuery),
    responses((status = 200, body = String, content_type = "text/csv")))]
pub async fn export(
    State(control): ControlState,
    Path(id): Path<RunId>,
    Query(query): Query<ExportQuery>,
) -> Result<impl IntoResponse, Problem> {
    let run = control.history.open(&id).await?;
    let view = control.runs.get(&id).await?;
    let mut table = Table {
        control,
        run,
        last_step: view.step,
        metric_names: view.metrics,
        figure_names: BTreeSet::new(),
        validations: BTreeMap::new(),
    };
    if query.validations == Some(true) {
        table.load_validations().await?;
    }
    let header = table.header();
    let pages = stream::try_unfold((table, Some(0)), async |(mut table, after): (Table, Option<u64>)| {
        let Some(after) = after.filter(|after| *after < table.last_step.0) else {
            return Ok::<_, Error>(None);
        };
        let page = table
            .control
            .history
            .list(table.run, LogQuery::Steps, Paging { after: Some(after), ..PAGE })
            .await?;
        let lines: String = page.items.iter().map(|entry| table.lines_through(entry)).collect();
        Ok(Some((lines.into_bytes(), (table, page.next))))
    });
    Ok((attachment("history.csv", "text/csv"), Body::from_stream(stream::iter([Ok(header)]).chain(pages))))
}

type Figures = BTreeMap<String, f64>;

struct Table {
    control: Arc<Control>,
    run: RunKey,
    last_step: Step,
    metric_names: Vec<String>,
    figure_names: BTreeSet<String>,
    /// The validations that have not been written yet.
    validations: BTreeMap<Step, (Time, Figures)>,
}

fn figures_of(Validation { figures, .. }: Validation) -> Figures {
    let own = [
        ("loss", Some(figures.loss).filter(|loss| loss.is_finite())),
        ("accuracy", figures.accuracy),
        ("balanced_accuracy", figures.balanced_accuracy),
        ("auc", figures.auc),
        ("rmse", figures.rmse),
        ("mae", figures.mae),
        ("r2", figures.r2),
    ];
    let all = own.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(figures.metrics);
    all.filter_map(|(name, value)| Some((name, value?))).collect()
}

fn cell(value: Option<f64>) -> String {
    value.map_or(",".to_owned(), |value| format!(",{value}"))
}

impl Table {
    async fn load_validations(&mut self) -> Result<(), Error> {
        let mut paging = PAGE;
        loop {
            let page = self.control.history.list(self.run, LogQuery::Validations, paging).await?;
            for LogEntry { time, event, .. } in page.items {
                if let Event::Validation(validation) = event {
                    let (step, figures) = (validation.step, figures_of(validation));
                    self.figure_names.extend(figures.keys().cloned());
                    self.validations.insert(step, (time, figures));
                }
            }
            paging.after = page.next;
            if page.next.is_none() {
                return Ok(());
            }
        }
    }

    /// A prefix keeps a metric's name apart from the other columns, and from being taken for a formula.
    fn header(&self) -> Vec<u8> {
        let logged = self.metric_names.iter().map(|name| format!("metrics.{name}"));
        let figures = self.figure_names.iter().map(|name| format!("validation.{name}"));
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer
            .write_record(STEP_COLUMNS.map(String::from).into_iter().chain(logged).chain(figures))
            .expect("it writes to memory");
        writer.into_inner().expect("it writes to memory")
    }

    fn figure_cells(&self, figures: &Figures) -> String {
        self.figure_names.iter().map(|name| cell(figures.get(name).copied())).collect()
    }

    /// Returns a step's line, after those of any earlier validations that had no step to go with.
    fn lines_through(&mut self, entry: &LogEntry) -> String {
        let Event::Step(report) = &entry.event else { return String::new() };
        let StepReport { step, loss, lr, rows, world_size, staleness, samples_per_second, metrics } = report;
        let mut lines = String::new();
        while let Some(earlier) = self.validations.first_entry().filter(|first| first.key() < step) {
            let (step, (time, figures)) = earlier.remove_entry();
            let blanks = ",".repeat(STEP_COLUMNS.len() - 2 + self.metric_names.len());
            lines += &format!("{step},{time}{blanks}{}\n", self.figure_cells(&figures));
        }
        let logged: String =
            self.metric_names.iter().map(|name| cell(metrics.get(name).copied().flatten())).collect();
        let figures = self.validations.remove(step).map(|(_, figures)| figures).unwrap_or_default();
        let (time, figures) = (entry.time, self.figure_cells(&figures));
        lines
            + &format!(
                "{step},{time},{loss},{lr},{rows},{world_size},{staleness},{samples_per_second}{logged}{figures}\n"
            )
    }
}
