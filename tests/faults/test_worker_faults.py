"""Workers that die, freeze, drain or send values that are not finite."""

import math
import os
import signal
import struct

import numpy as np
import pytest
from safetensors.numpy import load

from harness.config import QUICK_EVICTION
from harness.forwarder import Forwarder
from harness.standard import final_outcome
from harness.waiting import until


@pytest.mark.parametrize("signal_number", [signal.SIGSTOP, signal.SIGKILL])
def test_the_others_keep_stepping_while_a_joiner_freezes_or_dies(start_server, short_baseline, signal_number):
    server = start_server(QUICK_EVICTION)
    run = server.train_short(pause_at_step=10)
    with Forwarder(server.address) as forwarder:
        forwarder.downloads_allowed.clear()
        joiner = server.start_worker(run, url=forwarder.url)
        run.until_worker(3, "pending", "fetching")
        run.advance(50)
        run.advance(50, lambda: joiner.send_signal(signal_number))
        run.until_worker(3, "failed", "no heartbeat" if signal_number == signal.SIGSTOP else "connection closed")
    assert final_outcome(run) == short_baseline
    assert len(run.items("snapshots")) == 2


def test_an_extra_joiner_that_is_still_fetching_does_not_hold_up_the_first_step(server):
    run = server.train(1, "manual", pause_at_step=10)
    with Forwarder(server.address) as forwarder:
        forwarder.downloads_allowed.clear()
        server.start_worker(run, url=forwarder.url)
        run.until_worker(1, "pending", "fetching")
        server.start_worker(run)
        run.until_step(10)
        assert [worker["state"] for worker in run.workers()] == ["pending", "active"]


def test_a_run_that_loses_every_worker_waits_and_then_finishes(server, baseline):
    run = server.train(2, "manual", max_steps_per_second=5)
    first = [server.start_worker(run) for _ in range(2)]
    run.until_step(2)
    for worker in first:
        worker.kill()
    view = run.until(lambda view: view["world_size"] == 0, "an empty group")
    assert view["state"] == "waiting" and "has no workers" in view["reason"] and "add a worker" in view["reason"]
    empty = run.items("snapshots")[-1]
    assert (empty["members"], empty["scaled_lr"], empty["averaging_factor"]) == ([], 0, 0)
    run.call("POST", "workers", {"provider": "process"})
    server.start_worker(run)
    run.until_world_size(2)
    assert final_outcome(run) == baseline


def test_a_frozen_workers_shards_move_and_it_rejoins_after_its_eviction(start_server, short_baseline):
    server = start_server(QUICK_EVICTION)
    run = server.train_short(1, pause_at_step=10)
    frozen_worker = server.start_worker(run)
    run.until_world_size(2)
    run.advance(20)
    frozen_worker.send_signal(signal.SIGSTOP)
    run.advance(50)
    evicted = run.until_worker(2, "failed", "evicted: it sent no heartbeat for 3s")

    # The worker resumes with the task of step 31, whose answer is now long overdue.
    run.advance(50, lambda: frozen_worker.send_signal(signal.SIGCONT))
    assert run.until_worker(3, "active")["pid"] == frozen_worker.pid
    assert final_outcome(run) == short_baseline
    assert run.workers()[1] == evicted and run.workers()[2]["stats"]["samples_processed"] > 0


def test_a_worker_that_resumes_before_its_eviction_gets_shards_again(start_server, baseline):
    server = start_server('[timeouts]\neviction = "10m"')
    run = server.train(2, "process", pause_at_step=10)
    run.until_state("paused")
    os.kill(run.workers()[0]["pid"], signal.SIGSTOP)
    run.advance(50)
    assert run.until_worker(1, "active", "it is late")["parameter_version"] < 10
    os.kill(run.workers()[0]["pid"], signal.SIGCONT)
    until(lambda: run.workers()[0]["parameter_version"] >= 10, "the late answer")
    assert final_outcome(run) == baseline
    assert len(run.items("snapshots")) == 2 and run.workers()[0]["parameter_version"] > 60


def test_a_frozen_process_is_killed_and_replaced_even_when_it_was_the_only_worker(start_server, short_baseline):
    server = start_server(QUICK_EVICTION)
    run = server.train_short(1, "process", pause_at_step=10)
    run.until_state("paused")
    (frozen,) = server.children()
    frozen.suspend()
    run.call("POST", "resume")
    run.until_worker(1, "failed")
    assert any("no member has answered" in (event["reason"] or "") for event in run.items("events", types="state"))
    assert final_outcome(run) == short_baseline
    assert [worker["state"] for worker in run.workers()] == ["failed", "removed"]
    until(lambda: not frozen.is_running(), "the frozen process to be gone")


