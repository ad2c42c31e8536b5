//! Writes the journal to SQLite in batches, in order. It waits out a locked database or a full disk, and gives up only
//! on a run whose own records the database refuses.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use shoal_protocol::{Event, LogEntry, Step, StepReport};
use sqlx::{QueryBuilder, SqliteConnection, SqlitePool, query, types::Json};
use tokio::time::{sleep, timeout};

use crate::{
    Error, Journal, JournalRecord, RunKey, StateDir, WriteFailure, WriteFailureCause, buckets,
    database::Database,
    events::{StepRow, insert_event},
    team,
};

/// How long records accumulate before they are written, unless someone is waiting for them.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The pause between two attempts at a write that failed.
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// The number of steps in one insertion, which is well within SQLite's limit on a statement's parameters.
const STEPS_PER_STATEMENT: usize = 1000;

type Batch<'a> = [&'a (RunKey, JournalRecord)];

/// A step that waits to be inserted together with others.
struct PendingStep<'a> {
    run: RunKey,
    entry: &'a LogEntry,
    report: &'a StepReport,
}

/// The task that moves records from the journal into the database.
pub(crate) struct JournalWriter {
    pub folder: Arc<StateDir>,
    pub journal: Arc<Journal>,
    pub database: Database,
}

impl JournalWriter {
    /// Starts the task. This is not an async function, so that the task is compiled in this crate, which is fully optimized.
    pub fn spawn(self) {
        tokio::spawn(self.write_forever());
    }

    /// Writes the journal's records as they come. It is the only task that does.
    async fn write_forever(self) {
        let journal = &self.journal;
        loop {
            journal.not_empty.notified().await;
            timeout(BATCH_DELAY, journal.flush_requested.notified()).await.ok();
            let (records, position) = journal.take();
            let (rejected, batch): (Vec<_>, Vec<_>) =
                records.iter().partition(|(run, _)| journal.rejection(*run).is_some());
            if self.write_with_retries(&batch).await.is_err() {
                self.write_each_run(&batch).await;
            }
            self.write_end_of_run(&rejected).await;
            let samples = batch.iter().filter(|(_, record)| {
                matches!(record, JournalRecord::Event(LogEntry { event: Event::WorkerStats(_), .. }))
            });
            journal.runs_with_new_samples.lock().extend(samples.map(|(run, _)| *run));
            journal.report_success(position);
        }
    }

    /// Retries until the batch is written, or fails with an error that repeating cannot clear.
    async fn write_with_retries(&self, batch: &Batch<'_>) -> Result<(), Error> {
        loop {
            let error = match write(&self.database.writer, batch).await.map_err(Error::from) {
                Err(error) if !error.is_permanent() => error,
                outcome => return outcome,
            };
            if self.journal.write_failure().is_none() {
                tracing::warn!("history cannot be written, and waits in memory: {error}");
            }
            let cause = if error.is_busy() {
                WriteFailureCause::Locked
            } else if error.is_disk_full() {
                self.folder.disk.check_quota();
                WriteFailureCause::DiskFull
            } else {
                WriteFailureCause::Other
            };
            self.journal.report_failure(WriteFailure { cause, message: error.to_string() });
            sleep(RETRY_DELAY).await;
        }
    }

    /// Writes a failed batch one run at a time, and rejects the runs whose records made it fail.
    async fn write_each_run(&self, batch: &Batch<'_>) {
        let mut by_run: BTreeMap<RunKey, Vec<_>> = BTreeMap::new();
        for record in batch {
            by_run.entry(record.0).or_default().push(*record);
        }
        for (run, records) in by_run {
            if let Err(error) = self.write_with_retries(&records).await {
                tracing::error!("the database refuses the history of the run in runs/{}: {error}", run.0);
                self.journal.reject(run, error.to_string());
                self.write_end_of_run(&records).await;
            }
        }
    }

    /// Writes those of a rejected run's records that tell how it ended, as far as the database accepts them.
    async fn write_end_of_run(&self, records: &Batch<'_>) {
        for record in records {
            let describes_the_end = match &record.1 {
                JournalRecord::Event(entry) => matches!(
                    entry.event,
                    Event::State(_) | Event::Warning(_) | Event::Worker(_) | Event::ParamServer(_)
                ),
                JournalRecord::ViewAndIntent(..) | JournalRecord::WorkerLog(..) | JournalRecord::Audit(_) => {
                    true
                }
                JournalRecord::DropCheckpoint(_)
                | JournalRecord::Incarnation(_)
                | JournalRecord::Compact(_) => false,
            };
            if describes_the_end {
                self.write_with_retries(&[record]).await.ok();
            }
        }
    }
}

