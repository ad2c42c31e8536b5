"""Kinds of model, ways of validating, and predictions through the API."""

import csv
import io
import os
import signal
from urllib.parse import unquote

import numpy as np
import pytest
from safetensors.numpy import load

from harness.data import blobs, customers, npy, stripes
from harness.standard import ROWS, SPEC


def refusal(server, spec):
    response = server.http.post("/runs", json=spec)
    assert response.status_code == 422
    return response.json()["detail"]


def test_with_no_spec_a_table_gets_a_model_a_holdout_and_a_stopping_rule(server):
    spec = {"id": "plain", "dataset": server.upload(customers(600), ignore="spend")}
    run = server.create(spec)
    view = run.finish()
    assert {"model", "batch_size", "validation", "early_stopping", "epochs"} <= {
        each["key"] for each in view["choices"]
    }
    assert (
        "stopped early" in view["reason"] and view["samples_seen"] == 480 * view["epoch"] < 480 * view["spec"]["epochs"]
    )
    best = view["best_validation"]
    assert best["accuracy"] > 0.93 and [each["class"] for each in best["per_class"]] == ["leaves", "stays"]
    confusion = np.array(best["confusion"])
    assert confusion.sum() == best["rows"] == 120 and confusion.trace() / 120 == best["accuracy"]
    assert [each["recall"] for each in best["per_class"]] == list(confusion.diagonal() / confusion.sum(1))
    assert [each["precision"] for each in best["per_class"]] == list(confusion.diagonal() / confusion.sum(0))
    assert (
        server.http.post("/runs", json=spec).status_code
        == server.http.post("/runs", json=view["spec"]).status_code
        == 200
    )
    assert server.http.post("/runs", json=spec | {"epochs": 3}).status_code == 409


def test_early_stopping_ends_at_the_same_step_through_a_crash(server):
    spec = {"optimizer": {"lr": 0.03}, "early_stopping": {"patience": 4}}
    baseline = server.train(1, **spec).finish()
    run = server.train(3, pause_at_step=baseline["step"] - 20, param_servers={"count": 2}, **spec)
    run.until_state("paused")
    server.stop(signal.SIGKILL)
    server.start()
    view = run.finish()
    assert baseline["step"] < 1040 and [view[key] for key in ("step", "weights_sha256")] == [
        baseline["step"],
        baseline["weights_sha256"],
    ]


def test_a_regression_answers_in_the_targets_own_units(server):
    run = server.create({"dataset": server.upload(customers(600), target="spend", ignore="churn")})
    best = run.finish()["best_validation"]
    assert best["r2"] > 0.95 and 15 < best["mae"] < best["rmse"] < 60 and "accuracy" not in best
    actual, predicted = np.array(best["points"]).T
    assert np.sqrt(np.mean((actual - predicted) ** 2)) == pytest.approx(best["rmse"], rel=1e-3)
    assert 1 - best["rmse"] ** 2 / actual.var() == pytest.approx(best["r2"], rel=1e-3)
    row = {"joined": "2022-01-01", "plan": "plus", "autopay": True, "income": 50_000, "visits": 3}
    assert run.call("POST", "predict", {"rows": [row]})["rows"][0]["prediction"] == pytest.approx(1700, abs=80)
    for key, value in (("class_weights", "balanced"), ("validation", {"split": "stratified"})):
        assert "regression" in refusal(server, {"dataset": run.view()["spec"]["dataset"], key: value})


def test_predictions_match_columns_by_name_and_need_no_data_set(server):
    dataset = server.upload(customers(600), ignore="spend")
    run = server.create({"dataset": dataset})
    run.finish()
    server.call("DELETE", f"/datasets/{dataset}")
    rows = list(csv.DictReader(io.StringIO(customers(200, seed=1).decode())))
    rows[0] |= {"customer id": "=1+1", "plan": "never seen", "visits": "", "income": "5e9"}
    writer = csv.DictWriter(
        file := io.StringIO(), sorted(rows[0].keys() - {"churn"}), extrasaction="ignore", delimiter=";"
    )
    writer.writeheader()
    writer.writerows(rows)
    response = server.http.post(f"{run.path}/predict", files={"file": file.getvalue()}, data={"keep": "customer id"})
    answers = list(csv.DictReader(io.StringIO(response.raise_for_status().text)))
    assert list(answers[0]) == ["customer id", "prediction", "p_leaves", "p_stays"]
    assert [each["customer id"] for each in answers] == ["'=1+1"] + [row["customer id"] for row in rows[1:]]
    assert np.mean([answer["prediction"] == row["churn"] for answer, row in zip(answers, rows, strict=True)]) > 0.9
    as_json, warnings = run.call("POST", "predict", {"rows": rows}).values()
    assert warnings == [unquote(each) for each in response.headers["shoal-warnings"].split(",")]
    for warning, start in zip(warnings, ("plan", "income", "visits"), strict=True):
        assert warning.startswith(f'column "{start}": 1 of 200 rows')
    assert [each["p_stays"] for each in as_json] == pytest.approx(
        [float(each["p_stays"]) for each in answers], abs=1e-6
    )
    response = server.http.post(f"{run.path}/predict", json=[{"plan": "plus"}])
    assert response.status_code == 422 and "joined" in response.json()["detail"]


