"""Writes synthetic histories, longer than a test could train, straight into a server's database."""

import contextlib
import json
import sqlite3
from pathlib import Path

from harness.server import ROOT

# This prefix gives a statement the table `n`, whose `step` goes from :first to :last in strides of :by.
SERIES = "WITH RECURSIVE n(step) AS (SELECT :first UNION ALL SELECT step + :by FROM n WHERE step + :by <= :last) "
# The steps are 700 to a second, and the last is at the start of 2026.
STEP_TIME = "1767225600000000 - (:last - step) * 1428"


def insert_steps(file: Path, run_id: str, folded: int, last: int, spike: int) -> None:
    """Replaces the run's steps with `last` of them, stored as a server would have stored them.

    The first `folded` steps, a multiple of 32,768, exist only as buckets. The step `spike` has a loss of 50.
    """
    migration = (ROOT / "migrations/0002_buckets.sql").read_text()
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        (run,) = database.execute("SELECT key FROM runs WHERE id = ?", [run_id]).fetchone()
        values = {"run": run, "spike": spike, "first": folded + 1, "by": 1, "last": last}
        database.execute("DELETE FROM steps WHERE run = :run", values)
        loss = "iif(step = :spike, 50, 1 + (step % 7) / 10.0)"
        columns = f":run, step, step + 1000, {STEP_TIME}, {loss}, 0.001, 128, 2, 0, 89600, NULL"
        steps = f"INSERT INTO steps SELECT {columns} FROM n"
        database.execute(SERIES + steps, values)
        database.executescript("DELETE FROM buckets;" + migration[migration.index("INSERT INTO buckets") :])
        for width in (1024, 32_768) if folded else ():
            high = "iif(:spike BETWEEN step - :by + 1 AND step, 50, 1.6)"
            buckets = (
                f"INSERT INTO buckets SELECT :run, 0, column1, :by, step, {STEP_TIME}, 1.01, {high}, 1.3001 * :by, :by"
            )
            metrics = f" FROM (VALUES (0), (1), (2), (3), (4), (5)), n WHERE step <= {folded}"
            database.execute(SERIES + buckets + metrics, values | {"first": width, "by": width})
        view = "json_set(body, '$.step', :last, '$.total_steps', :last)"
        database.execute(f"UPDATE runs SET body = {view} WHERE key = :run", values)


def insert_metrics(database: sqlite3.Connection, run_id: str, names: list[str], last: int) -> None:
    """Gives a run's steps these logged metrics. Only the last 2,048 steps get them in their own rows, since a chart of
    the whole run reads the earlier ones from their buckets."""
    (run,) = database.execute("SELECT key FROM runs WHERE id = ?", [run_id]).fetchone()
    database.executemany(
        "INSERT INTO metric_names VALUES (?, ?, ?)", [(run, name, 6 + i) for i, name in enumerate(names)]
    )
    columns = "buckets.run, 0, metric_names.metric, width, step, time, min, max, sum, weight"
    like_the_loss = "metric_names.run = ?1 AND buckets.run = ?1 AND worker = 0 AND buckets.metric = 0"
    database.execute(
        f"INSERT INTO buckets SELECT {columns} FROM metric_names CROSS JOIN buckets WHERE {like_the_loss}", [run]
    )
    logged = json.dumps(dict.fromkeys(names, 1.2345678901234567))
    database.execute("UPDATE steps SET metrics = ? WHERE run = ? AND step > ?", [logged, run, last - 2048])
    view = "json_set(body, '$.metrics', json(?), '$.latest_metrics', json(?))"
    database.execute(f"UPDATE runs SET body = {view} WHERE key = ?", [json.dumps(names), logged, run])


def _run_parameters(database: sqlite3.Connection, run_id: str) -> dict[str, int]:
    """Returns the parameters for a statement that appends events to the run."""
    (run,) = database.execute("SELECT key FROM runs WHERE id = ?", [run_id]).fetchone()
    (seq,) = database.execute("SELECT max(seq) FROM events WHERE run = ?", [run]).fetchone()
    return {"run": run, "seq": seq, "first": 1, "by": 1}


def insert_validations(database: sqlite3.Connection, run_id: str, count: int) -> None:
    """Appends copies of the run's one validation."""
    copies = """INSERT INTO events (run, seq, type, step, body)
        SELECT run, :seq + n.step, type, events.step, json_set(body, '$.seq', :seq + n.step)
        FROM n, events WHERE run = :run AND type = 'validation'"""
    database.execute(SERIES + copies, _run_parameters(database, run_id) | {"last": count})


def insert_runs(database: sqlite3.Connection, run_id: str, count: int) -> None:
    """Adds copies of an ended run's row."""
    copies = """INSERT INTO runs (id, ended, body, intent)
        SELECT id || step, ended, json_set(body, '$.id', id || step), intent FROM n, runs WHERE id = :id"""
    database.execute(SERIES + copies, {"id": run_id, "first": 1, "by": 1, "last": count})


def insert_statistics(
    database: sqlite3.Connection, run_id: str, workers: int, seconds_apart: int, samples_each: int
) -> None:
    """Replaces the run's statistics. Between two of its samples, a worker takes one step of 100 rows."""
    values = _run_parameters(database, run_id) | {
        "workers": workers,
        "apart": seconds_apart,
        "last": workers * samples_each,
    }
    sample = "SELECT body FROM events WHERE run = :run AND type = 'worker_stats'"
    (body,) = database.execute(sample, values).fetchone()
    database.execute("DELETE FROM events WHERE run = :run AND type = 'worker_stats'", values)
    samples = """INSERT INTO events (run, seq, type, worker, body)
        SELECT :run, seq, 'worker_stats', worker, json_set(
            :body, '$.seq', seq, '$.worker_id', worker, '$.parameter_version', turn, '$.samples_processed', 100 * turn,
            '$.time', strftime('%Y-%m-%dT%H:%M:%S.000000Z', 1767225600 + turn * :apart, 'unixepoch'))
        FROM (SELECT :seq + step AS seq, (step - 1) % :workers + 1 AS worker, (step - 1) / :workers AS turn FROM n)"""
    database.execute(SERIES + samples, values | {"body": body})
