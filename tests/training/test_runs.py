"""What a run computes, and that its membership does not change it."""

import hashlib
import os
import signal
from datetime import datetime

import numpy as np
import pytest
from safetensors.numpy import load

from harness.data import CENTRES, blobs, blobs_csv
from harness.standard import ROWS, VALIDATION_ROWS, final_outcome


def logits(run, x, at="last"):
    tensors = load(run.model(at=at))
    inputs = run.card()["encoder"]["inputs"]
    x = (x - [each["mean"] for each in inputs]) / [each["deviation"] for each in inputs]
    for place in range(0, len(tensors), 2):
        x = (np.maximum(x, 0) if place else x) @ tensors[f"{place}.weight"].T + tensors[f"{place}.bias"]
    return x


def mean_loss(logits, labels):
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])


@pytest.mark.parametrize("provider", ["thread", "process"])
@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_any_number_of_workers_gives_one_workers_losses_and_weights(server, baseline, count, provider):
    """Neither the batches of 39, nor the short last one, nor the 499 validation rows divide evenly."""
    run = server.train(count, provider)
    assert final_outcome(run) == baseline
    assert [rows for _, _, rows in baseline["steps"][:14]] == [39] * 12 + [32, 39]
    assert {rows for _, rows, _ in baseline["validations"]} == {VALIDATION_ROWS}
    assert {step["world_size"] for step in run.items("steps")} == {count}
    assert [worker["stats"]["samples_processed"] > 0 for worker in run.workers()] == [True] * count


def test_adding_removing_and_killing_workers_throughout_changes_nothing(server, baseline):
    run = server.train(2, "process", pause_at_step=20)

    def advance_at_size(size):
        run.until_world_size(size)
        run.advance(30)

    def kill(provider):
        victim = next(worker for worker in run.workers("active") if worker["provider"] == provider)
        run.advance(60, lambda: os.kill(victim["pid"], signal.SIGKILL))
        run.until_worker(victim["id"], "failed")

    def remove_oldest(**params):
        oldest = run.workers("active")[0]["id"]
        run.advance(60, lambda: run.call("DELETE", f"workers/{oldest}", **params))
        run.until_worker(oldest, "removed")

    run.advance(60, lambda: run.call("POST", "workers", {"provider": "thread"}))
    advance_at_size(3)
    kill("process")
    advance_at_size(3)
    run.advance(60, lambda: server.start_worker(run))
    advance_at_size(4)
    remove_oldest()
    advance_at_size(3)
    kill("manual")
    run.advance(60, lambda: run.call("PUT", "scale", {"workers": 5}))
    advance_at_size(5)
    remove_oldest(force=True)
    kill("process")
    advance_at_size(4)
    run.advance(60, lambda: run.call("PUT", "scale", {"workers": 1}))
    advance_at_size(1)

    assert final_outcome(run) == baseline
    snapshots = run.items("snapshots")
    assert [snapshot["version"] for snapshot in snapshots] == list(range(1, len(snapshots) + 1))
    causes = [snapshot["cause"] for snapshot in snapshots]
    assert (causes.count("join"), causes.count("leave"), causes.count("failure")) == (9, 5, 3)
    assert max(snapshot["step"] for snapshot in snapshots) < run.view()["total_steps"]
    assert [worker["stats"]["samples_processed"] > 0 for worker in run.workers()] == [True] * 9


