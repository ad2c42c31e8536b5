//! Reads a run's log: whole, by type, or as the steps, validations and statistics that still count.

use shoal_protocol::{Event, LogEntry, Seq, Step, Validation, WorkerId};
use sqlx::{FromRow, QueryBuilder, Row, Sqlite, sqlite::SqliteRow, types::Json};

use crate::{
    Error, Page, Paging, RunKey,
    database::{Database, parse_body},
    events::StepRow,
};

/// The approximate size of a step's JSON.
const STEP_BYTES: usize = 200;

/// Selects the events of one kind, without those that were rewound or pruned.
#[derive(Clone, Copy, Debug)]
pub enum LogQuery {
    /// The steps, whose cursor is the step number. Every other kind has the `seq` as its cursor.
    Steps,
    Snapshots,
    Validations,
    Checkpoints,
    Servers,
    Stats(WorkerId),
}

/// Returns a step, and about the size of its JSON.
fn step_entry(row: &SqliteRow) -> Result<(LogEntry, usize), Error> {
    let metrics_bytes = row.try_get::<Option<&str>, _>("metrics")?.map_or(0, str::len);
    Ok((StepRow::from_row(row)?.into(), STEP_BYTES + metrics_bytes))
}

/// Reads the runs' logs of events.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub(crate) database: &'a Database,
}

impl History<'_> {
    /// Returns a page of the events of one kind that still count.
    pub async fn list(self, run: RunKey, kind: LogQuery, paging: Paging) -> Result<Page<LogEntry>, Error> {
        let condition = match kind {
            LogQuery::Steps => return self.steps(run, paging).await,
            LogQuery::Snapshots => "type = 'snapshot'",
            LogQuery::Validations => "type = 'validation'",
            LogQuery::Checkpoints => "type = 'checkpoint'",
            LogQuery::Servers => "type = 'param_server'",
            LogQuery::Stats(_) => "worker = ",
        };
        let mut select = QueryBuilder::new("SELECT seq, body FROM events WHERE NOT void AND run = ");
        select.push_bind(run.0).push(" AND ").push(condition);
        if let LogQuery::Stats(worker) = kind {
            select.push_bind(worker.0);
        }
        self.database.read_bodies(select, "seq", paging).await
    }

    async fn steps(self, run: RunKey, paging: Paging) -> Result<Page<LogEntry>, Error> {
        let mut select = QueryBuilder::new("SELECT step AS cursor, * FROM steps WHERE run = ");
        paging.filter(select.push_bind(run.0), "step");
        paging.order(&mut select, "step");
        self.database.read_page(select, paging, step_entry).await
    }

    /// Returns a page of the log's entries of these types, by `seq`.
    ///
    /// One statement reads both `steps` and `events`, so it sees no gap. If any of the types is subject to
    /// compaction, the log starts at its `compacted` event.
    pub async fn log(self, run: RunKey, types: &[&str], paging: Paging) -> Result<Page<LogEntry>, Error> {
        let has_compacted_type = types.iter().any(|kind| ["step", "worker_stats"].contains(kind));
        let push_seq_bounds = |select: &mut QueryBuilder<Sqlite>| {
            let after = match paging.after {
                Some(after) if !paging.newest_first => i64::try_from(after).unwrap_or(i64::MAX),
                _ => 0,
            };
            select.push(" AND seq > max(").push_bind(after);
            select
                .push(", coalesce((SELECT seq - 1 FROM events WHERE type = 'compacted' AND run = ")
                .push_bind(run.0);
            select.push(" AND ").push_bind(has_compacted_type).push("), 0))");
            if paging.newest_first {
                paging.filter(select, "seq");
            }
        };
        let mut select = QueryBuilder::new(
            "SELECT seq, NULL AS body, step, time, loss, lr, rows, world_size, staleness, samples_per_second, metrics FROM steps WHERE ",
        );
        push_seq_bounds(select.push_bind(types.contains(&"step")).push(" AND run = ").push_bind(run.0));
        // An arm for each type lets SQLite merge sorted index ranges, and stop at the limit.
        let implied =
            if has_compacted_type && !types.contains(&"compacted") { Some("compacted") } else { None };
        for kind in types.iter().copied().chain(implied) {
            select
                .push(" UNION ALL SELECT seq, body, 0, 0, 0, 0, 0, 0, 0, 0, NULL FROM events WHERE run = ")
                .push_bind(run.0);
            push_seq_bounds(select.push(" AND type = ").push_bind(kind));
        }
        paging.order(&mut select, "seq");
        let entry = |row: &SqliteRow| match row.try_get::<Option<&str>, _>("body")? {
            Some(body) => Ok((parse_body(body)?, body.len())),
            None => step_entry(row),
        };
        self.database.read_page(select, paging, entry).await
    }

    /// Returns the validation of this step, if there is one that still counts.
    pub async fn validation(self, run: RunKey, step: Step) -> Result<Option<Validation>, Error> {
        let select = sqlx::query_scalar(
            "SELECT body FROM events WHERE run = ? AND type = 'validation' AND step = ? AND NOT void ORDER BY seq DESC",
        );
        let found = select.bind(run.0).bind(step.0 as i64).fetch_optional(&self.database.readers).await?;
        Ok(found.map(|Json(validation)| validation))
    }

    /// Returns the `seq` of the run's last event. It reads no event's body, so a damaged one does not matter.
    pub async fn last_seq(self, run: RunKey) -> Result<Seq, Error> {
        let mut select = QueryBuilder::new("SELECT max(0");
        select.push(", coalesce((SELECT max(seq) FROM steps WHERE run = ").push_bind(run.0).push("), 0)");
        for kind in Event::TYPES {
            select.push(", coalesce((SELECT max(seq) FROM events WHERE run = ").push_bind(run.0);
            select.push(" AND type = ").push_bind(kind).push("), 0)");
        }
        Ok(Seq(select.push(")").build_query_scalar().fetch_one(&self.database.readers).await?))
    }

    /// Returns a page of all runs' `state` events, each with its cursor.
    pub async fn state_changes(self, paging: Paging) -> Result<Page<(u64, LogEntry)>, Error> {
        let select =
            QueryBuilder::new("SELECT key, json_array(key, json(body)) FROM events WHERE type = 'state'");
        self.database.read_bodies(select, "key", paging).await
    }
}
