"""The fused step: a run's thread workers divide each layer, and the model is that of any other workers."""

import pytest

from harness.data import npy, stripes
from harness.standard import ROWS, SHORT_EPOCHS, final_outcome

ADAM = {"type": "adam", "lr": 0.001}
# These layers are wide enough to be shared among threads, and fill no tile, panel or shard evenly.
MLP = {"type": "mlp", "hidden": [331, 77]}
CASES = {
    "linear": {"model": {"type": "linear"}, "optimizer": {"type": "sgd", "lr": 0.1}},
    "nesterov": {"model": MLP, "optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.9, "nesterov": True}},
    "adam, weighted classes": {"model": MLP, "optimizer": ADAM | {"weight_decay": 0.01}, "class_weights": "balanced"},
    "adamw, clipping, dropout": {
        "model": MLP | {"dropout": 0.2},
        "optimizer": {"type": "adamw", "lr": 0.001, "clip_norm": 0.05},
        "shards": 5,
    },
    "cnn": {"model": {"type": "cnn", "conv": [21, 35], "hidden": [77], "dropout": 0.1}, "optimizer": ADAM},
}


def step_choice(run):
    return next((choice["value"] for choice in run.view()["choices"] if choice["key"] == "step"), None)


def change_path_ten_times(run, thread_workers):
    for _ in range(5):
        run.advance(4)
        assert step_choice(run) == "fused"
        process = run.call("POST", "workers", {"provider": "process"})["id"]
        run.until_world_size(thread_workers + 1)
        run.advance(3)
        assert step_choice(run) == "sharded"
        run.call("DELETE", f"workers/{process}")
        run.until_world_size(thread_workers)


@pytest.mark.parametrize("case", CASES)
def test_the_model_is_the_same_on_either_path_on_any_threads_and_across_changes(server, case):
    spec = CASES[case] | {"epochs": 4}
    if case == "cnn":
        spec |= {
            "dataset": server.upload(*map(npy, stripes(ROWS))),
            "validation": {"dataset": server.upload(*map(npy, stripes(50)))},
        }
    sharded = server.train(2, "process", **spec)
    expected = final_outcome(sharded)
    assert step_choice(sharded) is None
    for count, threads in [(1, 1), (2, 1), (1, 3), (4, 2)]:
        run = server.train(**spec, workers={"count": count, "threads": threads})
        assert final_outcome(run) == expected, (count, threads)
        assert step_choice(run) == "fused"
        run = server.train(**spec, workers={"count": count, "threads": threads}, pause_at_step=1)
        change_path_ten_times(run, count)
        assert final_outcome(run) == expected, (count, threads)


def test_thread_workers_keep_their_shares_and_statistics(server):
    run = server.train_short(2, validation=None, batch_size=50, shards=10, pause_at_step=30)
    run.until_state("paused")
    third = run.call("POST", "workers", {})["id"]
    run.until_world_size(3)
    run.advance(20)
    assert step_choice(run) == "fused"
    stats = {worker["id"]: worker["stats"] for worker in run.workers("active")}
    assert [each["samples_processed"] for each in stats.values()] == [30 * 25 + 20 * 20, 30 * 25 + 20 * 15, 20 * 15]
    assert stats[third]["gradient_computations"] == 20
    assert sum(each["compute_time_ms"] for each in stats.values()) > 0
    assert all(each["bytes_sent"] == 0 for each in stats.values())

    # The state belongs to no worker, so even the first can be removed by force at no cost.
    run.call("DELETE", "workers/1", force=True)
    assert run.finish()["samples_seen"] == ROWS * SHORT_EPOCHS
    assert not [event for event in run.items("events") if event["type"] == "rewound"]


@pytest.mark.parametrize("spec", [{"compression": {"type": "bf16"}}, {"sync": {"type": "async"}}], ids=str)
def test_a_run_whose_arithmetic_depends_on_its_workers_is_not_fused(server, spec):
    run = server.train(2, epochs=1, **spec)
    run.finish()
    assert step_choice(run) is None


def test_a_step_that_is_not_finite_leaves_the_last_finite_weights(server):
    spec = {"model": {"type": "mlp", "hidden": [40]}, "optimizer": {"type": "sgd", "lr": 30}, "validation": None}
    outcomes = []
    for provider in ["thread", "process"]:
        run = server.train(1, provider, **spec)
        view = run.until_state("failed")
        outcomes.append((view["step"], view["reason"], view["weights_sha256"], run.model()))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0] > 2 and "diverged" in outcomes[0][1]
