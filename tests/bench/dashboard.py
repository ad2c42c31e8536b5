"""What the dashboard's slowest requests take, and what logging many metrics costs a script."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from harness import scripts
from harness.data import blobs_csv
from harness.history import insert_metrics, insert_runs, insert_steps
from harness.run import Json
from harness.server import ROOT, Server, binary

STEPS = 1_000_000
METRICS = [f"group{index // 10}/metric{index}" for index in range(200)]
RUNS = 10_000
LOGGING = ROOT / "tests/scripts/logging_metrics.py"


def seconds_for(server: Server, requests: list[tuple[str, Json]]) -> float:
    """Returns the median of five times to make these requests, one after another."""

    def once() -> float:
        started = time.perf_counter()
        for path, params in requests:
            server.http.get(path, params=params).raise_for_status()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(5))


def measure_requests(server: Server) -> None:
    spec = {"dataset": server.upload(blobs_csv(500)), "name": "sweep 2", "tags": ["v1"]}
    for run_id in ("long", "copied"):
        server.create(spec | {"id": run_id}).finish()
    server.stop()
    insert_steps(server.state / "shoal.db", "long", 0, STEPS, spike=1)
    with server.database() as database:
        insert_metrics(database, "long", METRICS, STEPS)
        insert_runs(database, "copied", RUNS)
    server.start()
    charts = [("/runs/long/series", {"metric": name}) for name in ["loss", "lr", "samples_per_second", *METRICS[:6]]]
    print(f"Nine charts of {STEPS:,} steps with {len(METRICS)} metrics: {seconds_for(server, charts):.2f} s")
    searches: list[Json] = [{"search": "sweep 2"}, {"search": "nothing"}, {"search": "v1 mlp", "sort": "score"}]
    for query in ({}, *searches, {"sort": "longest"}):
        seconds = seconds_for(server, [("/runs", query | {"limit": 50, "order": "newest"})])
        print(f"The first 50 of {RUNS:,} runs for {query}: {seconds:.3f} s")


def measure_logging(server: Server, width: int) -> None:
    run = scripts.create_external_run(server)
    times = json.loads(scripts.wait_for_output(scripts.start_script(run, LOGGING, str(width))).splitlines()[-1])
    plain, logging = (1e3 * statistics.median(times[name]) for name in ("plain", "logging"))
    print(f"A step of {plain:.2f} ms takes {logging:.2f} ms with 50 metrics: {logging / plain - 1:+.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run dashboard", description=__doc__)
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="leaves the state folder there, for a browser to open"
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(parser.parse_args().keep or Path(folder), "", binary("release")) as server,
    ):
        for width in (256, 1024):
            measure_logging(server, width)
        measure_requests(server)


if __name__ == "__main__":
    main()