def test_killing_each_worker_in_turn_from_the_oldest_changes_nothing(server, baseline):
    run = server.train(3, "process", pause_at_step=10)
    for _ in range(4):
        oldest = run.until_world_size(3)[0]
        run.advance(60, lambda pid=oldest["pid"]: os.kill(pid, signal.SIGKILL))
        run.until_worker(oldest["id"], "failed", "SIGKILL")
    assert final_outcome(run) == baseline


@pytest.mark.parametrize("steps", [[5, 13, 13], [12, 13, 13], [13, 13, 13]], ids=["middle", "last", "edge"])
def test_every_row_counts_once_wherever_in_an_epoch_the_group_changes(server, short_baseline, steps):
    """The victim is frozen first, so that it dies with shards of exactly the next step unanswered."""
    run = server.train_short(2, "process", pause_at_step=0)
    for size, count in zip((3, 1, 2), steps, strict=True):
        run.advance(count)
        run.call("PUT", "scale", {"workers": size})
        victim = run.until_world_size(size)[-1]
        os.kill(victim["pid"], signal.SIGSTOP)
        run.advance(13, lambda pid=victim["pid"]: os.kill(pid, signal.SIGKILL))
        run.until_worker(victim["id"], "failed")
    assert final_outcome(run) == short_baseline


def test_the_step_never_goes_back_when_resizes_outnumber_checkpoints(start_server, baseline):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train(2, "process", max_steps_per_second=10)
    seen = [1]
    for size in (3, 1, 4, 2, 3, 1):
        seen.append(run.until_step(seen[-1] + 1)["step"])
        seen.append(run.call("PUT", "scale", {"workers": size})["step"])
        run.until_world_size(size)
        seen.append(run.view()["step"])
    assert seen == sorted(seen) and run.items("checkpoints") == []
    assert final_outcome(run) == baseline and run.items("events", types="rewound") == []


def test_sigterm_drains_a_worker_even_below_the_minimum(server, baseline):
    run = server.train(2, "manual", min=2, max_steps_per_second=5)
    leaving_worker, _ = [server.start_worker(run) for _ in range(2)]
    run.until_step(2)
    leaving_worker.terminate()
    assert leaving_worker.wait() == 0
    assert "1 of the 2 workers that it needs (workers.min)" in run.until_state("waiting")["reason"]
    assert [worker["reason"] for worker in run.workers("removed")] == ["it was told to stop by a signal"]
    assert run.items("snapshots")[-1]["cause"] == "leave"
    server.start_worker(run)
    assert final_outcome(run) == baseline


@pytest.mark.parametrize("where", ["gradient", "loss"])
def test_a_worker_that_sends_nan_is_evicted_by_name(start_server, short_baseline, where):
    def corrupt(message, tensors):
        if "Push" in message and message["Push"]["block"] == 1 and where == "gradient":
            tensors[-4:] = struct.pack("<f", math.nan)
        elif "Answer" in message and where == "loss":
            message["Answer"]["losses"][0]["loss"] = math.inf

    # Stealing is put off, since it could finish a step before the bad answer to it has come.
    server = start_server('[timeouts]\nsteal = "1m"')
    run = server.train_short(1, pause_at_step=10)
    run.until_state("paused")
    with Forwarder(server.address, corrupt) as forwarder:
        faulty_worker = server.start_worker(run, url=forwarder.url)
        run.until_world_size(2)
        assert final_outcome(run) == short_baseline
        assert "non-finite" in faulty_worker.communicate()[0] and faulty_worker.returncode == 1
    (warning,) = run.items("events", types="warning")
    assert "worker 2 was evicted" in warning["message"] and "non-finite" in run.workers("failed")[0]["reason"]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("optimizer", [{"type": "sgd", "lr": 1e12}, {"type": "adam", "lr": 1e30}])
def test_a_rate_far_too_high_fails_the_run_and_keeps_finite_weights(server, count, optimizer):
    run = server.train(count, optimizer=optimizer)
    view = run.view(wait=60)
    assert view["state"] == "failed" and "diverged" in view["reason"] and "optimizer.lr" in view["reason"]
    assert all(np.isfinite(tensor).all() for tensor in load(run.model()).values())
    assert all(math.isfinite(step["loss"]) for step in run.items("steps"))
    assert len(run.workers("removed")) == len(run.workers()) == count
