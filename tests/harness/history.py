"""Made-up histories that are longer than a test could train, written straight into a stopped server's database."""

import contextlib
import sqlite3
from pathlib import Path

from harness.server import ROOT

COUNT = "WITH RECURSIVE n(step) AS (SELECT :first UNION ALL SELECT step + :by FROM n WHERE step + :by <= :last) "
# 700 steps a second, up to the start of 2026.
TIME = "1767225600000000 - (:last - step) * 1428"


def invent_steps(file: Path, run_id: str, folded: int, last: int, spike: int) -> None:
    """Replaces the run's steps, as a server would have stored them. `folded` is a multiple of 32,768."""
    migration = (ROOT / "migrations/0002_buckets.sql").read_text()
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        (run,) = database.execute("SELECT key FROM runs WHERE id = ?", [run_id]).fetchone()
        values = {"run": run, "spike": spike, "first": folded + 1, "by": 1, "last": last}
        database.execute("DELETE FROM steps WHERE run = :run", values)
        loss = "iif(step = :spike, 50, 1 + (step % 7) / 10.0)"
        steps = f"INSERT INTO steps SELECT :run, step, step + 1000, {TIME}, {loss}, 0.001, 128, 2, 0, 89600 FROM n"
        database.execute(COUNT + steps, values)
        database.executescript("DELETE FROM buckets;" + migration[migration.index("INSERT INTO buckets") :])
        for width in (1024, 32_768) if folded else ():
            high = "iif(:spike BETWEEN step - :by + 1 AND step, 50, 1.6)"
            buckets = f"INSERT INTO buckets SELECT :run, 0, column1, :by, step, {TIME}, 1.01, {high}, 1.3001 * :by, :by"
            metrics = f" FROM (VALUES (0), (1), (2), (3), (4), (5)), n WHERE step <= {folded}"
            database.execute(COUNT + buckets + metrics, values | {"first": width, "by": width})
        view = "json_set(body, '$.step', :last, '$.total_steps', :last)"
        database.execute(f"UPDATE runs SET body = {view} WHERE key = :run", values)
