"""Reported scores are not misleading, and outliers ruin neither a column nor a target."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from harness.files import evaluate, inspect, predict, train, write_file

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_train_and_test(**columns):
    """Writes train.csv and test.csv, and returns the test rows."""
    frame = pd.DataFrame(columns)
    frame[: len(frame) // 2].to_csv("train.csv", index=False)
    frame[len(frame) // 2 :].to_csv("test.csv", index=False)
    return frame[len(frame) // 2 :]


def card():
    return json.loads(Path("model/model.json").read_text())


@pytest.mark.parametrize(("sentinel", "share"), [(9_999_999, 0.02), (-999, 0.1), (1e30, 0.005)])
def test_a_sentinel_does_not_ruin_a_column(sentinel, share):
    rng = np.random.default_rng(0)
    income = rng.normal(60, 15, 1800).round()
    is_unknown = rng.random(1800) < share
    write_train_and_test(
        income=np.where(is_unknown, sentinel, income), y=np.where((income > 60) | is_unknown, "yes", "no")
    )
    assert re.search(r'warning: column "income": \d+ of its rows have', train("train.csv", epochs=30))
    assert evaluate("test.csv")["accuracy"] >= 0.97


def test_a_date_that_means_never_does_not_ruin_its_column():
    days = np.random.default_rng(0).integers(700, size=1200)
    until = np.where(days > 680, "9999-12-31", (np.datetime64("2022-01-01") + days).astype(str))
    write_train_and_test(until=until, y=np.where(days > 200, "late", "early"))
    train("train.csv", epochs=30)
    assert evaluate("test.csv")["accuracy"] >= 0.97


def test_a_sentinel_in_the_target_counts_as_missing():
    x = np.random.default_rng(0).normal(size=1000).round(3)
    write_train_and_test(x=x, y=np.where(np.arange(1000) % 25 == 0, -9999, (20 + 3 * x + np.sin(9 * x) / 4).round(3)))
    assert "is -9999 were dropped" in train("train.csv", epochs=20)
    assert evaluate("test.csv")["r2"] > 0.97


def encode_as_documented(column, x):
    if column["kind"] == "number":
        return ((x - column["mean"]) / column["deviation"])[:, None]
    edges = np.array(column["edges"])
    first = np.arcsinh((x - column["centre"]) / column["spread"]).clip(-16, 16)
    bins = ((x[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1) - 0.5
    return np.nan_to_num(np.column_stack([first, *[np.isnan(x)] * column["flags_missing"], bins]))


def test_a_heavy_tail_is_never_predicted_below_zero_and_its_card_has_the_manuals_formulas():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1800)).round(2)
    code = rng.integers(12, size=1800)
    claim = np.exp(5 + 1.2 * a + 0.5 * b + 3 * (code % 2) + rng.normal(0, 0.3, 1800)).round(1)
    test = write_train_and_test(a=a, b=b, code=np.where(rng.random(1800) < 0.01, np.nan, code), claim=claim)
    train("train.csv", epochs=150, bins=16, model={"type": "mlp", "hidden": [32]})
    predicted = np.array([float(row["prediction"]) for row in predict("test.csv")])
    assert (
        predicted.min() >= 0 and evaluate("test.csv")["mae"] < (test["claim"] - test["claim"].mean()).abs().mean() / 2
    )

    encoder = card()["encoder"]
    weights = load_file("model/model.safetensors")
    target = encoder["target"]
    assert card()["format"] == 2 and [len(column.get("edges", [])) for column in encoder["inputs"]] == [0, 0, 12]
    assert not {"mean", "deviation", "gaps"} & {key for each in (encoder["inputs"][2], target) for key in each}
    features = np.hstack(
        [encode_as_documented(column, test[column["name"]].to_numpy()) for column in encoder["inputs"]]
    )
    output = (features @ weights["0.weight"].T + weights["0.bias"]).clip(0) @ weights["2.weight"][0] + weights["2.bias"]
    expanded = target["tail"]["origin"] + target["tail"]["knee"] * np.sinh(output * target["spread"] + target["centre"])
    assert predicted == pytest.approx(expanded.clip(target["floor"]), rel=1e-3, abs=0.05)


def test_only_a_large_table_whose_model_is_chosen_gets_bins_and_its_spec_gives_the_same_run(server):
    x = np.random.default_rng(0).normal(size=10_000).round(3)
    data = {
        "dataset": server.upload(pd.DataFrame({"x": x, "y": x % 1 < 0.5}).to_csv(index=False).encode()),
        "max_steps": 20,
    }
    chosen = server.create(data).finish()
    assert chosen["spec"]["bins"] == 128
    assert server.create(chosen["spec"]).finish()["weights_sha256"] == chosen["weights_sha256"]
    assert server.create(data | {"model": {"type": "linear"}}).finish()["spec"]["bins"] == 0
    assert server.create({"dataset": server.data["dataset"], "max_steps": 1}).finish()["spec"]["bins"] == 0


@pytest.mark.parametrize(("weights", "criterion"), [(None, "loss"), ("balanced", "balanced_accuracy")])
def test_a_rare_class_has_the_majoritys_score_and_auc_beside_it_and_is_not_ranked_by_accuracy(
    server, weights, criterion
):
    rng = np.random.default_rng(0)
    a = rng.normal(size=3000).round(1)
    test = write_train_and_test(a=a, fraud=(rng.random(3000) < 1 / (1 + np.exp(4.2 - 1.3 * a))).astype(int))
    printed = train("train.csv", "--server", server.url, epochs=8, class_weights=weights)
    assert re.search(r"accuracy 0\.\d+ \(the majority class alone gives 0\.9\d+\), AUC 0\.[6-9]", printed)
    assert ("It finds 0 of the" in printed) == (weights is None)
    (view,) = server.items("/runs")
    validations = server.items(f"/runs/{view['id']}/validations")
    best = max(validations, key=lambda each: (each["balanced_accuracy"] if weights else 0, -each["loss"]))
    assert (view["best_validation"]["step"], view["best_validation"]["ranked_by"]) == (best["step"], criterion)

    figures = evaluate("test.csv")
    shares = np.array([float(row["p_1"]) for row in predict("test.csv")])
    margins = shares[test["fraud"] == 1][:, None] - shares[test["fraud"] == 0]
    assert figures["auc"] == pytest.approx((np.sign(margins).mean() + 1) / 2, abs=1e-3)
    assert figures["majority_accuracy"] == pytest.approx(1 - test["fraud"].mean())


def test_a_column_that_gives_the_target_away_is_named():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 80, 200)
    leaves = rng.random(200) < 0.3
    churn = np.where(leaves, "yes", "no")
    spend = rng.normal(50, 9, 200).round(2)
    cases = [
        (leaves.astype(int), churn),
        (np.where(leaves, "gone", "here"), churn),
        (np.where(leaves, spend, 0), churn),
        (np.where(leaves, (np.datetime64("2024-01-01") + age).astype(str), ""), churn),
        ((spend * 1.19).round(2), spend),
    ]
    for leak, target in cases:
        (warning,) = inspect(
            write_file("leak.csv", pd.DataFrame({"age": age, "hint": leak, "y": target}).to_csv(index=False))
        )["warnings"]
        assert warning.startswith('column "hint" gives the target "y" away')
    assert (
        inspect(write_file("fair.csv", pd.DataFrame({"age": age, "y": age > 40}).to_csv(index=False)))["warnings"] == []
    )


def test_rows_in_time_order_get_a_hint_to_validate_on_the_tail_and_a_flag_for_it():
    days = np.arange(200)
    frame = pd.DataFrame({"day": np.datetime64("2023-01-01") + days, "sales": days + np.sin(days) * 9})
    write_file("sorted.csv", frame.to_csv(index=False))
    assert "--validation-split tail" in train("sorted.csv", epochs=1)
    assert "time order" not in train("sorted.csv", "--validation-split", "tail", out="tail", epochs=1)
    assert json.loads(Path("tail/model.json").read_text())["encoder"]["target"]["mean"] == pytest.approx(
        frame["sales"][:160].mean()
    )
    assert "time order" not in train(
        write_file("mixed.csv", frame.sample(frac=1, random_state=0).to_csv(index=False)), out="mixed", epochs=1
    )
