-- What the list of runs is filtered and sorted by, so that a search parses no run's body. The triggers keep it current.
CREATE TABLE run_index (
    run        INTEGER PRIMARY KEY,
    id         TEXT,          -- null while the run is not listed
    state      TEXT,
    text       TEXT,          -- the name and the owner, in lower case
    tags       TEXT,          -- a JSON array
    model      TEXT,
    dataset    TEXT,
    init       TEXT,          -- the run whose weights it started from
    validated  INTEGER,
    score      REAL,          -- of its best validation, with the sign that makes more of it better
    score_name TEXT,          -- empty for the scores that rise to 1, which share one order
    loss       REAL
) STRICT;

CREATE VIEW run_facts AS
SELECT key, id, body ->> 'state', lower(printf('%s %s', body ->> 'name', body ->> 'owner')), body -> 'tags',
    body ->> '$.spec.model.type', body ->> '$.spec.dataset', body ->> '$.spec.init.run', best NOT NULL,
    coalesce(
        monitored * iif(higher_is_better, 1, -1),
        iif(criterion LIKE '%accuracy', best ->> criterion, NULL),
        best ->> 'r2'
    ),
    iif(monitored IS NULL OR (metric = 'accuracy' AND higher_is_better), '', metric || ' ' || higher_is_better),
    best ->> 'loss'
FROM (
    SELECT *, coalesce(best ->> 'ranked_by', 'accuracy') AS criterion, best ->> '$.monitor.metric' AS metric,
        best ->> '$.monitor.higher_is_better' AS higher_is_better,
        (SELECT value FROM json_each(best, '$.metrics') AS logged WHERE logged.key = best ->> '$.monitor.metric') AS monitored
    FROM (SELECT key, id, body, body ->> 'best_validation' AS best FROM runs WHERE json_valid(body))
);

CREATE TRIGGER index_new_run AFTER INSERT ON runs BEGIN
    INSERT OR REPLACE INTO run_index SELECT * FROM run_facts WHERE key = new.key;
END;

CREATE TRIGGER index_changed_run AFTER UPDATE OF id, body ON runs BEGIN
    INSERT OR REPLACE INTO run_index SELECT * FROM run_facts WHERE key = new.key;
END;

CREATE TRIGGER unindex_run AFTER DELETE ON runs BEGIN
    DELETE FROM run_index WHERE run = old.key;
END;

-- Each warning gets its kind. This also fills the index.
UPDATE runs SET body = json_insert(body, '$.notices', json((
    SELECT json_group_array(json_object('message', value, 'kind', CASE
        WHEN value LIKE 'the model was not stored%' THEN 'model_not_stored'
        WHEN value LIKE 'the group has more workers than%' THEN 'idle_spares'
        WHEN value LIKE 'going from % workers slowed the run%' THEN 'slower_with_more_workers'
        WHEN value LIKE 'a checkpoint was not written%' THEN 'checkpoint_failed'
        WHEN value LIKE 'the run is not reproducible%' THEN 'irreproducible'
        ELSE 'other'
    END))
    FROM json_each(body, '$.warnings')
)))
WHERE json_valid(body);

-- A logged value that was not finite is now counted under its metric's number, negated.
DROP VIEW logged_values;
CREATE VIEW logged_values AS
SELECT steps.run, step, time, iif(logged.value IS NULL, -metric, metric) AS metric,
    coalesce(logged.value, 0) + 0.0 AS value, 1.0 AS weight
FROM steps CROSS JOIN json_each(steps.metrics) AS logged CROSS JOIN metric_names
WHERE metric_names.run = steps.run AND metric_names.name = logged.key;

INSERT INTO buckets
SELECT run, 0, metric, column1, (step + column1 - 1) / column1 * column1 AS last, max(time), 0, 0, 0, count(*)
FROM logged_values, (VALUES (32), (1024), (32768)) WHERE metric < 0 GROUP BY run, metric, column1, last
HAVING last <= (SELECT max(step) FROM steps WHERE steps.run = logged_values.run);