@pytest.mark.parametrize("split", ["random", "stratified", "tail"])
def test_a_holdout_is_the_same_on_any_workers_and_is_kept_out_of_the_preprocessing(server, split):
    validation = {"fraction": 0.3, "split": split, "every_steps": 4}
    runs = [server.train(count, "process", validation=validation, epochs=1) for count in (1, 3, 8)]
    views = [run.finish() for run in runs]
    assert views[0]["validation"] == views[1]["validation"] == views[2]["validation"]
    assert [(each["step"], each["rows"]) for each in runs[0].items("validations")] == [(4, 150), (8, 150), (9, 150)]
    sizes = [each["rows"] for each in views[0]["validation"]["per_class"]]
    mean = runs[0].card()["encoder"]["inputs"][0]["mean"]
    if split == "tail":
        assert sizes == [0, 0, 150] and mean == pytest.approx(blobs(ROWS)[0][:350, 0].mean())
        return
    assert split == "random" or sizes == [50] * 3
    other_run = server.train(validation=validation, seed=1)
    other_split = server.train(validation=validation | {"seed": 1})
    assert other_run.card()["encoder"] == runs[0].card()["encoder"] != other_split.card()["encoder"]


def test_a_cnn_with_dropout_and_class_weights_learns_and_keeps_its_hash_under_churn(server):
    model = {"type": "cnn", "conv": [6, 10], "hidden": [16], "dropout": 0.2}
    spec = {"dataset": server.upload(*map(npy, stripes(400))), "model": model, "class_weights": {"1": 1.5}}
    spec |= {"validation": {"fraction": 0.2}, "optimizer": {"lr": 0.01}, "epochs": 12}
    baseline = server.train(1, **spec).finish()
    run = server.train(3, "process", pause_at_step=5, **spec)
    victim = run.until_world_size(3)[0]
    run.advance(30, lambda: os.kill(victim["pid"], signal.SIGKILL))
    run.advance(30, lambda: server.start_worker(run, "--threads", "2"))
    assert (
        run.finish()["weights_sha256"] == baseline["weights_sha256"] and baseline["best_validation"]["accuracy"] > 0.95
    )
    assert {name: tensor.shape for name, tensor in load(run.model()).items() if "weight" in name} == {
        "1.weight": (6, 3, 3, 3),
        "4.weight": (10, 6, 3, 3),
        "8.weight": (16, 40),
        "11.weight": (2, 16),
    }
    assert "allows 3" in refusal(server, spec | {"model": model | {"conv": [4] * 4}})
    assert "needs images" in refusal(server, SPEC | server.data | {"model": model})


def test_class_weights_raise_a_rare_classs_recall(server):
    rng = np.random.default_rng(0)
    labels = (rng.random(2000) < 0.08).astype(np.uint8)
    spec = {"dataset": server.upload(npy(rng.normal(size=(2000, 2)) + labels[:, None]), npy(labels))}
    spec |= {"model": {"type": "linear"}, "optimizer": {"lr": 0.03}, "epochs": 5, "validation": {"split": "stratified"}}
    plain, balanced = (server.create(spec | change).finish() for change in ({}, {"class_weights": "balanced"}))
    assert plain["validation"]["per_class"][1]["recall"] < 0.4 < 0.6 < balanced["validation"]["per_class"][1]["recall"]
    assert 'no class "2"' in refusal(server, spec | {"class_weights": {"2": 3}})


def test_weight_decay_shrinks_the_weights(server):
    runs = [server.train(optimizer={"lr": 0.01, "weight_decay": decay}, epochs=10) for decay in (0, 0.1)]
    free, decayed = (run.finish() and np.linalg.norm(load(run.model())["0.weight"]) for run in runs)
    assert decayed < free / 2


def test_a_run_starts_from_anothers_weights_and_outlives_it(server):
    first = server.train(epochs=5)
    first.finish()
    spec = {"dataset": server.data["validation"]["dataset"], "init": {"run": first.id}, "epochs": 2}
    baseline = server.create(spec).finish()
    run = server.create(spec | {"pause_at_step": 0})
    assert run.model() == first.model(at="best") and run.card()["encoder"] == first.card()["encoder"]
    assert "init: its model is not `model`" in refusal(server, spec | {"model": {"hidden": [7]}})
    server.call("DELETE", first.path)
    server.stop(signal.SIGKILL)
    server.start()
    assert run.finish()["weights_sha256"] == baseline["weights_sha256"] and "init: there is no run" in refusal(
        server, spec
    )
