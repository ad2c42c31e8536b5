"""Long histories, their export, and where a run's time goes."""

import contextlib
import csv
import io
import json
import signal
import sqlite3

import pytest

from harness.forwarder import Forwarder
from harness.history import insert_steps
from harness.waiting import until

FOLDING = '[history]\nkeep_steps = 1000\n[checkpoints]\ninterval = "100ms"\nkeep = 1'
TINY = {"model": {"type": "linear"}, "shards": 1, "batch_size": 1, "epochs": 10}


def series(run, **params):
    return run.call("GET", "series", **{name.rstrip("_"): value for name, value in params.items()})["items"]


def assert_buckets_match(buckets, losses, first=1):
    """Checks that each bucket has the extremes and the mean of the steps since the one before."""
    for after, bucket in zip([first - 1] + [bucket["step"] for bucket in buckets], buckets, strict=False):
        part = losses[after : bucket["step"]]
        assert (bucket["min"], bucket["max"]) == (min(part), max(part))
        assert bucket["mean"] == pytest.approx(sum(part) / len(part))


def test_old_steps_and_statistics_are_folded_and_a_cursor_into_them_gets_one_compacted_event(start_server, tmp_path):
    whole = start_server(folder=tmp_path / "whole").train(1, **TINY)
    whole.finish()
    losses = [step["loss"] for step in whole.items("steps")]
    server = start_server(FOLDING)
    run = server.train(1, parallel={"optimization": {"monitoring_interval_seconds": 0.02}}, pause_at_step=4500, **TINY)
    until(
        lambda: run.items("events", types="compacted") and run.items("steps", limit=1000)[0]["step"] == 3073, "a fold"
    )
    server.stop(signal.SIGKILL)
    server.start().call("POST", f"{run.path}/resume")
    assert run.view(wait=60)["weights_sha256"] == whole.view()["weights_sha256"]

    assert [step["loss"] for step in run.items("steps")] == losses[3072:]
    with server.subscribe(f"{run.path}/stream?after=5", max_queue=None) as stream:
        events = [json.loads(text) for text in stream]
    assert events == run.items("events") == run.items("events", order="newest", limit=700)[::-1]
    assert (events[0]["type"], events[0]["step"]) == ("compacted", 3072)
    assert [event["seq"] for event in events] == list(range(events[0]["seq"], events[-1]["seq"] + 1))
    assert run.items("snapshots")[0]["version"] == 1 and len(run.items("validations")) == 10
    for points in (1, 7, 100, 10_000):
        buckets = series(run, points=points)
        assert len(buckets) <= points and buckets[-1]["step"] == 5000
        assert_buckets_match(buckets, losses)
    assert [(bucket["first_step"], bucket["step"]) for bucket in series(run, from_=1500, to=1600)] == [(1025, 2048)]

    assert sum(sample["seq"] < events[0]["seq"] for sample in run.items("workers/1/stats")) == 1
    speeds = series(run, metric="samples_per_second", worker=1)
    assert speeds[0]["step"] == 1 and speeds[0]["min"] < speeds[0]["mean"] < speeds[0]["max"] and len(speeds) > 2


def test_a_run_whose_only_checkpoint_is_lost_after_a_fold_starts_again(start_server):
    server = start_server(FOLDING)
    run = server.train(1, pause_at_step=3000, **TINY)
    until(lambda: run.items("events", types="compacted"), "a fold")
    server.stop()
    for checkpoint in server.state.glob("runs/*/*.checkpoint"):
        checkpoint.unlink()
    server.start().call("POST", f"{run.path}/resume", {"until_step": 9999})
    assert run.view(wait=60)["samples_seen"] == 5000 == series(run, points=10)[-1]["step"]
    assert run.items("events", types="rewound")[0]["step"] == 0


def test_a_database_from_before_the_buckets_gets_them(server):
    run = server.train(1, **TINY)
    run.finish()
    before = series(run, points=3, from_=7)
    assert_buckets_match(before, [step["loss"] for step in run.items("steps")], first=7)
    server.stop()
    with contextlib.closing(sqlite3.connect(server.state / "shoal.db")) as database:
        database.executescript(
            "DROP TABLE buckets; DROP VIEW step_values; DELETE FROM _sqlx_migrations WHERE version = 2"
        )
    server.start()
    assert [bucket | {"mean": pytest.approx(bucket["mean"])} for bucket in before] == series(run, points=3, from_=7)


def test_one_spike_in_a_million_steps_shows_at_every_zoom_in_a_small_reply(server):
    run = server.train(epochs=1)
    spike = 654_321
    run.finish()
    server.stop()
    insert_steps(server.state / "shoal.db", run.id, 0, 1_000_000, spike)
    server.start()
    for reach in (10**6, 10**5, 12_345, 1000, 40, 0):
        params = {"from": max(spike - reach, 0), "to": spike + reach, "points": 500}
        response = server.http.get(f"{run.path}/series", params=params)
        assert len(response.content) < 100_000
        assert [bucket["max"] for bucket in response.json()["items"] if bucket["max"] > 2] == [50]
    assert max(bucket["max"] for bucket in series(run, from_=spike + 1)) < 2


def test_the_history_is_exported_as_csv(server):
    run = server.train(epochs=3)
    run.finish()
    rows = list(csv.DictReader(io.StringIO(server.http.get(f"{run.path}/history.csv").text)))
    assert len(rows) == 39
    for row, step in zip(rows, run.items("steps"), strict=True):
        assert all(value == step[key] if key == "time" else float(value) == step[key] for key, value in row.items())


def test_the_timeline_identifies_a_slow_worker_and_outlives_the_run(start_server):
    server = start_server('[timeouts]\nsteal = "1m"')
    run = server.train(2, pause_at_step=0, validation=None)
    assert run.call("GET", "timeline") == {"span_ms": 0, "tasks": [], "bottleneck": None, "peers": []}
    with Forwarder(server.address, bytes_per_second=100_000) as slow:
        server.start_worker(run, url=slow.url)
        run.until_world_size(3)
        run.advance(10)
        timeline = run.call("GET", "timeline")
        run.call("POST", "stop")
    assert (timeline["bottleneck"]["kind"], timeline["bottleneck"]["worker_id"]) == ("slow_link", 3)
    assert [(task["worker_id"], task["step"]) for task in timeline["tasks"]] == [
        (w, s) for w in (1, 2, 3) for s in range(1, 11)
    ]
    assert sum(task["rows"] for task in timeline["tasks"]) == 390
    # Nobody can be removed from a run that has ended.
    timeline["bottleneck"]["sentence"] = timeline["bottleneck"]["sentence"].replace("remove it, or ", "")
    assert run.call("GET", "timeline") == timeline
    assert all(task["transfer_ms"] > 50 for task in timeline["tasks"][20:])
