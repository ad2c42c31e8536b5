//! Reads a worker's speed, and the load of its machine, over a run's steps.

use serde::Deserialize;
use shoal_protocol::WorkerId;
use sqlx::query_as;

use crate::{
    Bucket, Error, RunKey, SeriesReader, StepRange,
    buckets::worker_values,
    series::{PartialBucket, merge},
};

/// What is sampled for each worker. The numbers are those of `worker_values`, which the database stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerMetric {
    CpuLoad = 0,
    MemoryBytes = 1,
    GpuLoad = 2,
    GpuMemoryBytes = 3,
    SamplesPerSecond = 5,
}

impl SeriesReader<'_> {
    pub async fn of_worker(
        self,
        run: RunKey,
        worker: WorkerId,
        metric: WorkerMetric,
        StepRange { from, to, points }: StepRange,
    ) -> Result<Vec<Bucket>, Error> {
        let select = concat!(
            "SELECT step AS first, step, time, value AS min, value AS max, value * weight AS sum, weight FROM (",
            worker_values!(),
            ") WHERE metric = ?4 UNION ALL SELECT step - width + 1, step - width + 1, time, min, max, sum, weight
            FROM buckets WHERE run = ?1 AND worker = ?2 AND metric = ?4 ORDER BY time"
        );
        let select = query_as(select).bind(run.0).bind(worker.0).bind(i64::MAX).bind(metric as i64);
        let mut parts: Vec<PartialBucket> = select.fetch_all(&self.database.readers).await?;
        parts.retain(|part| (from.0..=to.0).contains(&part.step));
        parts.sort_by_key(|part| part.step);
        let first = parts.first().map_or(0, |part| part.step);
        let last = parts.last().map_or(0, |part| part.step);
        Ok(merge(parts, first, last, (last - first + 1).div_ceil(points.into())))
    }
}
