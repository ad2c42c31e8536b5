//! A metric over many steps, folded into buckets that keep its extremes.

use serde::{Deserialize, Serialize};
use shoal_protocol::Step;
use sqlx::{QueryBuilder, query_as};
use utoipa::ToSchema;

use crate::{Error, RunKey, Store};

#[derive(Clone, Copy, Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    #[default]
    Loss,
    Lr,
    Rows,
    WorldSize,
    Staleness,
    SamplesPerSecond,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Bucket {
    /// Its last step.
    pub step: Step,
    pub min: f64,
    /// For `samples_per_second`, the bucket's rows over its time.
    pub mean: f64,
    pub max: f64,
}

impl Store {
    /// At most `points` buckets of equal width, over the stored steps from `from` to `to` inclusive.
    pub async fn series(
        &self,
        run: RunKey,
        metric: Metric,
        from: Step,
        to: Step,
        points: u32,
    ) -> Result<Vec<Bucket>, Error> {
        let (last,): (u64,) = query_as("SELECT coalesce(max(step), 0) FROM steps WHERE run = ?")
            .bind(run.0)
            .fetch_one(&self.readers)
            .await?;
        let (from, to) = (from.0.max(1), to.0.min(last));
        if from > to {
            return Ok(Vec::new());
        }
        let (column, mean) = match metric {
            Metric::Loss => ("loss", "avg(loss)"),
            Metric::Lr => ("lr", "avg(lr)"),
            Metric::Staleness => ("staleness", "avg(staleness)"),
            Metric::Rows => ("rows", "avg(rows)"),
            Metric::WorldSize => ("world_size", "avg(world_size)"),
            Metric::SamplesPerSecond => {
                ("samples_per_second", "total(rows) / total(rows / samples_per_second)")
            }
        };
        let width = (to - from + 1).div_ceil(points.into()) as i64;
        let mut select = QueryBuilder::new(format!(
            "SELECT max(step), min({column}) + 0.0, {mean}, max({column}) + 0.0 FROM steps WHERE run = "
        ));
        select
            .push_bind(run.0)
            .push(" AND step BETWEEN ")
            .push_bind(from as i64)
            .push(" AND ")
            .push_bind(to as i64);
        select
            .push(" GROUP BY (step - ")
            .push_bind(from as i64)
            .push(") / ")
            .push_bind(width)
            .push(" ORDER BY 1");
        let rows: Vec<(u64, f64, f64, f64)> = select.build_query_as().fetch_all(&self.readers).await?;
        // Rounding can put the mean of equal values a bit outside them.
        let bucket =
            |(step, min, mean, max)| Bucket { step: Step(step), min, mean: f64::clamp(mean, min, max), max };
        Ok(rows.into_iter().map(bucket).collect())
    }
}
