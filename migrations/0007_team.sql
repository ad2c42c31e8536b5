-- Named tokens. Only a token's SHA-256 is kept, and revoking it deletes its row.
CREATE TABLE tokens (
    sha256 BLOB PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    body   TEXT NOT NULL
) STRICT;

-- Every change that a token has made. It outlasts the runs and the tokens that it names.
CREATE TABLE audit (
    key   INTEGER PRIMARY KEY AUTOINCREMENT,
    token TEXT NOT NULL,
    run   TEXT,
    body  TEXT NOT NULL
) STRICT;

CREATE INDEX audit_by_token ON audit (token, key);
CREATE INDEX audit_by_run ON audit (run, key);

-- All that exists was made with the server's own token. A damaged row is left for its run to report.
UPDATE runs SET body = json_insert(
    body,
    '$.owner', 'server',
    '$.spec.priority', 0,
    '$.priority', 0,
    '$.tags', json(coalesce(body -> '$.spec.tags', '[]')),
    '$.edited', json('false'),
    '$.stalled', json('false')
)
WHERE json_valid(body);

UPDATE datasets SET body = json_insert(body, '$.owner', 'server') WHERE json_valid(body);
