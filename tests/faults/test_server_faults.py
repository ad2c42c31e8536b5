"""A server that is killed, told to stop, or finds its checkpoints or its database unusable."""

import os
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager

import psutil
import pytest

from harness.forwarder import Forwarder
from harness.server import is_alive
from harness.standard import final_outcome
from harness.waiting import TIMEOUT, until

RARE_CHECKPOINTS = '[checkpoints]\ninterval = "1h"\n'


def checkpoint_file(server, step):
    (path,) = server.state.glob(f"runs/*/{step}.checkpoint")
    return path


def checkpoint_after(run, steps):
    run.advance(steps)
    return run.call("POST", "checkpoints")["step"]


def run_slowly_for(run, steps):
    """Takes this many steps and then all but stops the run. It does not pause, since that would take a checkpoint."""
    start = run.view()["step"]
    run.call("PUT", "pace", {"max_steps_per_second": 25})
    run.call("POST", "resume", {"until_step": run.view()["total_steps"]})
    run.until_step(start + steps)
    run.call("PUT", "pace", {"max_steps_per_second": 0.001})


def test_everything_is_there_after_a_restart(server):
    run = server.train(3, "process", epochs=5)
    run.finish()
    routes = ("steps", "events", "snapshots", "validations", "workers", "workers/2/stats")

    def everything():
        return [server.items("/datasets"), server.items("/runs"), run.view(), run.model(), *map(run.items, routes)]

    before = everything()
    for how in (signal.SIGKILL, signal.SIGTERM):
        server.stop(how)
        server.start()
        assert everything() == before
    with closing(sqlite3.connect(server.state / "shoal.db")) as database:
        pragmas = [database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "auto_vacuum")]
    assert pragmas == ["wal", 2]


def test_a_killed_server_leaves_no_orphan_and_its_runs_resume(start_server, baseline):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(2, "process", pause_at_step=30)
    manual_worker = server.start_worker(run)
    run.call("POST", "workers", {"provider": "thread"})
    for _ in range(2):
        run.until_world_size(4)
        run.call("POST", "pause")
        run.call("POST", "checkpoints")
        run_slowly_for(run, 20)
        recorded = run.items("steps")
        children = server.children()
        children[0].suspend()
        server.stop(signal.SIGKILL)
        until(lambda children=children: not any(map(is_alive, children)), "the children to exit")

        server.start()
        assert run.view()["step"] >= len(recorded)
        assert sorted(worker["provider"] for worker in run.until_world_size(4)) == [
            "manual",
            "process",
            "process",
            "thread",
        ]
        run.until(lambda view: view["state"] == "running" and not view["reason"], "the replay to end")
        assert run.items("steps")[: len(recorded)] == recorded
    assert final_outcome(run) == baseline and manual_worker.wait() == 0
    assert run.items("events", types="rewound") == []
    snapshots = run.items("snapshots")
    assert [snapshot["version"] for snapshot in snapshots] == list(range(1, len(snapshots) + 1))
    assert [snapshot["cause"] for snapshot in snapshots].count("restart") == 2


def test_a_run_killed_before_any_checkpoint_replays_from_the_start(start_server, baseline):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(pause_at_step=0)
    run_slowly_for(run, 15)
    assert run.items("checkpoints") == []
    server.stop(signal.SIGKILL)
    server.start()
    assert final_outcome(run) == baseline


def test_a_paused_run_stays_paused_across_a_crash(server, baseline):
    run = server.train(max_steps_per_second=25)
    run.until_step(5)
    step = run.call("POST", "pause")["step"]
    server.stop(signal.SIGKILL)
    server.start()
    run.until_world_size(2)
    assert (run.view()["state"], run.view()["step"]) == ("paused", step)
    assert final_outcome(run) == baseline


