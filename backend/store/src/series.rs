//! Reads a metric over many steps, summarized in buckets that keep its extremes.

use serde::{Deserialize, Serialize};
use shoal_protocol::{Step, Time};
use sqlx::{FromRow, Row, SqliteConnection, query_as, query_scalar, sqlite::SqliteRow};
use utoipa::ToSchema;

use crate::{Error, RunKey, buckets::WIDTHS, database::Database};

const MAX_PARSED_STEPS: u64 = 8192;

/// A value that is recorded at each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    // The database stores a metric as its position in this list, so the order must not change.
    Loss,
    Lr,
    Rows,
    WorldSize,
    Staleness,
    SamplesPerSecond,
}

/// What a series shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SeriesName {
    Builtin(Metric),
    /// A metric that a script has logged in its steps.
    Logged(String),
    /// One of the validations' figures, or one of a script's metrics in them.
    Validation(String),
}

impl From<String> for SeriesName {
    fn from(name: String) -> Self {
        if let Ok(metric) = serde_json::from_value(name.as_str().into()) {
            Self::Builtin(metric)
        } else if let Some(figure) = name.strip_prefix("validation.") {
            Self::Validation(figure.to_owned())
        } else {
            Self::Logged(name)
        }
    }
}

/// The summary of a metric over consecutive steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Bucket {
    /// The first step in the bucket. Where the history is folded, this and `step` may lie outside the range that was asked
    /// for.
    pub first_step: Step,
    /// The last step in the bucket.
    pub step: Step,
    /// The time of the bucket's last step.
    pub time: Time,
    pub min: f64,
    /// The mean value. For `samples_per_second`, it is the bucket's rows divided by its time.
    pub mean: f64,
    pub max: f64,
}

/// Steps among which a value was not finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Gap {
    pub first_step: Step,
    pub step: Step,
}

#[derive(Default)]
pub struct Series {
    /// These leave out the values that were not finite.
    pub buckets: Vec<Bucket>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy)]
pub struct StepRange {
    /// The first step to include.
    pub from: Step,
    /// The last step to include.
    pub to: Step,
    /// The maximum number of buckets.
    pub points: u32,
}

/// A bucket as the database returns it, with the sum and the weight that let it be merged with others.
pub(crate) struct PartialBucket {
    first: u64,
    pub step: u64,
    time: i64,
    min: f64,
    max: f64,
    sum: f64,
    weight: f64,
}

impl FromRow<'_, SqliteRow> for PartialBucket {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            first: row.try_get("first")?,
            step: row.try_get("step")?,
            time: row.try_get("time")?,
            min: row.try_get("min")?,
            max: row.try_get("max")?,
            sum: row.try_get("sum")?,
            weight: row.try_get("weight")?,
        })
    }
}

/// Merges partial buckets, which come in order, into buckets of `width` steps that start at `from`.
pub(crate) fn merge(mut parts: Vec<PartialBucket>, from: u64, to: u64, width: u64) -> Vec<Bucket> {
    let index = |part: &PartialBucket| (part.step.clamp(from, to) - from) / width;
    parts.dedup_by(|later, part| {
        if index(later) != index(part) {
            return false;
        }
        *part = PartialBucket {
            first: part.first,
            min: part.min.min(later.min),
            max: part.max.max(later.max),
            sum: part.sum + later.sum,
            weight: part.weight + later.weight,
            ..*later
        };
        true
    });
    // Rounding can put the mean of equal values a bit outside them.
    let bucket = |PartialBucket { first, step, time, min, max, sum, weight }| Bucket {
        first_step: Step(first),
        step: Step(step),
        time: Time::from_micros(time),
        min,
        mean: (sum / weight).clamp(min, max),
        max,
    };
    parts.into_iter().map(bucket).collect()
}

