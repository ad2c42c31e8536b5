-- A worker that has ended says how in `departure`. Earlier releases said that only in the words of its `reason`.

CREATE TEMPORARY TABLE departures (
    state   TEXT NOT NULL,
    pattern TEXT NOT NULL, -- of the reason
    kind    TEXT NOT NULL
);

-- The first row that matches applies.
INSERT INTO departures VALUES
    ('removed', 'it was killed on request', 'killed'),
    ('removed', 'the run *', 'run_ended'),
    ('removed', 'the server shut down', 'server_shutdown'),
    ('removed', '*', 'drained'),
    ('failed', 'evicted: *', 'evicted'),
    ('failed', '*', 'failed');

UPDATE workers SET body = json_set(body, '$.departure', (
    SELECT kind FROM departures
    WHERE state = body ->> 'state' AND (body ->> 'reason') GLOB pattern
    ORDER BY departures.rowid LIMIT 1
)) WHERE json_valid(body);

UPDATE events SET body = json_set(body, '$.departure', (
    SELECT kind FROM departures
    WHERE state = body ->> 'state' AND (body ->> 'reason') GLOB pattern
    ORDER BY departures.rowid LIMIT 1
)) WHERE type = 'worker' AND json_valid(body);

DROP TABLE departures;
