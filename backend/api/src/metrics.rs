//! `GET /metrics`, in Prometheus' text format. Only runs that have not ended are labelled, so `limits.live_runs`
//! bounds the series. A run's id needs no escaping.

use axum::{extract::State, http::header, response::IntoResponse};
use shoal_protocol::{Run, RunState};

use crate::App;

type Reading = fn(&Run) -> Option<f64>;

const OF_RUNS: [(&str, &str, &str, Reading); 9] = [
    ("run_steps_total", "counter", "Steps taken.", |run| Some(run.step.0 as f64)),
    ("run_samples_total", "counter", "Rows trained on.", |run| Some(run.samples_seen as f64)),
    ("run_training_seconds_total", "counter", "Time spent running.", |run| Some(run.training_seconds)),
    ("run_planned_steps", "gauge", "The most steps that the run will take.", |run| {
        Some(run.total_steps?.0 as f64)
    }),
    ("run_workers", "gauge", "Members of the group.", |run| Some(run.world_size.into())),
    ("run_loss", "gauge", "The latest step's loss.", |run| run.loss),
    ("run_validation_loss", "gauge", "The latest validation's loss.", |run| {
        Some(run.validation.as_ref()?.figures.loss)
    }),
    ("run_validation_accuracy_ratio", "gauge", "The latest validation's accuracy.", |run| {
        run.validation.as_ref()?.figures.accuracy
    }),
    ("run_running", "gauge", "1 while the run is running, and 0 while it waits or is paused.", |run| {
        Some((run.state == RunState::Running).into())
    }),
];

fn family(name: &str, kind: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let lines: String =
        samples.into_iter().map(|(labels, value)| format!("shoal_{name}{labels} {value}\n")).collect();
    format!("# HELP shoal_{name} {help}\n# TYPE shoal_{name} {kind}\n{lines}")
}

pub async fn show(State(App { control, subscribers, .. }): State<App>) -> impl IntoResponse {
    let runs = control.live_runs();
    let states =
        [("waiting", RunState::Waiting), ("running", RunState::Running), ("paused", RunState::Paused)];
    let by_state = states.map(|(name, state)| {
        (format!("{{state=\"{name}\"}}"), runs.iter().filter(|run| run.state == state).count() as f64)
    });
    let mut text = family("runs", "gauge", "Runs that have not ended.", by_state);
    for (name, help, value) in [
        (
            "subscribers",
            "Open event streams.",
            (control.settings.limits.subscribers - subscribers.available_permits()) as u64,
        ),
        ("history_backlog_records", "Records that wait for the database.", control.store.journal.backlog()),
        ("disk_room_bytes", "Free disk beyond the reserve.", control.disk_room().unwrap_or_default()),
    ] {
        text += &family(name, "gauge", help, [(String::new(), value as f64)]);
    }
    for (name, kind, help, reading) in OF_RUNS {
        text += &family(
            name,
            kind,
            help,
            runs.iter().filter_map(|run| Some((format!("{{run=\"{}\"}}", run.id), reading(run)?))),
        );
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
