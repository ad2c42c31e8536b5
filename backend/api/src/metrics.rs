//! `GET /metrics`, in Prometheus' text format.
//!
//! Each scrape fills a new registry from the server's current state. Only runs that have not ended get a label, so
//! `limits.live_runs` bounds the number of series.

use std::io;

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus::{CounterVec, Gauge, GaugeVec, Opts, Registry, TextEncoder, core::Collector};
use shoal_control::Counters;
use shoal_protocol::{Run, RunState};

use crate::{problem::Problem, state::AppState};

const LIVE_STATES: [(&str, RunState); 3] =
    [("waiting", RunState::Waiting), ("running", RunState::Running), ("paused", RunState::Paused)];
const ENDED_STATES: [(&str, RunState); 3] =
    [("completed", RunState::Completed), ("stopped", RunState::Stopped), ("failed", RunState::Failed)];

/// The metrics of one scrape. Each method adds a metric, whose name gets the prefix `shoal_`.
#[derive(Default)]
struct Scrape(Registry);

impl Scrape {
    fn register<Metric: Collector + Clone + 'static>(&self, metric: prometheus::Result<Metric>) -> Metric {
        let metric = metric.expect("the metric's name and label are valid");
        self.0.register(Box::new(metric.clone())).expect("each metric has a name of its own");
        metric
    }

    fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.register(Gauge::with_opts(Opts::new(name, help).namespace("shoal")))
    }

    fn gauges_by(&self, label: &str, name: &str, help: &str) -> GaugeVec {
        self.register(GaugeVec::new(Opts::new(name, help).namespace("shoal"), &[label]))
    }

    fn counters_by(&self, label: &str, name: &str, help: &str) -> CounterVec {
        self.register(CounterVec::new(Opts::new(name, help).namespace("shoal"), &[label]))
    }
}

pub async fn serve_metrics(State(app): State<AppState>) -> Result<impl IntoResponse, Problem> {
    let control = &app.control;
    let runs = control.runs.unended().await;
    let scrape = Scrape::default();

    let live = scrape.gauges_by("state", "runs", "Runs that have not ended.");
    for (label, state) in LIVE_STATES {
        live.with_label_values(&[label])
            .set(runs.iter().filter(|(run, _)| run.state == state).count() as f64);
    }
    let ended = scrape.counters_by("state", "runs_ended_total", "Runs that have ended, deleted ones too.");
    for (label, state) in ENDED_STATES {
        let count = control.runs.count_ended(state).await?;
        ended.with_label_values(&[label]).inc_by(count as f64);
    }
    let subscribers = control.settings().limits.subscribers - app.subscriber_permits.available_permits();
    scrape.gauge("subscribers", "Open event streams.").set(subscribers as f64);
    let backlog = control.history.backlog();
    scrape.gauge("history_backlog_records", "Records that wait for the database.").set(backlog as f64);
    let disk_room = control.disk().usable_bytes().unwrap_or_default();
    scrape.gauge("disk_room_bytes", "Free disk beyond the reserve.").set(disk_room as f64);
    add_run_metrics(&scrape, &runs);

    let text = TextEncoder::new().encode_to_string(&scrape.0.gather()).map_err(io::Error::other)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn add_run_metrics(scrape: &Scrape, runs: &[(Run, Counters)]) {
    let counter = |name, help, value_of: fn(&Counters) -> f64| {
        let metric = scrape.counters_by("run", name, help);
        for (run, counters) in runs {
            metric.with_label_values(&[run.id.as_str()]).inc_by(value_of(counters));
        }
    };
    counter("run_steps_total", "Steps taken, those that were rewound too.", |counters| counters.steps as f64);
    counter("run_samples_total", "Rows trained on, those that were rewound too.", |counters| {
        counters.samples as f64
    });
    counter("run_training_seconds_total", "Time spent running.", |counters| counters.training_seconds);

    let gauge = |name, help, value_of: fn(&Run) -> Option<f64>| {
        let metric = scrape.gauges_by("run", name, help);
        for (run, _) in runs {
            if let Some(value) = value_of(run) {
                metric.with_label_values(&[run.id.as_str()]).set(value);
            }
        }
    };
    gauge("run_planned_steps", "The most steps that the run will take.", |run| {
        Some(run.total_steps?.0 as f64)
    });
    gauge("run_workers", "Members of the group.", |run| Some(run.world_size.into()));
    gauge("run_loss", "The latest step's loss.", |run| run.loss);
    gauge("run_validation_loss", "The latest validation's loss.", |run| {
        Some(run.validation.as_ref()?.figures.loss)
    });
    gauge("run_validation_accuracy_ratio", "The latest validation's accuracy.", |run| {
        run.validation.as_ref()?.figures.accuracy
    });
    gauge("run_running", "1 while the run is running, and 0 while it waits or is paused.", |run| {
        Some((run.state == RunState::Running).into())
    });
}