/// A query that groups single steps into buckets. `$values` has their `value` and `weight` for the metric ?2.
macro_rules! summarize_steps {
    ($values:literal) => {
        concat!(
            "SELECT min(step) AS first, max(step) AS step, max(time) AS time, min(value) AS min, max(value) AS max,
                total(value * weight) AS sum, total(weight) AS weight FROM (",
            $values,
            ") WHERE run = ?1 AND ?3 = 1 AND step > ?4 AND step <= ?5 GROUP BY (step - ?6) / ?7 ORDER BY 1"
        )
    };
}

const BUILTIN_STEPS: &str = summarize_steps!("SELECT * FROM step_values WHERE metric = ?2");
/// This reads one key of each step's metrics by its JSON path ?8, where `logged_values` would visit them all.
const LOGGED_STEPS: &str = summarize_steps!(
    "SELECT run, step, time, 0.0 + coalesce(metrics ->> ?8, 0) AS value, 1.0 AS weight FROM steps
     WHERE (json_type(metrics, ?8) = 'null') = (?2 < 0)"
);
const STORED_BUCKETS: &str = "
    SELECT min(step) - ?3 + 1 AS first, max(step) AS step, max(time) AS time, min(min) AS min, max(max) AS max,
        total(sum) AS sum, total(weight) AS weight
    FROM buckets WHERE run = ?1 AND worker = 0 AND metric = ?2 AND width = ?3 AND step > ?4 AND step <= ?5
    GROUP BY (step - ?6) / ?7 ORDER BY 1";

/// A query for the figure ?2 of each validation of the run ?1, from step ?3 to step ?4. One that was not finite has no
/// weight.
const VALIDATION_VALUES: &str = "
    SELECT step AS first, step, time, value AS min, value AS max, value AS sum, 0.0 + is_finite AS weight FROM (
        SELECT step, time, 0.0 + coalesce(logged, own, 0) AS value, coalesce(logged, own) NOT NULL AS is_finite, is_logged FROM (
            SELECT step, CAST(unixepoch(body ->> 'time', 'subsec') * 1e6 AS INTEGER) AS time,
                (SELECT value FROM json_each(body, '$.metrics') WHERE key = ?2) AS logged,
                EXISTS (SELECT 1 FROM json_each(body, '$.metrics') WHERE key = ?2) AS is_logged,
                (SELECT value FROM json_each(body) WHERE key = ?2 AND type = 'real') AS own
            FROM events WHERE run = ?1 AND type = 'validation' AND NOT void AND step BETWEEN ?3 AND ?4
        )
    ) WHERE is_finite OR is_logged ORDER BY step";

/// Reads the runs' metrics over their steps.
#[derive(Clone, Copy)]
pub struct SeriesReader<'a> {
    pub(crate) database: &'a Database,
}

/// The steps that are read, and the width of the buckets that they are put in.
struct Window {
    run: RunKey,
    from: u64,
    to: u64,
    width: u64,
    /// The steps up to this one exist only in stored buckets.
    compacted: u64,
}

impl Window {
    /// `path` is the place of a logged metric in a step's JSON.
    async fn read(
        &self,
        database: &mut SqliteConnection,
        metric: i64,
        path: Option<&str>,
    ) -> Result<Vec<PartialBucket>, Error> {
        let Self { run, from, to, width, compacted } = *self;
        let mut parts = Vec::new();
        for Span { width: stored_width, after, through } in cover_with_spans(from - 1, to, compacted, width) {
            let path = path.filter(|_| stored_width == 1);
            let select = query_as(match (stored_width, path) {
                (1, Some(_)) => LOGGED_STEPS,
                (1, None) => BUILTIN_STEPS,
                _ => STORED_BUCKETS,
            });
            let select = [stored_width, after, through, from, width]
                .into_iter()
                .fold(select.bind(run.0).bind(metric), |select, value| select.bind(value as i64));
            let select = path.into_iter().fold(select, |select, path| select.bind(path));
            parts.extend::<Vec<PartialBucket>>(select.fetch_all(&mut *database).await?);
        }
        Ok(parts)
    }

    fn series(&self, finite: Vec<PartialBucket>, not_finite: Vec<PartialBucket>) -> Series {
        let [buckets, gaps] = [finite, not_finite].map(|parts| merge(parts, self.from, self.to, self.width));
        Series {
            buckets,
            gaps: gaps.into_iter().map(|Bucket { first_step, step, .. }| Gap { first_step, step }).collect(),
        }
    }
}

