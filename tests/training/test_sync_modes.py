"""The relaxed modes: bounded, async and local."""

import os
import signal

import numpy as np
import pytest
from safetensors.numpy import load

from harness.standard import ROWS

MODES = [{"type": "bounded", "staleness": 1}, {"type": "async"}, {"type": "local", "steps": 3}]


def mode_name(mode):
    return mode["type"]


@pytest.mark.parametrize("mode", MODES, ids=mode_name)
def test_every_row_counts_once_an_epoch_through_a_join_a_freeze_a_kill_and_a_crash(server, mode):
    """The rate is too small to change a weight, so a batch's loss identifies its rows."""

    def epochs(run):
        view = run.finish()
        steps = run.items("steps")
        assert view["samples_seen"] == 40 * ROWS and not view["reproducible"] and "`sync`" in view["warnings"][0]
        return np.sort(np.reshape([step["loss"] for step in steps], (40, -1)))

    spec = {"sync": mode, "optimizer": {"type": "sgd", "lr": 1e-30}, "epochs": 40}
    alone = epochs(server.train(1, **spec))
    run = server.train(3, "process", pause_at_step=7, **spec)
    first, second, _ = run.until_world_size(3)
    run.advance(20, lambda: run.call("POST", "workers", {"provider": "thread"}))
    os.kill(first["pid"], signal.SIGSTOP)
    run.advance(20)
    run.advance(20, lambda: os.kill(second["pid"], signal.SIGKILL))
    run.call("POST", "checkpoints")
    server.stop(signal.SIGKILL)
    server.start()
    assert epochs(run) == pytest.approx(alone, rel=1e-12)


@pytest.mark.parametrize("mode", MODES, ids=mode_name)
def test_each_mode_learns_on_four_workers_and_records_its_staleness(server, baseline, mode):
    run = server.train(4, "process", sync=mode)
    assert run.finish()["best_validation"]["accuracy"] >= baseline["view"]["best_validation"]["accuracy"] - 0.03
    worst = max(step["staleness"] for step in run.items("steps"))
    assert worst == run.call("GET", "series", metric="staleness", points=1)["items"][0]["max"]
    assert {"bounded": worst == 1, "async": worst >= 3, "local": worst == 0}[mode["type"]]
    assert all(worker["stats"]["samples_processed"] for worker in run.workers())


@pytest.mark.parametrize("mode", MODES, ids=mode_name)
def test_a_rate_far_too_high_fails_the_run_in_each_mode(server, mode):
    view = server.train(3, sync=mode, optimizer={"type": "sgd", "lr": 1e12}).view(wait=60)
    assert view["state"] == "failed" and "diverged" in view["reason"]


def test_a_local_round_is_the_workers_own_updates_and_then_a_nesterov_step(server):
    optimizer = {"type": "adam", "lr": 0.01, "clip_norm": 0.5}
    plain = server.train(1, optimizer=optimizer, reproducible=False, max_steps=5, pause_at_step=0)
    start = load(plain.model())
    plain.finish()
    local = server.train(1, optimizer=optimizer, max_steps=1, sync={"type": "local", "steps": 5})
    local.finish()
    assert local.workers()[0]["stats"]["gradient_computations"] == 5 and local.items("steps")[0]["rows"] == 5 * 39
    inner = load(plain.model())
    outer = load(local.model())
    for name, before in start.items():
        assert outer[name] == pytest.approx(before + 0.7 * 1.9 * (inner[name] - before), abs=1e-6)
