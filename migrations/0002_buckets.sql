-- A metric's extremes and weighted sum over the `width` steps that end at `step`. They are written as the steps are,
-- so that a series is quick at any zoom, and they stay when old steps are deleted.
CREATE TABLE buckets (
    run    INTEGER NOT NULL,
    worker INTEGER NOT NULL, -- 0 for the run's own metrics
    metric INTEGER NOT NULL, -- as in `step_values`
    width  INTEGER NOT NULL,
    step   INTEGER NOT NULL,
    time   INTEGER NOT NULL,
    min    REAL NOT NULL,
    max    REAL NOT NULL,
    sum    REAL NOT NULL,
    weight REAL NOT NULL,
    PRIMARY KEY (run, worker, metric, width, step)
) STRICT, WITHOUT ROWID;

-- A speed is weighted by its time, so that the mean is the rows over the time.
CREATE VIEW step_values AS
SELECT run, step, time, column1 AS metric,
    CASE column1
        WHEN 0 THEN loss WHEN 1 THEN lr WHEN 2 THEN rows WHEN 3 THEN world_size WHEN 4 THEN staleness
        ELSE samples_per_second
    END + 0.0 AS value,
    iif(column1 = 5, rows / samples_per_second, 1.0) AS weight
FROM (VALUES (0), (1), (2), (3), (4), (5)) CROSS JOIN steps;

INSERT INTO buckets
SELECT run, 0, metric, 32, (step + 31) / 32 * 32 AS last, max(time), min(value), max(value), total(value * weight), total(weight)
FROM step_values GROUP BY run, metric, last HAVING count(*) = 32;

INSERT INTO buckets
SELECT run, 0, metric, column1, (step + column1 - 1) / column1 * column1 AS last, max(time), min(min), max(max), total(sum), total(weight)
FROM buckets, (VALUES (1024), (32768)) WHERE width = 32 GROUP BY run, metric, column1, last HAVING count(*) = column1 / 32;