def test_the_loss_of_rows_sorted_by_label_is_the_whole_batchs_mean(server):
    run = server.train(3, batch_size=ROWS, epochs=2, pause_at_step=0)
    features, labels = blobs(ROWS)
    expected = mean_loss(logits(run, features), labels)
    run.finish()
    assert run.items("steps")[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", [{"type": "linear"}, {"type": "mlp", "hidden": [64]}])
@pytest.mark.parametrize("optimizer", [{"type": "sgd", "lr": 0.05, "momentum": 0.9}, {"type": "adamw", "lr": 0.02}])
def test_downloaded_weights_give_the_reported_validation(server, model, optimizer):
    run = server.train(model=model, optimizer=optimizer, epochs=12)
    view = run.finish()
    features, labels = blobs(VALIDATION_ROWS, seed=1)
    assert hashlib.sha256(run.model()).hexdigest() == view["weights_sha256"]
    assert view["best_validation"]["accuracy"] == max(each["accuracy"] for each in run.items("validations"))
    nearest_centre = np.linalg.norm(features[:, None] - CENTRES, axis=2).argmin(1)
    assert view["best_validation"]["accuracy"] > np.mean(nearest_centre == labels) - 0.03
    for at, validation in (("last", view["validation"]), ("best", view["best_validation"])):
        scores = logits(run, features, at)
        assert np.mean(scores.argmax(1) == labels) == pytest.approx(validation["accuracy"])
        assert mean_loss(scores, labels) == pytest.approx(validation["loss"], rel=1e-4)


def test_runs_train_side_by_side_and_the_seed_matters(server, short_baseline):
    runs = [server.train_short(pause_at_step=50, seed=seed) for seed in (0, 0, 1)]
    for run in runs:
        run.until_state("paused")
    for run in runs:
        run.call("POST", "resume")
    assert [final_outcome(run)["view"] == short_baseline["view"] for run in runs] == [True, True, False]


def test_a_run_that_need_not_be_reproducible_pushes_one_sum_and_says_so(server, baseline):
    run = server.train(3, "process", reproducible=False, pause_at_step=100)
    victim = run.until_world_size(3)[1]
    run.advance(100, lambda: os.kill(victim["pid"], signal.SIGKILL))
    result = final_outcome(run)
    assert not result["view"]["reproducible"] and "`reproducible`" in run.view()["warnings"][0]
    assert [loss for loss, _, _ in result["steps"][:50]] == pytest.approx(
        [s[0] for s in baseline["steps"][:50]], rel=1e-3
    )
    pushes = {w["stats"]["bytes_sent"] // w["stats"]["gradient_computations"] for w in run.workers()[:3]}
    assert len(pushes) == 1


def test_workers_beyond_the_shards_are_spares(server):
    run = server.train(3, shards=2, epochs=1)
    assert run.finish()["warnings"] == []
    assert "more workers than `shards` (2)" in run.items("events", types="warning")[0]["message"]
    last = run.items("snapshots")[-1]
    assert [(share["start"], share["end"]) for share in last["shard_assignment"]] == [(0, 1), (1, 2), (2, 2)]
    assert (last["members"], last["scaled_lr"], last["averaging_factor"]) == ([1, 2, 3], 0.001, 1 / 3)


def test_a_batch_with_fewer_rows_than_shards_still_counts(server):
    data = {"dataset": server.upload(blobs_csv(42)), "epochs": 5}
    views = [server.train(count, **data).finish() for count in (1, 8)]
    assert views[0]["weights_sha256"] == views[1]["weights_sha256"] and views[1]["samples_seen"] == 210


def test_max_steps_ends_the_run_with_a_validation(server):
    view = server.train(max_steps=20).finish()
    assert (view["step"], view["epoch"], view["validation"]["step"]) == (20, 1, 20)


def test_a_pace_is_never_exceeded(server):
    run = server.train_short(max_steps_per_second=20)
    run.until_step(12)
    times = [datetime.fromisoformat(step["time"]) for step in run.items("steps")]
    started = datetime.fromisoformat(run.view()["created_at"])
    assert (times[11] - started).total_seconds() >= 11 / 20
    assert run.finish()["max_steps_per_second"] is None


def test_pause_holds_the_step_and_stop_keeps_the_model(server):
    run = server.train(epochs=100_000)
    run.until_step(5)
    paused = run.call("POST", "pause")
    assert (paused["state"], paused["reason"]) == ("paused", "it was paused on request")
    run.call("POST", "workers")
    run.until_world_size(3)
    assert run.view()["step"] == len(run.items("steps")) == paused["step"]
    assert run.call("POST", "resume")["state"] == "running"
    run.until_step(paused["step"] + 5)

    stopped = run.call("POST", "stop")
    assert stopped["state"] == "stopped" and stopped["finished_at"] and stopped["step"] == len(run.items("steps"))
    assert hashlib.sha256(run.model()).hexdigest() == stopped["weights_sha256"]
    assert {worker["state"] for worker in run.workers()} == {"removed"}
    assert run.call("POST", "stop") == stopped
    assert server.http.post(f"{run.path}/resume").status_code == 409