def test_sigterm_to_everything_at_once_checkpoints_and_loses_no_step(start_server, baseline):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(2, "process", max_steps_per_second=10)
    manual_worker = server.start_worker(run)
    run.until_world_size(3)
    seen = run.until_step(5)["step"]
    children = server.children()
    for pid in (manual_worker.pid, *(child.pid for child in children), server.process.pid):
        os.kill(pid, signal.SIGTERM)
    assert (server.process.wait(), manual_worker.wait()) == (0, 0) and not any(map(is_alive, children))

    with closing(sqlite3.connect(server.state / "shoal.db")) as database:
        (last,) = database.execute("SELECT max(step) FROM steps").fetchone()
    server.start()
    assert run.items("checkpoints")[-1]["step"] == last >= seen
    assert final_outcome(run) == baseline
    assert run.workers("failed") == []
    assert not any("repeating" in (event["reason"] or "") for event in run.items("events", types="state"))


def test_a_worker_gives_up_on_a_server_that_stays_away(server):
    run = server.train(1, "manual", pause_at_step=1)
    worker = server.start_worker(run, "--reconnect", "500ms")
    run.until_state("paused")
    server.stop()
    output = worker.communicate()[0]
    assert worker.returncode == 1 and "gave up reconnecting" in output and server.url in output


def test_checkpoints_come_by_interval_and_only_the_newest_stay(start_server):
    server = start_server('[checkpoints]\ninterval = "50ms"\nkeep = 2')
    run = server.train(epochs=100_000, max_steps_per_second=100)
    until(lambda: len(run.items("events", types="checkpoint")) >= 4, "four checkpoints")
    stopped = run.call("POST", "stop")
    kept = run.items("checkpoints")
    assert kept == run.items("events", types="checkpoint")[-2:]
    files = {path.name: path.stat().st_size for path in server.state.glob("runs/*/*")}
    assert {name: size for name, size in files.items() if "checkpoint" in name} == {
        f"{each['step']}.checkpoint": each["bytes"] for each in kept
    }
    assert stopped["bytes"] == sum(files.values())


@pytest.mark.parametrize("damage", ["truncate", "flip", "delete"])
def test_a_damaged_checkpoint_is_skipped_for_the_one_before(start_server, short_baseline, damage):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train_short(pause_at_step=0)
    intact = checkpoint_after(run, 30)
    newest = checkpoint_after(run, 30)
    server.stop(signal.SIGKILL)
    path = checkpoint_file(server, newest)
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= damage == "flip"
    path.write_bytes(contents[:-100] if damage == "truncate" else contents)
    if damage == "delete":
        path.unlink()

    server.start()
    (warning,) = run.view()["warnings"]
    assert f"checkpoint of step {newest} is unusable" in warning and f"that of step {intact}" in warning
    assert final_outcome(run) == short_baseline


def test_a_kill_during_a_checkpoint_resumes_from_the_one_before(start_server):
    server = start_server(RARE_CHECKPOINTS)
    large = {"model": {"hidden": [1000, 1000]}, "validation": None, "max_steps": 40}
    expected = server.train(**large).finish()["weights_sha256"]
    run = server.train(pause_at_step=0, **large)
    process = psutil.Process(server.process.pid)
    intact = checkpoint_after(run, 2)
    scratch = server.state / "shoal.tmp"

    # A run checkpoints as it pauses. If the server is frozen too late to catch the write, this tries the next step.
    while True:
        run.call("POST", "resume", {"until_step": intact + 1})
        until(
            lambda step=intact + 1: any(scratch.iterdir()) or any(server.state.glob(f"runs/2/{step}.*")), "it", every=0
        )
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED, "the freeze")
        if any(scratch.iterdir()):
            break
        process.resume()
        intact = run.call("POST", "checkpoints")["step"]
    server.stop(signal.SIGKILL)

    server.start()
    assert run.finish()["weights_sha256"] == expected
    assert any(
        f"resumed from the checkpoint of step {intact}" in (e["reason"] or "")
        for e in run.items("events", types="state")
    )
    assert not any(scratch.iterdir())


def test_a_run_that_is_not_reproducible_is_rewound_to_its_checkpoint(start_server):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(reproducible=False, pause_at_step=0)
    step = checkpoint_after(run, 20)
    run_slowly_for(run, 10)
    before = run.items("events")
    server.stop(signal.SIGKILL)
    server.start()
    assert [validated for validated, _, _ in final_outcome(run)["validations"]] == list(range(13, 1041, 13))
    assert [event["step"] for event in run.items("events", types="rewound")] == [step]
    assert run.items("events")[: len(before)] == before


