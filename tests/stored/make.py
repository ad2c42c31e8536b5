"""Archives a small state folder, with what its server reported of it. Make one whenever a stored format changes.

cd tests && python -m stored.make NAME [--script]
"""

import argparse
import hashlib
import json
import tarfile
import tempfile
from pathlib import Path

from harness import scripts
from harness.data import blobs, blobs_csv
from harness.run import Json, Run
from harness.server import Server
from harness.team import bearer, create_token

LISTS = ("steps", "validations", "snapshots", "checkpoints", "workers", "events", "shares")
# This file has what a release predicted from each folder's runs. It is separate, since the archives never change.
PREDICTIONS = Path(__file__).with_name("predictions.json")


def describe_state(server: Server) -> Json:
    """Returns all that the API reports of the server's data sets and runs. An archive has it as `account.json`."""

    def describe_run(run: Run) -> Json:
        weights = hashlib.sha256(run.model()).hexdigest()
        return {"view": run.view(), "weights": weights} | {route: run.items(route) for route in LISTS}

    runs = {run["id"]: describe_run(Run(server, run["id"])) for run in server.items("/runs")}
    team = {"tokens": server.call("GET", "/tokens")["items"], "audit": server.items("/audit")}
    return {"datasets": server.items("/datasets"), "runs": runs} | team


def predictions(server: Server) -> Json:
    rows = [{f"x{column}": value for column, value in enumerate(row)} for row in blobs(3, seed=2)[0].tolist()]
    return {
        f"{run} at {at}": Run(server, run).call("POST", "predict", {"rows": rows}, at=at)["rows"]
        for run in ("ended", "paused", "robust")
        if server.http.get(f"/runs/{run}").is_success
        for at in ("best", "last")
    }


def with_sentinel(rows: int, seed: int = 0) -> bytes:
    return blobs_csv(rows, seed) + b"9999999,0,0,0,0,0,0,0,0,0,0,0,1\n"


def create_runs(server: Server, with_script: bool) -> None:
    data = {"dataset": server.upload(blobs_csv(120)), "validation": {"dataset": server.upload(blobs_csv(30, seed=1))}}
    spec = data | {"model": {"type": "mlp", "hidden": [8]}, "batch_size": 12, "epochs": 5, "workers": {"count": 2}}
    server.create(spec | {"id": "ended"}).finish()
    server.create(spec | {"id": "paused", "pause_at_step": 35}).until_state("paused")
    # This run has a card of format 2, and validation rows that are read again as the training rows were.
    with_gap = {"validation": {"dataset": server.upload(with_sentinel(30, seed=1))}, "pause_at_step": 35}
    server.create(spec | with_gap | {"id": "robust", "dataset": server.upload(with_sentinel(120), na="")}).until_state(
        "paused"
    )
    server.call("POST", "/runs/ended/shares", {"expires": "2200-01-01T00:00:00Z"})
    member = bearer(create_token(server, "member", expires="2200-01-01T00:00:00Z"))
    server.http.post("/runs", json=spec | {"id": "owned", "priority": -1}, headers=member).raise_for_status()
    Run(server, "owned").finish()
    server.call("PATCH", "/runs/owned", {"name": "renamed", "tags": ["kept"]})
    server.call("POST", "/runs/ended/fork", {"id": "forked", "epochs": 7, "pause_at_step": 55})
    Run(server, "forked").until_state("paused")
    if with_script:
        run = scripts.create_external_run(server, id="script", pause_at_step=35)
        scripts.start_script(run, scripts.SMALL, "{}")
        run.until_state("paused")
        loop = scripts.create_external_run(server, id="loop", pause_at_step=35)
        scripts.start_script(loop, scripts.LOOP, "{}")
        loop.until_state("paused")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--script", action="store_true", help="add a run of `shoal.fit`, and one of `shoal.join`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        create_runs(server, options.script)
        Path(folder, "account.json").write_text(json.dumps(describe_state(server)))
        recorded = json.loads(PREDICTIONS.read_text()) | {options.name: predictions(server)}
        PREDICTIONS.write_text(json.dumps(recorded, indent=1) + "\n")
        assert server.stop() == 0
        for name in ("ballast", "identity", "shoal.location"):
            (server.state / name).unlink(missing_ok=True)
        with tarfile.open(Path(__file__).with_name(f"{options.name}.tar.xz"), "w:xz") as archive:
            for name in ("state", "account.json"):
                archive.add(Path(folder, name), name)


if __name__ == "__main__":
    main()
