//! Maintains the table `buckets`, whose rows summarize a metric over a fixed number of steps.
//!
//! Buckets make a chart of a long run cheap to read, and they are all that is left of the steps and the workers'
//! statistics once those have been compacted. Worker 0 stands for the run itself.

use shoal_protocol::{Compacted, Event, LogEntry, Seq, Step, Time};
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use crate::{RunKey, events::insert_event};

/// The widths of buckets, in steps. Each is a multiple of the one before. The narrowest buckets are deleted together
/// with the steps that they cover.
pub(crate) const WIDTHS: [u64; 3] = [32, 1024, 32_768];
/// History is compacted up to a step that is a multiple of this.
pub const COMPACTION_STEPS: u64 = WIDTHS[1];

/// A query for a worker's value of each `WorkerMetric` between each two consecutive samples of its statistics, weighted
/// by the seconds between them. It takes the run as ?1, the worker as ?2, and the last `seq` as ?3.
macro_rules! worker_values {
    () => {
        "SELECT * FROM (
            SELECT step, time, weight, column1 AS metric, 0.0 + iif(column1 = 5, samples / weight, machine ->> column2) AS value
            FROM (
                SELECT step, time, machine, samples - lag(samples) OVER by_seq AS samples,
                    (time - lag(time) OVER by_seq) / 1e6 AS weight
                FROM (
                    SELECT seq, coalesce(body ->> 'parameter_version', 0) + 1 AS step, body ->> 'samples_processed' AS samples,
                        body ->> 'machine' AS machine, CAST(unixepoch(body ->> 'time', 'subsec') * 1e6 AS INTEGER) AS time
                    FROM events WHERE run = ?1 AND worker = ?2 AND seq <= ?3
                ) WINDOW by_seq AS (ORDER BY seq)
            ) CROSS JOIN (VALUES (0, 'cpu_load'), (1, 'memory_bytes'), (2, 'gpu_load'), (3, 'gpu_memory_bytes'), (5, ''))
        ) WHERE weight > 0 AND value NOT NULL"
    };
}
pub(crate) use worker_values;

/// The clause that makes an insertion into `buckets` merge with a bucket that is already there.
macro_rules! or_merge {
    () => {
        " ON CONFLICT DO UPDATE SET time = max(time, excluded.time), min = min(min, excluded.min),
            max = max(max, excluded.max), sum = sum + excluded.sum, weight = weight + excluded.weight"
    };
}

/// The numbers of all metrics of the run ?1, and of their values that were not finite. Listing them lets SQLite use the table's key.
macro_rules! run_metrics {
    () => {
        "(VALUES (0), (1), (2), (3), (4), (5) UNION ALL
            SELECT metric * column1 FROM metric_names, (VALUES (1), (-1)) WHERE run = ?1)"
    };
}

/// Writes the buckets that the steps from `first` to `last` have completed.
pub(crate) async fn roll_up(
    database: &mut SqliteConnection,
    run: RunKey,
    first: Step,
    last: Step,
) -> sqlx::Result<()> {
    for (level, width) in WIDTHS.into_iter().enumerate() {
        let after = (first.0 - 1) / width * width;
        let through = last.0 / width * width;
        if after == through {
            break;
        }
        let insert = match level {
            0 => query(
                "INSERT OR REPLACE INTO buckets
                 SELECT run, 0, metric, ?2, (step + ?2 - 1) / ?2 * ?2, max(time), min(value), max(value), total(value * weight), total(weight)
                 FROM (
                    SELECT * FROM step_values WHERE run = ?1 AND step > ?3 AND step <= ?4
                    UNION ALL SELECT * FROM logged_values WHERE run = ?1 AND step > ?3 AND step <= ?4
                 ) GROUP BY 3, 5",
            ),
            _ => query(concat!(
                "INSERT OR REPLACE INTO buckets
                 SELECT run, 0, metric, ?2, (step + ?2 - 1) / ?2 * ?2, max(time), min(min), max(max), total(sum), total(weight)
                 FROM buckets WHERE run = ?1 AND worker = 0 AND width = ?2 / 32 AND step > ?3 AND step <= ?4 AND metric IN ",
                run_metrics!(),
                " GROUP BY 3, 5"
            )),
        };
        insert
            .bind(run.0)
            .bind(width as i64)
            .bind(after as i64)
            .bind(through as i64)
            .execute(&mut *database)
            .await?;
    }
    Ok(())
}

