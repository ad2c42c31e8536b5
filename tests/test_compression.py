"""Compressed gradients: what they save, and that they still train."""

import os
import signal

import pytest

from conftest import ROWS
from harness.forwarder import Forwarder


def test_bf16_and_two_bit_push_fewer_bytes_at_the_socket(serve):
    # Without stealing, so that every gradient is pushed once.
    lab, pushed = serve('[timeouts]\nsteal = "1m"'), {}
    for codec in ("none", "bf16", "two_bit"):
        run = lab.train(
            4, "manual", model={"hidden": [512, 470]}, compression={"type": codec}, validation=None, epochs=1
        )
        with Forwarder(lab.address) as forwarder:
            workers = [lab.worker(run, url=forwarder.url) for _ in range(4)]
            run.finish()
            assert [worker.wait() for worker in workers] == [0] * 4
        pushed[codec] = sum(forwarder.pushed)
        assert sum(worker["stats"]["bytes_sent"] for worker in run.workers()) == pytest.approx(pushed[codec], rel=0.02)
    assert pushed["none"] / pushed["bf16"] >= 1.9 and pushed["none"] / pushed["two_bit"] >= 14


@pytest.mark.parametrize("codec", ["bf16", "two_bit"])
def test_a_compressed_run_learns_through_a_join_and_a_kill_and_says_that_it_is_not_reproducible(lab, calm, codec):
    run = lab.train(2, "process", compression={"type": codec}, pause_at_step=50)
    victim = run.until_size(2)[0]
    run.advance(100, lambda: run.call("POST", "workers", {"provider": "thread"}))
    run.advance(100, lambda: os.kill(victim["pid"], signal.SIGKILL))
    view = run.finish()
    assert view["samples_seen"] == 80 * ROWS and not view["reproducible"] and "`compression`" in view["warnings"][0]
    assert view["best_validation"]["accuracy"] >= calm["view"]["best_validation"]["accuracy"] - 0.03
    assert run.items("steps")[20]["loss"] != calm["steps"][20][0]