def test_a_replay_whose_loss_differs_rewinds_and_clears_reproducible(start_server, baseline):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(pause_at_step=0)
    run_slowly_for(run, 16)
    server.stop(signal.SIGKILL)
    with closing(sqlite3.connect(server.state / "shoal.db")) as database, database:
        database.execute("UPDATE steps SET loss = loss + 1e-9 WHERE step = 7")
    server.start()
    assert final_outcome(run) == baseline | {"view": baseline["view"] | {"reproducible": False}}
    assert [event["step"] for event in run.items("events", types="rewound")] == [6]
    assert "step 7 gave the loss" in run.view()["warnings"][0]


def test_a_run_whose_data_is_gone_fails_alone(server):
    affected = server.train_short(pause_at_step=1)
    other = server.train_short(validation=None, pause_at_step=1)
    server.stop()
    (server.state / "datasets" / f"{server.data['validation']['dataset']}.shoal").unlink()
    server.start()
    assert affected.view()["state"] == "failed" and "cannot open the data set" in affected.view()["reason"]
    other.finish()


@contextmanager
def write_lock(server):
    with closing(sqlite3.connect(server.state / "shoal.db", timeout=60, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


def test_training_goes_on_while_the_database_is_locked_for_ten_seconds(server, baseline):
    run = server.train(max_steps_per_second=20)
    run.until_step(2)
    with write_lock(server):
        start = run.view()
        end = run.until(lambda view: view["training_seconds"] > start["training_seconds"] + 10, "ten seconds")
        assert end["state"] == "running" and len(run.items("steps")) <= start["step"] < end["step"] - 20
        assert server.http.post("/runs", json=server.data).status_code == 503
    assert final_outcome(run) == baseline


def test_a_full_history_queue_pauses_the_run_until_the_lock_is_gone(start_server, baseline):
    server = start_server("[limits]\nhistory_queue = 300")
    run = server.train(pause_at_step=0, max_steps_per_second=200)
    run.until_world_size(2)
    with write_lock(server):
        run.call("POST", "resume")
        view = run.until(lambda view: view["state"] == "paused" and "locked" in view["reason"], "a pause")
        assert "history cannot be written" in view["reason"] and 0 < view["step"] <= 300
    run.until_step(view["step"] + 1)
    assert final_outcome(run) == baseline


def test_below_the_disk_reserve_only_reading_and_deleting_work(server, baseline):
    done = server.train(epochs=1)
    run = server.train(max_steps_per_second=5)
    done.finish()
    server.stop()
    server.config = '[limits]\ndisk_reserve = "1000PB"'
    server.start()
    assert "free disk space is below the reserve" in run.until_state("paused")["reason"]
    for refused in (
        server.http.post("/datasets", files={"file": ("t.csv", b"a,y\n1,0\n2,1\n")}),
        server.http.post("/runs", json=server.data),
        server.http.post(f"{run.path}/checkpoints"),
    ):
        assert refused.status_code == 507 and "limits.disk_reserve" in refused.json()["detail"]
    assert done.model() and server.http.delete(done.path).status_code == 204
    server.stop()
    server.config = ""
    server.start()
    assert final_outcome(run) == baseline


def test_a_checkpoint_that_is_unreadable_for_now_stops_the_start_and_is_kept(server, short_baseline):
    run = server.train_short(pause_at_step=0)
    path = checkpoint_file(server, checkpoint_after(run, 30))
    server.stop()
    moved = path.rename(server.folder / "aside")
    path.mkdir()
    with pytest.raises(AssertionError, match=f"cannot use the checkpoint .*{path.name}"):
        server.start()
    path.rmdir()
    moved.rename(path)
    server.start()
    assert final_outcome(run) == short_baseline and run.view()["warnings"] == []


@pytest.mark.parametrize("remedy", ["repair", "stop"])
def test_a_run_whose_model_cannot_be_stored_waits_and_still_takes_commands(server, remedy):
    run = server.train(epochs=1, pause_at_step=1)
    obstacle = server.state / "runs/1/last.safetensors"
    obstacle.mkdir(parents=True)
    run.until_state("paused")
    run.call("POST", "resume")
    run.until(lambda view: "model cannot be stored" in (view["reason"] or ""), "the reason")
    model = run.model()
    if remedy == "repair":
        obstacle.rmdir()
        assert run.view(wait=60)["state"] == "completed" and run.model() == model
    else:
        assert "the model was not stored" in run.call("POST", "stop")["warnings"][0]
        assert server.http.delete(run.path).status_code == 204


def test_a_checkpoint_is_written_once_and_a_request_under_a_lock_is_refused(server):
    run = server.train(pause_at_step=0)
    path = checkpoint_file(server, checkpoint_after(run, 13))
    written = path.stat()
    assert run.call("POST", "checkpoints") == {"step": 13, "bytes": written.st_size} and path.stat() == written
    with write_lock(server):
        run.call("POST", "resume", {"until_step": 20})
        for _ in range(2):
            assert server.http.post(f"{run.path}/checkpoints").status_code == 503


@pytest.mark.parametrize("provider", ["process", "manual"])
def test_a_stop_right_after_a_crash_keeps_every_step_if_there_are_workers(start_server, provider):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(1, provider, pause_at_step=0)
    manual_worker = server.start_worker(run)
    run_slowly_for(run, 15)
    steps = len(run.items("steps"))
    server.stop(signal.SIGKILL)
    manual_worker.kill()
    server.start()
    if provider == "manual":
        run.until(lambda view: "only after repeating steps 1 to" in view["reason"], "the warning")
        stopped = run.call("POST", "stop")
        assert (stopped["step"], stopped["loss"], run.items("steps")) == (0, None, []) and stopped["warnings"]
    else:
        run.call("POST", "stop")
        stopped = run.until_state("stopped")
        assert stopped["step"] >= steps and stopped["reproducible"]
        assert stopped["weights_sha256"] == server.train(max_steps=stopped["step"]).finish()["weights_sha256"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_checkpoint_from_the_middle_of_the_best_validation_keeps_the_best_weights(start_server, how):
    server = start_server(RARE_CHECKPOINTS)
    spec = {"validation": server.data["validation"] | {"every_steps": 20}}
    is_validating = threading.Event()
    may_answer = threading.Event()

    def hold_validation(message, _):
        plan = message["Answer"]["task"]["plan"] if "Answer" in message else {}
        if (plan.get("version"), plan.get("pass")) == (40, "Validate"):
            is_validating.set()
            may_answer.wait()

    run = server.train(1, "manual", pause_at_step=40, **spec)
    with Forwarder(server.address, hold_validation) as forwarder:
        worker = server.start_worker(run, url=forwarder.url)
        assert is_validating.wait(TIMEOUT) and run.call("POST", "checkpoints")["step"] == 40
        may_answer.set()
        best = run.until(lambda view: view["validation"]["step"] == 40, "the validation")["best_validation"]
        worker.kill()
    assert best["step"] == run.items("validations")[-1]["step"] == 40
    server.stop(how)
    server.start()
    last = run.model(at="last")
    assert run.model(at="best") == last and run.view()["best_validation"] == best
    assert run.call("POST", "stop")["best_validation"] == best and run.model(at="best") == last


def test_a_stop_after_a_crash_waits_for_the_last_validation_to_be_repeated(start_server):
    server = start_server(RARE_CHECKPOINTS)
    run = server.train(1, "process", validation=server.data["validation"] | {"every_steps": 40}, pause_at_step=39)
    run.until_state("paused")
    run.call("POST", "checkpoints")
    run.call("PUT", "pace", {"max_steps_per_second": 0.001})
    # After a start the pace lets one step through. The run is then not idle, so it takes no checkpoint.
    server.restart().call("POST", f"{run.path}/resume")
    best = run.until(lambda view: view["best_validation"], "the validation")["best_validation"]
    assert run.items("validations")[-1]["step"] == best["step"] == 40
    server.stop(signal.SIGKILL)
    server.start().call("POST", f"{run.path}/stop")
    assert run.until_state("stopped")["best_validation"] == best