impl SeriesReader<'_> {
    /// Returns a metric of the run. Where the steps have been compacted, no bucket is narrower than the stored ones.
    pub async fn metric(
        self,
        run: RunKey,
        metric: &SeriesName,
        StepRange { from, to, points }: StepRange,
    ) -> Result<Series, Error> {
        // All reads share one transaction, so that no step is compacted or added between two of them.
        let mut transaction = self.database.readers.begin().await?;
        let ends = "SELECT coalesce((SELECT min(step) FROM steps WHERE run = ?1), 1) - 1, coalesce((SELECT max(step) FROM steps WHERE run = ?1), 0)";
        let (compacted, last): (u64, u64) = query_as(ends).bind(run.0).fetch_one(&mut *transaction).await?;
        let from = from.0.max(1);
        let to = to.0.min(last);
        if from > to {
            return Ok(Series::default());
        }
        let mut window = Window { run, from, to, width: (to - from + 1).div_ceil(points.into()), compacted };
        Ok(match metric {
            SeriesName::Builtin(metric) => {
                window.series(window.read(&mut transaction, *metric as i64, None).await?, Vec::new())
            }
            SeriesName::Logged(name) => {
                let select = query_scalar("SELECT metric FROM metric_names WHERE run = ? AND name = ?");
                let number: Option<i64> =
                    select.bind(run.0).bind(name).fetch_optional(&mut *transaction).await?;
                let Some(number) = number else { return Ok(Series::default()) };
                // Each single step costs a parse of all its metrics, so a long range is read from the stored buckets.
                if to - from >= MAX_PARSED_STEPS && window.width > 1 {
                    window.width = window.width.max(WIDTHS[0]);
                }
                let path = format!("$.{}", serde_json::json!(name));
                let finite = window.read(&mut transaction, number, Some(&path)).await?;
                window.series(finite, window.read(&mut transaction, -number, Some(&path)).await?)
            }
            SeriesName::Validation(name) => {
                let select =
                    query_as(VALIDATION_VALUES).bind(run.0).bind(name).bind(from as i64).bind(to as i64);
                let parts: Vec<PartialBucket> = select.fetch_all(&mut *transaction).await?;
                let (finite, not_finite) = parts.into_iter().partition(|part| part.weight > 0.0);
                window.series(finite, not_finite)
            }
        })
    }
}

/// The steps after `after` and up to `through`, to be read from stored buckets of one `width`. A width of 1 stands for
/// the steps themselves.
#[derive(Debug)]
struct Span {
    width: u64,
    after: u64,
    through: u64,
}

/// Covers the steps after `after` and up to `through` with spans of stored buckets of up to `widest` steps, and with
/// single steps at the edges. Steps up to `compacted` exist only in the wider buckets.
fn cover_with_spans(after: u64, through: u64, compacted: u64, widest: u64) -> Vec<Span> {
    let [_, coarse, _] = WIDTHS;
    let mut at = if after < compacted { after / coarse * coarse } else { after };
    let mut spans = Vec::new();
    let through = if through < compacted { through.next_multiple_of(coarse) } else { through };
    while at < through {
        let widest = if at < compacted { widest.max(coarse) } else { widest };
        let usable = |width: &u64| *width <= widest && at.next_multiple_of(*width) + width <= through;
        let width = WIDTHS.into_iter().rfind(|width| usable(width) && at.is_multiple_of(*width)).unwrap_or(1);
        let wider = WIDTHS.into_iter().find(|wider| *wider > width && usable(wider));
        let end = wider.map_or(through / width * width, |wider| at.next_multiple_of(wider));
        let end = if at < compacted { end.min(compacted.next_multiple_of(width)) } else { end };
        spans.push(Span { width, after: at, through: end });
        at = end;
    }
    spans
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_is_covered_once_by_a_few_spans_of_what_is_stored() {
        let boundaries = [0, 1, 31, 32, 1000, 1024, 5000, 32_768, 40_000, 1_000_001, 400_000_000];
        for (after, through) in boundaries
            .iter()
            .flat_map(|after| boundaries.map(|through| (*after, through)))
            .filter(|(a, b)| a < b)
        {
            for (compacted, widest) in [0, 2048, 999_424]
                .into_iter()
                .flat_map(|compacted| [1, 40, 2000, 1 << 20].map(|widest| (compacted, widest)))
            {
                let spans = cover_with_spans(after, through, compacted, widest);
                let first = spans[0].after;
                let last = spans[spans.len() - 1].through;
                assert!(
                    spans.len() <= 8 && spans.windows(2).all(|pair| pair[0].through == pair[1].after),
                    "{spans:?}"
                );
                assert!(
                    (first == after || after < compacted && after - first < 1024)
                        && (last == through || through < compacted && last - through < 1024)
                );
                for Span { width, after: start, through: end } in spans {
                    assert!(start < end && start % width == 0 && end % width == 0);
                    assert!(if start < compacted { width >= 1024 } else { width <= widest });
                }
            }
        }
    }
}
