"""Faults that take root to stage: a disk that really fills, and a network that is really cut."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from conftest import outcome
from harness.waiting import until

pytestmark = pytest.mark.root


def sh(*command):
    subprocess.run(list(map(str, command)), check=True)


@pytest.fixture
def small_disk(tmp_path):
    sh("mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path)
    yield tmp_path
    sh("umount", "--lazy", tmp_path)


def fill(disk, leave=0):
    with (disk / "filler").open("ab", buffering=0) as filler:
        with pytest.raises(OSError, match="No space"):
            while True:
                filler.write(bytes(1 << 16))
        filler.truncate(filler.tell() - leave)


@pytest.mark.parametrize("crash", [False, True])
def test_stopping_and_deleting_work_on_a_disk_that_is_full_to_the_last_byte(small_disk, serve, crash):
    lab = serve()
    run = lab.train(max_steps_per_second=10)
    run.until_step(3)
    fill(small_disk)
    run.until_state("paused")
    if crash:
        lab.stop(signal.SIGKILL)
        lab.start()
    assert run.call("POST", "stop")["state"] == "stopped"
    lab.call("DELETE", run.path)
    lab.call("DELETE", f"/datasets/{lab.data['dataset']}")
    assert lab.items("/runs") == [] and len(lab.items("/datasets")) == 1


@pytest.mark.parametrize("left", [4 << 20, 0], ids=["into the reserve", "to the last byte"])
def test_a_full_disk_pauses_the_run_until_there_is_space(small_disk, serve, calm, left):
    lab = serve('[limits]\ndisk_reserve = "8MiB"\n[checkpoints]\ninterval = "200ms"')
    run = lab.train(2, "process", max_steps_per_second=10)
    run.until_step(3)
    fill(small_disk, left)
    paused = run.until_state("paused")
    assert "free disk space is below the reserve" in paused["reason"]
    assert lab.http.post("/runs", json=lab.data).status_code == 507
    assert run.items("steps") and run.model()

    (small_disk / "filler").unlink()
    run.until_step(paused["step"] + 3)
    assert outcome(run) == calm


@pytest.fixture
def other_host():
    """Two new network namespaces, joined by a pair of virtual interfaces. The test runs in the first."""
    names, addresses = [f"shoal{os.getpid()}{side}" for side in "ab"], ["198.18.0.1", "198.18.0.2"]
    with ExitStack() as stack:
        for name in names:
            sh("ip", "netns", "add", name)
            stack.callback(sh, "ip", "netns", "delete", name)
        sh("ip", "-n", names[0], "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", names[1])
        for name, address in zip(names, addresses, strict=True):
            sh("ip", "-n", name, "address", "add", f"{address}/30", "dev", "eth0")
            for device in ("lo", "eth0"):
                sh("ip", "-n", name, "link", "set", device, "up")
        stack.callback(enter, stack.enter_context(open("/proc/thread-self/ns/net")))
        enter(stack.enter_context(open(f"/run/netns/{names[0]}")))
        yield ["ip", "netns", "exec", names[1]], addresses[0]


def enter(namespace):
    assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0


def test_a_worker_that_is_cut_off_for_30_seconds_comes_back(other_host, serve, calm):
    inside, address = other_host
    lab = serve(host=address)
    assert "served without TLS" in lab.log()
    run = lab.train(1, max_steps_per_second=10)
    worker = lab.worker(run, prefix=inside)
    run.until_size(2)
    until(lambda: run.workers()[1]["stats"]["samples_processed"], "it to work")

    # Packets vanish in both directions, and neither end is told.
    rules = [f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}" for hook in ("input", "output")]
    sh(*inside, "nft", f"table inet cut {{ {'; '.join(rules)}; }}")
    cut, step = time.monotonic(), run.view()["step"]
    run.until_worker(2, "failed", "no heartbeat")
    during = run.until(lambda _: time.monotonic() - cut >= 30, "30 seconds")
    assert during["state"] == "running" and during["step"] > step + 100
    sh(*inside, "nft", "delete table inet cut")

    assert run.until_size(2)[1]["pid"] == worker.pid
    assert outcome(run) == calm and worker.wait() == 0
    assert run.workers()[-1]["stats"]["samples_processed"] > 0
