"""Faults that need root: a disk that really fills, and a network that is really cut."""

import hashlib
import signal
import time

import pytest

from harness import disk
from harness.disk import fill, free
from harness.hosts import SWITCH_ADDRESS
from harness.standard import final_outcome
from harness.waiting import until

pytestmark = pytest.mark.root


@pytest.fixture
def small_disk(tmp_path):
    with disk.small_disk(tmp_path, 48):
        yield tmp_path


@pytest.mark.parametrize("crash", [False, True])
def test_stopping_and_deleting_work_on_a_disk_that_is_full_to_the_last_byte(small_disk, start_server, crash):
    server = start_server()
    run = server.train(max_steps_per_second=10)
    run.until_step(3)
    fill(small_disk)
    run.until_state("paused")
    if crash:
        server.stop(signal.SIGKILL)
        server.start()
    assert run.call("POST", "stop")["state"] == "stopped"
    server.call("DELETE", run.path)
    server.call("DELETE", f"/datasets/{server.data['dataset']}")
    assert server.items("/runs") == [] and len(server.items("/datasets")) == 1


@pytest.mark.parametrize("left", [4 << 20, 0], ids=["into the reserve", "to the last byte"])
def test_a_full_disk_pauses_the_run_until_there_is_space(small_disk, start_server, baseline, left):
    server = start_server('[limits]\ndisk_reserve = "8MiB"\n[checkpoints]\ninterval = "200ms"')
    run = server.train(2, "process", max_steps_per_second=10)
    run.until_step(3)
    fill(small_disk, left)
    paused = run.until_state("paused")
    assert "free disk space is below the reserve" in paused["reason"]
    assert server.http.post("/runs", json=server.data).status_code == 507
    assert run.items("steps") and run.model()

    free(small_disk)
    run.until_step(paused["step"] + 3)
    assert final_outcome(run) == baseline


@pytest.mark.parametrize("restart", ["never", "once there is room", "before there is room"])
def test_a_run_that_is_stopped_on_a_full_disk_gets_its_model(tmp_path, start_server, restart):
    (small := tmp_path / "small").mkdir()
    with disk.small_disk(small, 200):
        server = start_server(folder=small)
        # The model is larger than the room that the ballast leaves.
        run = server.train(1, model={"hidden": [1600, 1600]}, validation=None, pause_at_step=2)
        run.until_state("paused")
        run.call("POST", "checkpoints")
        expected = run.model()
        fill(small)
        assert run.call("POST", "stop")["state"] == "stopped"
        if restart == "before there is room":
            server.stop(signal.SIGKILL)
            server.start()
        assert run.model() == expected and run.view()["weights_sha256"] is None
        if restart == "once there is room":
            server.stop(signal.SIGKILL)
        free(small)
        if restart == "once there is room":
            server.start()
        view = until(lambda: (view := run.view())["weights_sha256"] and view, "the model to be stored")
        assert view["weights_sha256"] == hashlib.sha256(expected).hexdigest() and view["warnings"] == []
        assert (server.state / "runs/1/last.safetensors").read_bytes() == expected == run.model()


def test_a_command_that_succeeds_on_a_full_disk_outlives_a_crash(small_disk, start_server):
    server = start_server()
    run = server.train(max_steps_per_second=10)
    run.until_step(3)
    fill(small_disk)
    # Enough commands to use up whatever room the write-ahead log has.
    paces = range(11, 111)
    answers = [server.http.put(f"{run.path}/pace", json={"max_steps_per_second": pace}).status_code for pace in paces]
    assert set(answers) == {200}
    server.stop(signal.SIGKILL)
    free(small_disk)
    server.start()
    assert run.view()["max_steps_per_second"] == paces[-1]


def test_a_worker_that_is_cut_off_for_30_seconds_comes_back(switch, start_server, baseline):
    other_host = switch.add_host()
    server = start_server(host=SWITCH_ADDRESS)
    assert "served without TLS" in server.log()
    run = server.train(1, max_steps_per_second=10)
    worker = server.start_worker(run, prefix=other_host.prefix)
    run.until_world_size(2)
    until(lambda: run.workers()[1]["stats"]["samples_processed"], "it to work")

    # Packets vanish in both directions, and neither end is told.
    other_host.drop(incoming="", outgoing="")
    cut = time.monotonic()
    step = run.view()["step"]
    run.until_worker(2, "failed", "no heartbeat")
    during = run.until(lambda _: time.monotonic() - cut >= 30, "30 seconds")
    assert during["state"] == "running" and during["step"] > step + 100
    other_host.heal()

    assert run.until_world_size(2)[1]["pid"] == worker.pid
    assert final_outcome(run) == baseline and worker.wait() == 0
    assert run.workers()[-1]["stats"]["samples_processed"] > 0