/// Writes a batch in one transaction. Steps are collected and inserted together, before any record that reads them.
async fn write(writer: &SqlitePool, batch: &Batch<'_>) -> sqlx::Result<()> {
    let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
    let mut steps = Vec::new();
    for (run, record) in batch {
        match record {
            JournalRecord::Event(entry @ LogEntry { event: Event::Step(report), .. }) => {
                steps.push(PendingStep { run: *run, entry, report })
            }
            JournalRecord::Event(entry @ LogEntry { event: Event::Rewound(rewound), .. }) => {
                insert_steps(&mut transaction, &std::mem::take(&mut steps)).await?;
                rewind(&mut transaction, *run, rewound.step).await?;
                insert_event(&mut transaction, *run, entry, false).await?;
            }
            JournalRecord::Compact(step) => {
                insert_steps(&mut transaction, &std::mem::take(&mut steps)).await?;
                buckets::compact_history(&mut transaction, *run, *step).await?;
            }
            other => apply(&mut transaction, *run, other).await?,
        }
    }
    insert_steps(&mut transaction, &steps).await?;
    transaction.commit().await
}

/// Writes a record that does not depend on the table `steps`.
async fn apply(database: &mut SqliteConnection, run: RunKey, record: &JournalRecord) -> sqlx::Result<()> {
    let statement = match record {
        JournalRecord::Event(entry) => {
            insert_event(database, run, entry, false).await?;
            let Event::Worker(worker) = &entry.event else { return Ok(()) };
            query("INSERT INTO workers (id, body, run) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET body = excluded.body")
                .bind(worker.id.0)
                .bind(Json(worker))
        }
        JournalRecord::ViewAndIntent(status, intent) => {
            query("UPDATE runs SET ended = ?, body = ?, intent = ? WHERE key = ?")
                .bind(status.state.has_ended())
                .bind(Json(status))
                .bind(Json(intent))
        }
        JournalRecord::WorkerLog(worker, lines) => {
            query("UPDATE workers SET log = ? WHERE id = ? AND run = ?").bind(Json(lines)).bind(worker.0)
        }
        JournalRecord::Audit(entry) => return team::insert_audit_entry(database, entry).await,
        JournalRecord::Incarnation(incarnation) => {
            query("UPDATE runs SET incarnation = ? WHERE key = ?").bind(incarnation.0)
        }
        JournalRecord::Compact(_) => return Ok(()),
        JournalRecord::DropCheckpoint(step) => {
            query("UPDATE events SET void = 1 WHERE type = 'checkpoint' AND step = ? AND run = ?")
                .bind(step.0 as i64)
        }
    };
    statement.bind(run.0).execute(database).await.map(drop)
}

/// Inserts steps, and the buckets that they complete.
async fn insert_steps(database: &mut SqliteConnection, steps: &[PendingStep<'_>]) -> sqlx::Result<()> {
    for chunk in steps.chunks(STEPS_PER_STATEMENT) {
        let mut insert = QueryBuilder::new(
            "INSERT OR REPLACE INTO steps (run, step, seq, time, loss, lr, rows, world_size, staleness, samples_per_second, metrics) ",
        );
        insert.push_values(chunk, |mut row, PendingStep { run, entry, report }| {
            row.push_bind(run.0).push_bind(report.step.0 as i64);
            row.push_bind(entry.seq.0 as i64).push_bind(entry.time.micros());
            row.push_bind(report.loss).push_bind(report.lr).push_bind(report.rows as i64);
            row.push_bind(report.world_size)
                .push_bind(report.staleness as i64)
                .push_bind(report.samples_per_second);
            row.push_bind((!report.metrics.is_empty()).then_some(Json(&report.metrics)));
        });
        insert.build().persistent(false).execute(&mut *database).await?;
    }
    let names: BTreeSet<_> =
        steps.iter().flat_map(|step| step.report.metrics.keys().map(|name| (step.run, name))).collect();
    for (run, name) in names {
        let insert = query(
            "INSERT OR IGNORE INTO metric_names SELECT ?1, ?2, 6 + count(*) FROM metric_names WHERE run = ?1",
        );
        insert.bind(run.0).bind(name).execute(&mut *database).await?;
    }
    let mut spans: BTreeMap<RunKey, RangeInclusive<Step>> = BTreeMap::new();
    for PendingStep { run, report, .. } in steps {
        let first = spans.get(run).map_or(report.step, |span| *span.start());
        spans.insert(*run, first..=report.step);
    }
    for (run, span) in spans {
        buckets::roll_up(database, run, *span.start(), *span.end()).await?;
    }
    Ok(())
}

/// Marks everything after `step` as void. Those steps move to `events`, so that the log keeps every `seq`.
async fn rewind(database: &mut SqliteConnection, run: RunKey, step: Step) -> sqlx::Result<()> {
    let later: Vec<StepRow> = sqlx::query_as("DELETE FROM steps WHERE run = ? AND step > ? RETURNING *")
        .bind(run.0)
        .bind(step.0 as i64)
        .fetch_all(&mut *database)
        .await?;
    for row in later {
        insert_event(database, run, &row.into(), true).await?;
    }
    let delete = query("DELETE FROM buckets WHERE run = ? AND worker = 0 AND step > ?");
    delete.bind(run.0).bind(step.0 as i64).execute(&mut *database).await?;
    query("UPDATE events SET void = 1 WHERE run = ? AND type IN ('validation', 'checkpoint') AND step > ?")
        .bind(run.0)
        .bind(step.0 as i64)
        .execute(database)
        .await
        .map(drop)
}
