-- What a script has logged in the step, as a JSON object. It is null if there is nothing.
ALTER TABLE steps ADD COLUMN metrics TEXT;

-- The number under which `buckets` has each name that a run has logged. They start at 6, after those of `step_values`.
CREATE TABLE metric_names (
    run    INTEGER NOT NULL,
    name   TEXT NOT NULL,
    metric INTEGER NOT NULL,
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;

-- This is `step_values` for logged metrics. A value that was not finite is left out.
CREATE VIEW logged_values AS
SELECT steps.run, step, time, metric, logged.value + 0.0 AS value, 1.0 AS weight
FROM steps CROSS JOIN json_each(steps.metrics) AS logged CROSS JOIN metric_names
WHERE metric_names.run = steps.run AND metric_names.name = logged.key AND logged.value NOT NULL;
