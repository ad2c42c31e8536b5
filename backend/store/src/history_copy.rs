//! Gives a fork its own copy of its parent's steps and validations, so that either can be deleted alone.

use shoal_protocol::Step;
use sqlx::{SqlitePool, query, query_scalar};

use crate::{Error, RunKey, buckets::COMPACTION_STEPS};

/// This many steps are copied in one transaction, so that the journal does not wait long for the writer.
const STEPS_PER_TRANSACTION: u64 = 4 * COMPACTION_STEPS;

/// Each statement takes the parent as ?1 and the fork as ?2, and copies the steps above ?3 and up to ?4.
const COPY_RANGE: [&str; 3] = [
    "INSERT INTO steps (run, step, seq, time, loss, lr, rows, world_size, staleness, samples_per_second, metrics)
     SELECT ?2, step, seq, time, loss, lr, rows, world_size, staleness, samples_per_second, metrics
     FROM steps WHERE run = ?1 AND step > ?3 AND step <= ?4",
    "INSERT INTO buckets SELECT ?2, worker, metric, width, step, time, min, max, sum, weight FROM buckets
     WHERE run = ?1 AND worker = 0 AND width IN (32, 1024, 32768) AND step > ?3 AND step <= ?4 AND metric IN (
        VALUES (0), (1), (2), (3), (4), (5) UNION ALL SELECT metric * column1 FROM metric_names, (VALUES (1), (-1)) WHERE run = ?1
     )",
    "INSERT OR IGNORE INTO metric_names SELECT ?2, name, metric FROM metric_names WHERE run = ?1 AND ?3 < ?4",
];

/// Copies the events that still count, and the one of the checkpoint of the step ?3, which the parent may have pruned.
/// Validations are copied up to the step ?4.
const COPY_EVENTS: &str = "
    INSERT INTO events (run, seq, type, step, body)
    SELECT ?2, seq, type, step, body FROM events WHERE run = ?1 AND (
        (type = 'validation' AND step <= ?4 AND NOT void)
        OR (type = 'compacted' AND body ->> 'step' <= ?3)
        OR key = (SELECT max(key) FROM events WHERE run = ?1 AND type = 'checkpoint' AND step = ?3)
    ) ORDER BY seq";

/// The newest steps are copied first, so that the copy has no gap if the parent folds its oldest ones meanwhile.
pub(crate) async fn copy(
    writer: &SqlitePool,
    parent: RunKey,
    fork: RunKey,
    last: Step,
    validated_through: Step,
) -> Result<(), Error> {
    let mut through = last.0;
    while through > 0 {
        let after = (through - 1) / STEPS_PER_TRANSACTION * STEPS_PER_TRANSACTION;
        let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
        for statement in COPY_RANGE {
            let insert = query(statement).bind(parent.0).bind(fork.0).bind(after as i64).bind(through as i64);
            insert.execute(&mut *transaction).await?;
        }
        // A script's run may have begun at any step.
        let has_earlier = "SELECT EXISTS (SELECT 1 FROM steps WHERE run = ?1 AND step <= ?2)
            OR EXISTS (SELECT 1 FROM buckets WHERE run = ?1 AND worker = 0 AND metric = 0 AND width = 1024 AND step <= ?2)";
        let has_earlier: bool =
            query_scalar(has_earlier).bind(parent.0).bind(after as i64).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        through = if has_earlier { after } else { 0 };
    }
    query(COPY_EVENTS)
        .bind(parent.0)
        .bind(fork.0)
        .bind(last.0 as i64)
        .bind(validated_through.0 as i64)
        .execute(writer)
        .await?;
    Ok(())
}
