"""State folders that earlier versions wrote. `stored/make.py` made them."""

import contextlib
import json
import math
import sqlite3
import tarfile

import pytest

from harness import scripts
from harness.data import blobs
from harness.run import Run
from harness.server import ROOT, Server
from stored.make import PREDICTIONS, describe_state, predictions

ARCHIVES = sorted((ROOT / "tests/stored").glob("*.tar.xz"))
SCRIPTS = {"script": scripts.SMALL, "loop": scripts.LOOP}
every_version = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)


def unpack(archive, folder):
    """Extracts a state folder, and returns what its server reported of it."""
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return json.loads((folder / "account.json").read_text())


def restricted_to(recorded, current):
    """Returns `current` without the keys and the later items that `recorded` lacks."""
    if isinstance(recorded, dict) and isinstance(current, dict):
        return {key: restricted_to(recorded[key], current[key]) for key in recorded if key in current}
    if isinstance(recorded, list) and isinstance(current, list):
        return [restricted_to(*pair) for pair in zip(recorded, current, strict=False)]
    return current


@every_version
def test_a_stored_state_folder_opens_whole_and_its_runs_go_on(archive, tmp_path):
    recorded = unpack(archive, tmp_path)
    for run in recorded["runs"].values():
        if run["view"]["state"] != "completed":
            # Its workers left with its server.
            run["view"] = {key: run["view"][key] for key in ("spec", "step", "samples_seen", "validation")}
            run["workers"] = [{"id": worker["id"]} for worker in run["workers"]]
    with Server(tmp_path) as server:
        assert restricted_to(recorded, describe_state(server)) == recorded

        ended = Run(server, "ended")
        paused = Run(server, "paused")
        assert ended.call("GET", "series", metric="loss", points=1)["items"][0]["max"] == max(
            step["loss"] for step in recorded["runs"]["ended"]["steps"]
        )
        # Another CPU or build may round differently.
        expected = pytest.approx(ended.view()["validation"]["loss"], rel=1e-4)
        assert paused.finish()["validation"]["loss"] == expected
        if "robust" in recorded["runs"]:
            assert Run(server, "robust").finish()["validation"]["rows"] == 31
        assert server.create(ended.view()["spec"] | {"id": "again"}).finish()["validation"]["loss"] < math.log(3)

        features, labels = blobs(30, seed=1)
        rows = [{f"x{column}": value for column, value in enumerate(row)} for row in features.tolist()]
        answers = ended.call("POST", "predict", {"rows": rows}, at="last")["rows"]
        losses = [-math.log(answer[f"p_{label}"]) for answer, label in zip(answers, labels, strict=True)]
        assert sum(losses) / 30 == expected


@every_version
def test_a_stored_run_predicts_what_its_release_did(archive, tmp_path):
    unpack(archive, tmp_path)
    expected = json.loads(PREDICTIONS.read_text())[archive.name.split(".")[0]]
    with Server(tmp_path) as server:
        for _ in range(2):
            # Another CPU may round differently.
            assert predictions(server) == {key: [pytest.approx(row) for row in rows] for key, rows in expected.items()}
            assert "account" not in server.restart().log()


def test_a_card_is_made_once_for_a_run_from_before_there_were_cards(tmp_path):
    unpack(ARCHIVES[0], tmp_path)
    with Server(tmp_path) as server:
        (server.state / "runs/1/model.json").unlink()
        assert server.restart().http.get("/runs/ended/model.zip").status_code == 409


@pytest.mark.parametrize(
    ("state", "reason", "departure"),
    [
        ("removed", "it was killed on request", "killed"),
        ("removed", "it was told to stop by a signal", "drained"),
        ("removed", "the run was stopped", "run_ended"),
        ("removed", "the server shut down", "server_shutdown"),
        ("failed", "evicted: it sent no heartbeat for 10s", "evicted"),
        ("failed", "the run script exited with status 1", "failed"),
    ],
)
def test_a_worker_from_before_there_were_departures_gets_its_own(tmp_path, state, reason, departure):
    unpack(ROOT / "tests/stored/0002.tar.xz", tmp_path)
    change = "SET body = json_set(body, '$.state', ?, '$.reason', ?) WHERE body ->> 'ended_at' IS NOT NULL"
    with contextlib.closing(sqlite3.connect(tmp_path / "state/shoal.db")) as database, database:
        database.execute(f"UPDATE workers {change}", (state, reason))
        database.execute(f"UPDATE events {change} AND type = 'worker'", (state, reason))
    with Server(tmp_path) as server:
        run = Run(server, "ended")
        assert {worker["departure"] for worker in run.workers()} == {departure}
        events = run.items("events", types="worker")
        assert {(bool(event["ended_at"]), event["departure"]) for event in events} == {(False, None), (True, departure)}


def scripts_runs():
    for archive in ARCHIVES:
        with tarfile.open(archive) as files:
            runs = json.load(files.extractfile("account.json"))["runs"]
        yield from (pytest.param(archive, name, id=f"{archive.name}-{name}") for name in SCRIPTS if name in runs)


@pytest.mark.pytorch
@pytest.mark.parametrize(("archive", "name"), list(scripts_runs()))
def test_a_scripts_stored_run_goes_on(archive, name, tmp_path):
    unpack(archive, tmp_path)
    with Server(tmp_path) as server:
        runs = Run(server, name), scripts.create_external_run(server)
        for run in runs:
            scripts.start_script(run, SCRIPTS[name], "{}")
        for run in runs:
            run.finish()
        resumed, fresh = ([step["loss"] for step in run.items("steps")] for run in runs)
        assert resumed == pytest.approx(fresh, rel=1e-4)
        resumed, fresh = (run.view()["validation"] for run in runs)
        assert resumed["metrics"] == pytest.approx(fresh["metrics"], rel=1e-4) and resumed["metrics"]


def test_the_newest_stored_folder_has_every_migration():
    assert ARCHIVES[-1].name.startswith(max((ROOT / "migrations").iterdir()).name[:4])
