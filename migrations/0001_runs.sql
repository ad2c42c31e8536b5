-- A `body` is the JSON that the API gives. A `key` is never used twice, so it serves as a cursor.

CREATE TABLE datasets (
    key  INTEGER PRIMARY KEY AUTOINCREMENT,
    id   TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    key         INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT UNIQUE,                -- null while the run is being deleted
    ended       INTEGER NOT NULL DEFAULT 0, -- set together with its last event
    incarnation INTEGER NOT NULL DEFAULT 0,
    body        TEXT NOT NULL,
    intent      TEXT NOT NULL               -- JSON: what a restart must restore beyond the body
) STRICT;

-- A run's log is `steps` and `events` merged by `seq`.
CREATE TABLE steps (
    run                INTEGER NOT NULL,
    step               INTEGER NOT NULL,
    seq                INTEGER NOT NULL,
    time               INTEGER NOT NULL, -- microseconds since 1970
    loss               REAL NOT NULL,
    lr                 REAL NOT NULL,
    rows               INTEGER NOT NULL,
    world_size         INTEGER NOT NULL,
    staleness          INTEGER NOT NULL,
    samples_per_second REAL NOT NULL,
    PRIMARY KEY (run, step)
) STRICT, WITHOUT ROWID;

CREATE INDEX steps_by_seq ON steps (run, seq);

-- Snapshots, worker statistics, validations, checkpoints and every other kind of event.
CREATE TABLE events (
    key    INTEGER PRIMARY KEY AUTOINCREMENT,
    run    INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    type   TEXT NOT NULL,
    step   INTEGER,                    -- of a validation or a checkpoint
    worker INTEGER,                    -- of statistics
    void   INTEGER NOT NULL DEFAULT 0, -- rewound or pruned: still in the log, but in no other list
    body   TEXT NOT NULL
) STRICT;

CREATE INDEX events_by_type ON events (run, type, seq);
CREATE INDEX events_by_worker ON events (run, worker, seq) WHERE worker IS NOT NULL;
CREATE INDEX events_of_state ON events (key) WHERE type = 'state';

CREATE TABLE workers (
    run  INTEGER NOT NULL,
    id   INTEGER NOT NULL,
    body TEXT NOT NULL,
    log  TEXT NOT NULL DEFAULT '[]', -- JSON: its last lines
    PRIMARY KEY (run, id)
) STRICT;
