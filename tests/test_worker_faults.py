"""Workers that die, freeze, drain or send nonsense."""

import math
import os
import signal
import struct

import numpy as np
import pytest
from safetensors.numpy import load

from conftest import QUICK_EVICTION, outcome
from harness.forwarder import Forwarder
from harness.waiting import until


@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL])
def test_the_others_keep_stepping_while_a_joiner_freezes_or_dies(serve, calm, blow):
    lab = serve(QUICK_EVICTION)
    run = lab.train(pause_at_step=10)
    with Forwarder(lab.address) as forwarder:
        forwarder.downloads_flow.clear()
        joiner = lab.worker(run, url=forwarder.url)
        run.until_worker(3, "pending", "fetching")
        run.advance(50)
        run.advance(50, lambda: joiner.send_signal(blow))
        run.until_worker(3, "failed", "no heartbeat" if blow == signal.SIGSTOP else "connection closed")
    assert outcome(run) == calm
    assert len(run.items("snapshots")) == 2


def test_an_extra_joiner_that_is_still_fetching_does_not_hold_up_the_first_step(lab):
    run = lab.train(1, "manual", pause_at_step=10)
    with Forwarder(lab.address) as forwarder:
        forwarder.downloads_flow.clear()
        lab.worker(run, url=forwarder.url)
        run.until_worker(1, "pending", "fetching")
        lab.worker(run)
        run.until_step(10)
        assert [worker["state"] for worker in run.workers()] == ["pending", "active"]


def test_a_run_that_loses_every_worker_waits_and_then_finishes(lab, calm):
    run = lab.train(2, "manual", max_steps_per_second=5)
    first = [lab.worker(run) for _ in range(2)]
    run.until_step(2)
    for worker in first:
        worker.kill()
    view = run.until(lambda view: view["world_size"] == 0, "an empty group")
    assert view["state"] == "waiting" and "has no workers" in view["reason"] and "add a worker" in view["reason"]
    empty = run.items("snapshots")[-1]
    assert (empty["members"], empty["scaled_lr"], empty["averaging_factor"]) == ([], 0, 0)
    run.call("POST", "workers", {"provider": "process"})
    lab.worker(run)
    run.until_size(2)
    assert outcome(run) == calm


def test_a_frozen_workers_shards_move_and_it_rejoins_after_its_eviction(serve, calm):
    lab = serve(QUICK_EVICTION)
    run = lab.train(1, pause_at_step=10)
    sleeper = lab.worker(run)
    run.until_size(2)
    run.advance(20)
    sleeper.send_signal(signal.SIGSTOP)
    run.advance(50)
    evicted = run.until_worker(2, "failed", "evicted: it sent no heartbeat for 3s")

    # It wakes to the task of step 31, whose answer is now long overdue.
    run.advance(50, lambda: sleeper.send_signal(signal.SIGCONT))
    assert run.until_worker(3, "active")["pid"] == sleeper.pid
    assert outcome(run) == calm
    assert run.workers()[1] == evicted and run.workers()[2]["stats"]["samples_processed"] > 0


def test_a_worker_that_thaws_before_its_eviction_gets_shards_again(serve, calm):
    lab = serve('[timeouts]\neviction = "10m"')
    run = lab.train(2, "process", pause_at_step=10)
    run.until_state("paused")
    os.kill(run.workers()[0]["pid"], signal.SIGSTOP)
    run.advance(50)
    assert run.until_worker(1, "active", "it is late")["parameter_version"] < 10
    os.kill(run.workers()[0]["pid"], signal.SIGCONT)
    until(lambda: run.workers()[0]["parameter_version"] >= 10, "the late answer")
    assert outcome(run) == calm
    assert len(run.items("snapshots")) == 2 and run.workers()[0]["parameter_version"] > 60


def test_a_frozen_process_is_killed_and_replaced_even_when_it_was_the_only_worker(serve, calm):
    lab = serve(QUICK_EVICTION)
    run = lab.train(1, "process", pause_at_step=10)
    run.until_state("paused")
    (frozen,) = lab.children()
    frozen.suspend()
    run.call("POST", "resume")
    run.until_worker(1, "failed")
    assert any("no member has answered" in (event["reason"] or "") for event in run.items("events", types="state"))
    assert outcome(run) == calm
    assert [worker["state"] for worker in run.workers()] == ["failed", "removed"]
    until(lambda: not frozen.is_running(), "the frozen process to be gone")


