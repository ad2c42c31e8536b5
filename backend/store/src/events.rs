//! How a log entry is stored. Steps have a table of their own, and every other event is JSON in `events`.

use shoal_protocol::{Event, LogEntry, Metrics, Seq, Step, StepReport, Time};
use sqlx::{FromRow, Row, SqliteConnection, query, sqlite::SqliteRow, types::Json};

use crate::RunKey;

/// A row of the table `steps`.
pub(crate) struct StepRow {
    seq: u64,
    step: u64,
    time: i64,
    loss: f64,
    lr: f64,
    rows: u64,
    world_size: u32,
    staleness: u64,
    samples_per_second: f64,
    metrics: Metrics,
}

impl FromRow<'_, SqliteRow> for StepRow {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            seq: row.try_get("seq")?,
            step: row.try_get("step")?,
            time: row.try_get("time")?,
            loss: row.try_get("loss")?,
            lr: row.try_get("lr")?,
            rows: row.try_get("rows")?,
            world_size: row.try_get("world_size")?,
            staleness: row.try_get("staleness")?,
            samples_per_second: row.try_get("samples_per_second")?,
            metrics: row.try_get::<Option<Json<_>>, _>("metrics")?.unwrap_or_default().0,
        })
    }
}

impl From<StepRow> for LogEntry {
    fn from(
        StepRow { seq, step, time, loss, lr, rows, world_size, staleness, samples_per_second, metrics }: StepRow,
    ) -> Self {
        let report = StepReport {
            step: Step(step),
            loss,
            lr,
            rows,
            world_size,
            staleness,
            samples_per_second,
            metrics,
        };
        Self { seq: Seq(seq), time: Time::from_micros(time), event: Event::Step(report) }
    }
}

/// Inserts an entry into `events`. A `void` one stays in the log, but no longer counts.
pub(crate) async fn insert_event(
    database: &mut SqliteConnection,
    run: RunKey,
    entry: &LogEntry,
    void: bool,
) -> sqlx::Result<()> {
    let (step, worker) = match &entry.event {
        Event::Validation(validation) => (Some(validation.step), None),
        Event::Checkpoint(checkpoint) => (Some(checkpoint.step), None),
        Event::WorkerStats(sample) => (None, Some(sample.worker_id.0)),
        _ => (None, None),
    };
    query("INSERT INTO events (run, seq, step, worker, void, body, type) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6 ->> 'type')")
        .bind(run.0)
        .bind(entry.seq.0 as i64)
        .bind(step.map(|step| step.0 as i64))
        .bind(worker)
        .bind(void)
        .bind(Json(entry))
        .execute(database)
        .await
        .map(drop)
}
