"""A lone GPU worker keeps the model's state on its GPU. What that saves, and what it costs when the GPU fails."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.data import FEATURES, blobs_csv, npy, stripes
from harness.standard import ROWS, final_outcome
from harness.waiting import until

ALONE = {"provider": "process", "device": "gpu", "count": 1}
MLP = {"type": "mlp", "hidden": [67, 33]}
CASES = {
    "linear, sgd": {"model": {"type": "linear"}, "optimizer": {"type": "sgd", "lr": 0.1}},
    "mlp, nesterov": {"model": MLP, "optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.9, "nesterov": True}},
    "mlp, adamw, clipping, dropout, weighted classes": {
        "model": MLP | {"dropout": 0.2},
        "optimizer": {"type": "adamw", "lr": 0.001, "clip_norm": 0.05},
        "class_weights": "balanced",
        "shards": 11,
    },
    "cnn, adam": {"model": {"type": "cnn", "conv": [5, 9], "hidden": [17]}, "optimizer": {"type": "adam", "lr": 0.001}},
}
# A run that never validates has nothing but its saves to bring its state back to the server.
ENDLESS = {"workers": ALONE, "validation": None, "epochs": 100_000}


def step_choice(run):
    return next((choice["value"] for choice in run.view()["choices"] if choice["key"] == "step"), None)


def losses(run):
    return [step["loss"] for step in run.items("steps")]


def stopped_after(run, step):
    """Lets the run go on to this step, and returns its hash and its history."""
    run.call("POST", "resume", {"until_step": step})
    run.until(lambda view: view["state"] == "paused" and view["step"] == step, f"a pause at step {step}")
    run.call("POST", "stop")
    view = run.until_state("stopped")
    assert not [event for event in run.items("events") if event["type"] == "rewound"] and view["reproducible"]
    return view["weights_sha256"], [(each["step"], each["loss"]) for each in run.items("steps")]


def test_a_step_moves_under_a_kilobyte_and_four_share_a_submission(drivers, start_server):
    drivers.install({})
    server = start_server()
    # A batch's losses alone would be 2 kB.
    spec = ENDLESS | {"dataset": server.upload(blobs_csv(5000)), "batch_size": 512, "class_weights": "balanced"}
    run = server.train(**spec, model=MLP, pause_at_step=1)
    run.until(lambda view: view["state"] == "paused" and run.items("checkpoints"), "the first checkpoint")
    before, started = len(drivers.submissions()), time.monotonic()
    run.advance(300)
    submissions = drivers.submissions()[before:]

    # A save reads each layer's three vectors, each with a stamp. There is one for the pause, and one every two seconds.
    layers = [4 * (inputs + 1) * outputs + 4 for inputs, outputs in itertools.pairwise([FEATURES, 67, 33, 3])]
    in_saves = sum(size == layers[0] for size in submissions)
    assert in_saves <= 3 * (1 + (time.monotonic() - started) / 2)
    for size in layers:
        for _ in range(min(in_saves, submissions.count(size))):
            submissions.remove(size)
    assert 0 < len(submissions) <= 300 / 4
    assert 0 < sum(submissions) < 300 * 1000


@pytest.mark.parametrize("case", CASES)
def test_the_hash_is_the_same_alone_with_a_second_worker_and_after_a_kill_and_the_losses_are_the_cpus(server, case):
    spec = CASES[case] | {"epochs": 6}
    if "cnn" in case:
        spec |= {
            "dataset": server.upload(*map(npy, stripes(ROWS))),
            "validation": {"dataset": server.upload(*map(npy, stripes(50)))},
        }
    alone = server.train(**spec, workers=ALONE | {"provider": "thread"})
    expected = final_outcome(alone)
    assert step_choice(alone) == "fused"
    on_cpu = server.train(**spec)
    on_cpu.finish()
    assert losses(alone)[:10] == pytest.approx(losses(on_cpu)[:10], rel=1e-3)

    run = server.train(**spec, workers=ALONE, pause_at_step=5)
    run.until_step(5)
    second = run.call("POST", "workers", {"provider": "process", "device": "gpu"})["id"]
    run.until_world_size(2)
    run.advance(11)
    assert step_choice(run) == "sharded"
    run.call("DELETE", "workers/1")
    run.until_world_size(1)
    run.advance(11)
    assert step_choice(run) == "fused"
    run.call("PUT", "pace", {"max_steps_per_second": 10})
    run.call("POST", "resume", {"until_step": 2**53})
    run.until_step(30)
    os.kill(run.until_worker(second, "active")["pid"], signal.SIGKILL)
    assert final_outcome(run) == expected


def test_a_worker_that_is_drained_hands_its_state_over(server):
    run = server.train(**ENDLESS | {"workers": ALONE | {"min": 0}})
    run.until_step(100)
    run.call("DELETE", "workers/1")
    view = run.until_state("waiting")
    assert "repeating" not in view["reason"]
    assert run.call("POST", "checkpoints")["step"] == view["step"]


def test_a_stop_keeps_every_step_if_the_worker_is_lost_before_it_hands_its_state_over(server):
    run = server.train(**ENDLESS)
    run.until_step(100)
    pid = run.workers("active")[0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        pool.submit(run.call, "POST", "stop")
        run.until(lambda view: view["stopped_by"], "the stop")
        os.kill(pid, signal.SIGKILL)
    view = run.until_state("stopped")
    assert view["step"] >= 100 and view["reproducible"] and view["model_step"] is None
    assert stopped_after(server.train(**ENDLESS, pause_at_step=1), view["step"])[0] == view["weights_sha256"]


def test_a_kill_costs_a_replay_of_a_few_seconds_however_rare_checkpoints_are(start_server):
    server = start_server('[checkpoints]\ninterval = "1h"')
    run = server.train(**ENDLESS | {"workers": {"provider": "manual"}})
    worker = server.start_worker(run, "--device", "gpu")
    until(lambda: any(each["stats"]["compute_time_ms"] > 7000 for each in run.workers()), "seven seconds of steps")
    worker.kill()
    view = run.until(lambda view: "repeating" in (view["reason"] or ""), "the replay")
    first, last = (int(word.strip(";,")) for word in view["reason"].split("repeating steps ")[1].split()[:3:2])
    assert last == view["step"] and first > last / 3


@pytest.mark.parametrize(
    ("fault", "reason"), [("drop", "dropped work"), ("lose", "the GPU was lost"), ("hang", "answer")]
)
def test_a_gpu_that_fails_between_two_saves_is_replaced_and_the_model_is_the_same(drivers, start_server, fault, reason):
    drivers.install({})
    server = start_server('[timeouts]\nheartbeat = "100ms"\nanswer = "2s"')
    expected = stopped_after(server.train(**ENDLESS, pause_at_step=1), 200)
    run = server.train(**ENDLESS, pause_at_step=200, max_steps_per_second=20)
    run.until_step(10)
    drivers.start(fault)
    run.until_worker(1, "failed", reason)
    run.call("PUT", "pace", {"max_steps_per_second": None})
    assert stopped_after(run, 200) == expected


def test_a_submission_that_is_dropped_in_a_sharded_step_is_caught_too(drivers, start_server):
    drivers.install({})
    server = start_server()
    expected = final_outcome(server.train(workers=ALONE, epochs=3))
    run = server.train(workers=ALONE | {"count": 2}, epochs=3, pause_at_step=5)
    run.until_state("paused")
    drivers.start("drop")
    assert final_outcome(run) == expected
    assert ["dropped work" in worker["reason"] for worker in run.workers("failed")] == [True]


def test_a_gpu_with_wrong_answers_leaves_before_it_computes(drivers, start_server, short_baseline):
    drivers.install({})
    drivers.start("wrong")
    run = start_server().train_short(1, pause_at_step=5)
    run.call("POST", "workers", {"device": "gpu"})
    run.until_worker(2, "failed", "the GPU gives wrong answers")
    assert final_outcome(run) == short_baseline


def test_a_step_that_is_not_finite_leaves_the_last_finite_weights(server):
    spec = {"model": {"type": "mlp", "hidden": [40]}, "optimizer": {"type": "sgd", "lr": 30}, "validation": None}
    outcomes = []
    for count in (1, 2):
        run = server.train(**spec, workers=ALONE | {"count": count, "min": count})
        view = run.until_state("failed")
        outcomes.append((view["step"], view["weights_sha256"], run.model()))
        assert view["step"] > 2 and "diverged" in view["reason"]
    assert outcomes[0] == outcomes[1]
