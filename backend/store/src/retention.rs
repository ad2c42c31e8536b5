//! Compacts workers' old statistics into buckets, so that a large group does not fill the disk.

use std::time::Duration;

use sqlx::{query, query_as, query_scalar};

use crate::{Error, Journal, RunKey, buckets::compact_samples, database::Database};

/// The interval between two checks of the runs that have new samples.
const INTERVAL: Duration = Duration::from_secs(5);
/// The maximum number of samples that one transaction compacts, so that the journal does not wait long for the
/// writer.
const SAMPLES_PER_TRANSACTION: u32 = 5000;

/// Which samples of a run's worker statistics are kept individually.
#[derive(Clone, Copy)]
pub struct Retention {
    /// The maximum number of samples, of all the run's workers together.
    pub samples: u64,
    /// The maximum age of a sample. It counts back from the run's latest sample, so that a run which has ended stays
    /// as it is.
    pub age: Duration,
}

/// Keeps every run within `retention`, until the database is closed.
pub(crate) async fn enforce(database: &Database, journal: &Journal, retention: Retention) {
    let all = query_scalar("SELECT key FROM runs").fetch_all(&database.readers).await;
    journal.runs_with_new_samples.lock().extend(all.into_iter().flatten().map(RunKey));
    while !database.writer.is_closed() {
        let runs = std::mem::take(&mut *journal.runs_with_new_samples.lock());
        for run in runs {
            match compact_old_samples(database, run, retention).await {
                Ok(()) => {}
                Err(error) if error.is_permanent() => {
                    tracing::warn!("the statistics of the run in runs/{} cannot be folded: {error}", run.0);
                }
                Err(_) => {
                    // The failure may be temporary, so the run is tried again at the next check.
                    journal.runs_with_new_samples.lock().insert(run);
                }
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn compact_old_samples(database: &Database, run: RunKey, retention: Retention) -> Result<(), Error> {
    let nth_newest = async |offset: u64| {
        let select = query_as(
            "SELECT seq, unixepoch(body ->> 'time') FROM events
             WHERE run = ? AND type = 'worker_stats' ORDER BY seq DESC LIMIT 1 OFFSET ?",
        );
        let sample: Option<(i64, i64)> =
            select.bind(run.0).bind(offset as i64).fetch_optional(&database.readers).await?;
        Ok::<_, Error>(sample.unwrap_or_default())
    };
    let (_, latest_time) = nth_newest(0).await?;
    let (last_surplus, _) = nth_newest(retention.samples).await?;
    loop {
        let select = query_as(
            "SELECT seq, unixepoch(body ->> 'time') FROM events WHERE run = ?1 AND type = 'worker_stats'
             AND seq > (SELECT statistics_folded FROM runs WHERE key = ?1 AND id IS NOT NULL) ORDER BY seq LIMIT ?2",
        );
        let oldest: Vec<(i64, i64)> =
            select.bind(run.0).bind(SAMPLES_PER_TRANSACTION).fetch_all(&database.readers).await?;
        let is_old = |(seq, time): &&(i64, i64)| {
            *seq <= last_surplus || latest_time - time > retention.age.as_secs() as i64
        };
        let Some((through, _)) = oldest.iter().take_while(is_old).last() else { return Ok(()) };
        let mut transaction = database.writer.begin_with("BEGIN IMMEDIATE").await?;
        compact_samples(&mut transaction, run, *through).await?;
        query("PRAGMA incremental_vacuum").execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
}