def test_killing_each_worker_in_turn_from_the_oldest_changes_nothing(lab, calm):
    run = lab.train(3, "process", pause_at_step=10)
    for _ in range(4):
        oldest = run.until_size(3)[0]
        run.advance(60, lambda pid=oldest["pid"]: os.kill(pid, signal.SIGKILL))
        run.until_worker(oldest["id"], "failed", "SIGKILL")
    assert outcome(run) == calm


@pytest.mark.parametrize("steps", [[5, 13, 13], [12, 13, 13], [13, 13, 13]], ids=["middle", "last", "edge"])
def test_every_row_counts_once_wherever_in_an_epoch_the_group_changes(lab, calm, steps):
    """The victim is frozen first, so that it dies owing shards to exactly the next step."""
    run = lab.train(2, "process", pause_at_step=0)
    for size, count in zip((3, 1, 2), steps, strict=True):
        run.advance(count)
        run.call("PUT", "scale", {"workers": size})
        victim = run.until_size(size)[-1]
        os.kill(victim["pid"], signal.SIGSTOP)
        run.advance(13, lambda pid=victim["pid"]: os.kill(pid, signal.SIGKILL))
        run.until_worker(victim["id"], "failed")
    assert outcome(run) == calm


def test_the_step_never_goes_back_when_resizes_outnumber_checkpoints(serve, calm):
    lab = serve('[checkpoints]\ninterval = "1h"')
    run, seen = lab.train(2, "process", max_steps_per_second=10), [1]
    for size in (3, 1, 4, 2, 3, 1):
        seen.append(run.until_step(seen[-1] + 1)["step"])
        seen.append(run.call("PUT", "scale", {"workers": size})["step"])
        run.until_size(size)
        seen.append(run.view()["step"])
    assert seen == sorted(seen) and run.items("checkpoints") == []
    assert outcome(run) == calm and run.items("events", types="rewound") == []


def test_sigterm_drains_a_worker_even_below_the_minimum(lab, calm):
    run = lab.train(2, "manual", min=2, max_steps_per_second=5)
    leaver, _ = [lab.worker(run) for _ in range(2)]
    run.until_step(2)
    leaver.terminate()
    assert leaver.wait() == 0
    assert "1 of the 2 workers that it needs (workers.min)" in run.until_state("waiting")["reason"]
    assert [worker["reason"] for worker in run.workers("removed")] == ["it was told to stop by a signal"]
    assert run.items("snapshots")[-1]["cause"] == "leave"
    lab.worker(run)
    assert outcome(run) == calm


@pytest.mark.parametrize("where", ["gradient", "loss"])
def test_a_worker_that_sends_nan_is_evicted_by_name(serve, calm, where):
    def poison(message, tensors):
        if "Push" in message and message["Push"]["block"] == 1 and where == "gradient":
            tensors[-4:] = struct.pack("<f", math.nan)
        elif "Answer" in message and where == "loss":
            message["Answer"]["scores"][0]["loss"] = math.inf

    # No stealing, which could finish a step before the bad answer to it has come.
    lab = serve('[timeouts]\nsteal = "1m"')
    run = lab.train(1, pause_at_step=10)
    run.until_state("paused")
    with Forwarder(lab.address, poison) as forwarder:
        culprit = lab.worker(run, url=forwarder.url)
        run.until_size(2)
        assert outcome(run) == calm
        assert "non-finite" in culprit.communicate()[0] and culprit.returncode == 1
    (warning,) = run.items("events", types="warning")
    assert "worker 2 was evicted" in warning["message"] and "non-finite" in run.workers("failed")[0]["reason"]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("optimizer", [{"type": "sgd", "lr": 1e12}, {"type": "adam", "lr": 1e30}])
def test_a_rate_far_too_high_fails_the_run_and_keeps_finite_weights(lab, count, optimizer):
    run = lab.train(count, optimizer=optimizer)
    view = run.view(wait=60)
    assert view["state"] == "failed" and "diverged" in view["reason"] and "optimizer.lr" in view["reason"]
    assert all(np.isfinite(tensor).all() for tensor in load(run.model()).values())
    assert all(math.isfinite(step["loss"]) for step in run.items("steps"))
    assert len(run.workers("removed")) == len(run.workers()) == count