/// Deletes the steps up to `step`, and the statistics and the details of validations up to the same point in the
/// log. A `compacted` event takes that step's place in the log, and replaces any earlier `compacted` event.
pub(crate) async fn compact_history(
    database: &mut SqliteConnection,
    run: RunKey,
    step: Step,
) -> sqlx::Result<()> {
    let select_last =
        query_as("SELECT seq, time FROM steps WHERE run = ? AND step = ?").bind(run.0).bind(step.0 as i64);
    let Some((seq, time)): Option<(i64, i64)> = select_last.fetch_optional(&mut *database).await? else {
        return Ok(());
    };
    let delete_earlier =
        query_as("DELETE FROM events WHERE run = ? AND type = 'compacted' RETURNING seq").bind(run.0);
    let (since,): (i64,) = delete_earlier.fetch_optional(&mut *database).await?.unwrap_or_default();

    compact_samples(database, run, seq).await?;
    widen_buckets(database, run, step.0 as i64).await?;
    for statement in [
        "DELETE FROM steps WHERE run = ?1 AND step <= ?2",
        concat!(
            "DELETE FROM buckets WHERE run = ?1 AND worker = 0 AND width = 32 AND step <= ?2 AND metric IN ",
            run_metrics!()
        ),
    ] {
        query(statement).bind(run.0).bind(step.0 as i64).execute(&mut *database).await?;
    }
    let remove_details =
        "UPDATE events SET body = json_remove(body, '$.per_class', '$.confusion', '$.confused_pairs', '$.points')
                   WHERE run = ? AND type = 'validation' AND seq > ? AND seq <= ?";
    query(remove_details).bind(run.0).bind(since).bind(seq).execute(&mut *database).await?;
    let entry = LogEntry {
        seq: Seq(seq as u64),
        time: Time::from_micros(time),
        event: Event::Compacted(Compacted { step }),
    };
    insert_event(database, run, &entry, false).await
}

/// Compacts a run's samples up to the `seq` `through`. Each worker's last one stays, so that the next speed can be
/// measured from it.
pub(crate) async fn compact_samples(
    database: &mut SqliteConnection,
    run: RunKey,
    through: i64,
) -> sqlx::Result<()> {
    let select = query_scalar(
        "SELECT DISTINCT worker FROM events INDEXED BY events_by_type WHERE run = ?1 AND type = 'worker_stats' AND seq <= ?2
         AND seq > (SELECT statistics_folded FROM runs WHERE key = ?1 AND id IS NOT NULL)",
    );
    let workers: Vec<u32> = select.bind(run.0).bind(through).fetch_all(&mut *database).await?;
    for worker in workers {
        let insert = query(concat!(
            "INSERT INTO buckets
             SELECT ?1, ?2, metric, ?4, (step + ?4 - 1) / ?4 * ?4, max(time), min(value), max(value), total(value * weight), total(weight)
             FROM (",
            worker_values!(),
            ") GROUP BY 3, 5",
            or_merge!()
        ));
        insert.bind(run.0).bind(worker).bind(through).bind(WIDTHS[1] as i64).execute(&mut *database).await?;
        let delete = query(
            "DELETE FROM events WHERE run = ?1 AND worker = ?2
             AND seq < (SELECT max(seq) FROM events WHERE run = ?1 AND worker = ?2 AND seq <= ?3)",
        );
        delete.bind(run.0).bind(worker).bind(through).execute(&mut *database).await?;
    }
    let update = query("UPDATE runs SET statistics_folded = max(statistics_folded, ?) WHERE key = ?");
    update.bind(through).bind(run.0).execute(database).await.map(drop)
}

/// Merges the workers' buckets up to a compacted `step` into the widest ones.
async fn widen_buckets(database: &mut SqliteConnection, run: RunKey, step: i64) -> sqlx::Result<()> {
    let [_, narrow, wide] = WIDTHS.map(|width| width as i64);
    let insert = query(concat!(
        "INSERT INTO buckets
         SELECT run, worker, metric, ?4, (step + ?4 - 1) / ?4 * ?4, max(time), min(min), max(max), total(sum), total(weight)
         FROM buckets WHERE run = ?1 AND worker > 0 AND width = ?3 AND step <= ?2 GROUP BY 2, 3, 5",
        or_merge!()
    ));
    insert.bind(run.0).bind(step).bind(narrow).bind(wide).execute(&mut *database).await?;
    let delete = query("DELETE FROM buckets WHERE run = ?1 AND worker > 0 AND width = ?3 AND step <= ?2");
    delete.bind(run.0).bind(step).bind(narrow).execute(database).await.map(drop)
}
