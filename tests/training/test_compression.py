"""Compressed gradients: what they save, and that they still train."""

import os
import signal
import struct

import numpy as np
import pytest

from harness.forwarder import Forwarder
from harness.standard import ROWS


def test_on_mlp_with_four_workers_each_codec_and_local_steps_push_fewer_bytes_at_the_socket(start_server):
    # Stealing is put off, so that every gradient is pushed once.
    server = start_server('[timeouts]\nsteal = "1m"')
    pushed = {}
    rng = np.random.default_rng(0)
    images = struct.pack(">IIII", 0x803, 50 * 128, 28, 28) + rng.bytes(50 * 128 * 784)
    labels = struct.pack(">II", 0x801, 50 * 128) + bytes(range(10)) * 640
    mlp = {"dataset": server.upload(images, labels), "epochs": 1, "workers": {"count": 4, "provider": "manual"}}
    changes = {codec: {"compression": {"type": codec}} for codec in ("none", "bf16", "two_bit")}
    for name, change in (changes | {"local": {"sync": {"type": "local", "steps": 50}}}).items():
        run = server.create(mlp | change)
        with Forwarder(server.address) as forwarder:
            workers = [server.start_worker(run, url=forwarder.url) for _ in range(4)]
            run.finish()
            assert [worker.wait() for worker in workers] == [0] * 4
        pushed[name] = sum(forwarder.pushed)
        assert sum(worker["stats"]["bytes_sent"] for worker in run.workers()) == pytest.approx(pushed[name], rel=0.05)
    assert sum(block["size"] for block in run.items("blocks")) == 247_766
    ratios = {name: pushed["none"] / size for name, size in pushed.items()}
    print(ratios)
    assert ratios["bf16"] >= 1.9 and ratios["two_bit"] >= 14 and ratios["local"] >= 40


@pytest.mark.parametrize("codec", ["bf16", "two_bit"])
def test_a_compressed_run_learns_through_a_join_and_a_kill_and_says_that_it_is_not_reproducible(
    server, baseline, codec
):
    run = server.train(2, "process", compression={"type": codec}, pause_at_step=50)
    victim = run.until_world_size(2)[0]
    run.advance(100, lambda: run.call("POST", "workers", {"provider": "thread"}))
    run.advance(100, lambda: os.kill(victim["pid"], signal.SIGKILL))
    view = run.finish()
    assert view["samples_seen"] == 80 * ROWS and not view["reproducible"] and "`compression`" in view["warnings"][0]
    assert view["best_validation"]["accuracy"] >= baseline["view"]["best_validation"]["accuracy"] - 0.03
    assert run.items("steps")[20]["loss"] != baseline["steps"][20][0]
