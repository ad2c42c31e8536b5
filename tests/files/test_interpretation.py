"""How columns, labels and splits are interpreted, and that every file of a run is read as its training file was."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.commands import run
from harness.files import (
    column_kinds,
    evaluate,
    grey_png,
    inspect,
    png,
    predict,
    refusal,
    train,
    write_file,
    write_folder,
    zipped,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_csv(name, **columns):
    return write_file(name, pd.DataFrame(columns).to_csv(index=False))


def images(pattern, count):
    """Returns `count` images of each of two classes. `pattern` makes a path from the class and a number."""
    return {
        pattern.format(name, row): grey_png(value + row)
        for name, value in (("green", 0), ("red", 200))
        for row in range(count)
    }


@pytest.mark.parametrize(
    ("training", "validation", "test"),
    [
        ("train/{}/{}.png", "val/{}/{}.png", "test/{}{}.png"),
        ("pets/Training Set/{}/{}.png", "pets/Validation Set/{}/{}.png", "pets/test1/test1/{}{}.png"),
        ("{}/train/{}.png", "{}/valid/{}.png", "{}/test/{}.png"),
        ("{}/train_{}.png", "{}/val_{}.png", "{}/test_{}.png"),
    ],
)
def test_the_splits_of_images_are_never_classes_or_training_rows(training, validation, test):
    write_folder("data", images(training, 8) | images(validation, 3) | images(test, 2))
    found = inspect("data")
    assert (found["classes"], found["rows"]) == (["green", "red"], 16)
    assert "On 6 validation rows: accuracy 1.0000" in train("data", epochs=30)
    assert len(predict("data")) == 4 and evaluate("data", "--split", "validation")["rows"] == 6


def test_a_class_may_be_named_as_a_split_is():
    for number, classes in enumerate((["car", "train"], ["invalid", "valid"], ["test tube", "toy train"])):
        assert (
            inspect(write_folder(f"data{number}", {f"{name}/1.png": grey_png(9) for name in classes}))["classes"]
            == classes
        )


@pytest.mark.parametrize(
    ("training", "test"),
    [
        ("train-00000-of-00001.parquet", "test-00000-of-00001.parquet"),
        ("split=train/0.parquet", "split=test/0.parquet"),
        ("data/training/a.csv", "data/testing/a.csv"),
        ("sales.csv", "sales_test.csv"),
        ("traindata.csv", "testdata.csv"),
        ("data.csv", "holdout.csv"),
    ],
)
def test_the_splits_of_a_table_are_kept_apart(training, test):
    frame = pd.DataFrame({"a": np.arange(50) % 7, "y": ["p", "q"] * 25})
    save = (
        pd.DataFrame.to_parquet if test.endswith("parquet") else lambda part, index: part.to_csv(index=index).encode()
    )
    write_folder("data", {training: save(frame[:40], index=False), test: save(frame[40:], index=False)})
    found = inspect("data")
    assert (found["rows"], found["other_splits"]) == (40, ["test"]) and "train split" in found["warnings"][0]
    train("data", epochs=1)
    assert evaluate("data")["rows"] == 10
    assert "has no validation split" in refusal("inspect", "data", "--split", "val")


def test_labels_stay_as_they_are_spelled():
    labels = ["250.1", "250.10", "01", "1", "1.0", "+1", "TRUE", "true", "V45"]
    write_csv("codes.csv", x=[f"kind {label}!" for label in labels] * 12, code=labels * 12)
    train("codes.csv", "--task", "classification", epochs=60)
    answers = [row["prediction"] for row in predict("codes.csv")[:9]]
    assert answers == ["250.1", "250.10", "01", "1", "1", "1", "true", "true", "V45"]


def test_codes_with_leading_zeros_and_declared_categoricals_are_categories():
    codes = np.random.default_rng(0).integers(40, size=900)
    buys = np.where(codes % 3 == 0, "yes", "no")
    pd.DataFrame({"zip": pd.Categorical(codes * 997 + 2), "buys": buys}).to_parquet("zip.parquet")
    assert column_kinds(inspect("zip.parquet"))["zip"] == "category"
    zips = [f"{code * 997 + 2:05}" for code in codes]
    train(write_csv("train.csv", zip=zips[:700], buys=buys[:700]), epochs=20)
    assert evaluate(write_csv("test.csv", zip=zips[700:], buys=buys[700:]))["accuracy"] == 1
    assert predict("test.csv", "--keep", "zip")[0]["zip"] == zips[700]


@pytest.mark.parametrize("label", ["", "Total", "Gesamt"])
def test_a_total_row_is_left_out_and_counted(label):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.choice(["a", "b"], 90), "units": rng.integers(1, 50, 90)})
    frame["sales"] = (frame["units"] * 9.5 + rng.normal(0, 9, 90)).round(2)
    clean = frame.to_csv(index=False)
    found = inspect(write_file("total.csv", f"{clean}{label},{frame['units'].sum()},{frame['sales'].sum():.2f}\n"))
    assert found["sha256"] == inspect(write_file("clean.csv", clean))["sha256"]
    assert found["warnings"] == ["total rows, such as that at line 92, were left out: 1"]


def churn_csv(rows, seed):
    """Returns a CSV whose SKUs are too long for an f32, and in which a tenure of -999 means that it is missing."""
    rng = np.random.default_rng(seed)
    sku = rng.integers(12, size=rows)
    tenure = np.where(rng.random(rows) < 0.2, -999, rng.integers(70, size=rows))
    leaves = (sku % 2 == 0) ^ (tenure > 35)
    columns = {"churn": np.where(leaves, "yes", "no"), "sku": 400638100 + sku, "tenure": tenure}
    return pd.DataFrame(columns).to_csv(index=False).encode()


@pytest.mark.parametrize("provider", ["thread", "process", "manual"])
def test_an_upload_for_validation_is_read_as_the_training_file_was_even_after_a_restart(server, provider):
    training = server.upload(churn_csv(900, 0), target="churn", categorical="sku", na="-999")
    spec = {"dataset": training, "epochs": 30}
    alike = server.create(spec | {"validation": {"dataset": server.upload(churn_csv(300, 1), like=training)}}).finish()
    spec |= {"workers": {"provider": provider, "count": 1}, "pause_at_step": 0}
    apart = server.create(spec | {"validation": {"dataset": server.upload(churn_csv(300, 1))}})
    server.restart()
    if provider == "manual":
        server.start_worker(apart)
    apart.until_state("paused")
    apart.call("POST", "resume")
    assert apart.finish()["best_validation"] == alike["best_validation"]
    assert alike["best_validation"]["accuracy"] > 0.9
    server.restart()
    assert not list(server.state.glob("runs/*/validation.dataset"))


def test_a_zips_validation_split_is_used_on_a_server_too(server):
    files = images("train/{}/{}.png", 8) | {
        "val/green/1.png": png(np.zeros((9, 7), np.uint8)),
        "val/red/1.png": grey_png(222),
    }
    view = server.create({"dataset": server.upload(zipped(files)), "epochs": 30}).finish()
    assert (view["spec"]["validation"]["split"], view["validation"]["rows"], view["samples_seen"]) == ("given", 2, 480)
    assert "On 2 validation rows" in train(write_folder("data", files), "--server", server.url, epochs=3)
    refused = server.http.post("/runs", json={"dataset": server.data["dataset"], "validation": {"split": "given"}})
    assert refused.json()["field"] == "validation.split"


def test_a_kept_column_is_its_text_or_an_error():
    train(write_csv("train.csv", a=[1, 2, 5, 7], y=list("ppqq")), epochs=1)
    write_file("new.csv", "name,a\nAnn,1\nJosé,2\n".encode("cp1252"))
    message = refusal("predict", "model", "new.csv", "--keep", "name")
    assert "line 3" in message and "--encoding" in message
    assert predict("new.csv", "--keep", "name", "--encoding", "windows-1252")[1]["name"] == "José"


def test_a_large_offset_costs_a_target_or_an_input_no_precision():
    x = np.random.default_rng(0).uniform(0, 100, 500).round(2)
    train(write_csv("times.csv", start=1_700_000_000 + x, end=1_700_000_500 + 2 * x), epochs=40)
    errors = [float(row["prediction"]) - float(row["end"]) for row in predict("times.csv", "--keep", "end")]
    assert np.abs(errors).mean() < 4 and evaluate("times.csv")["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-3)


def test_times_take_the_training_files_offset_or_name_the_ambiguity():
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(10**5, size=600), "min")
    clock = times.strftime("%Y-%m-%dT%H:%M:%S")
    y = np.where(times.hour < 12, "am", "pm")
    write_csv("naive.csv", at=clock, y=y)
    train(write_csv("west.csv", at=clock + "-08:00", y=y), epochs=20)
    assert evaluate("naive.csv") == evaluate("west.csv") and evaluate("naive.csv")["accuracy"] > 0.95
    winter = times.month == 1
    pd.DataFrame({"at": times[winter].tz_localize("America/Los_Angeles"), "y": y[winter]}).to_parquet("zoned.parquet")
    assert inspect("zoned.parquet")["columns"][0]["utc_offsets"] == ["-08:00"]

    train("naive.csv", out="naive", epochs=20)
    assert "utc_offset" in refusal("evaluate", "naive", "west.csv")
    assert evaluate("west.csv", "--utc-offset", "-08:00", model="naive") == evaluate("naive.csv", model="naive")
    train(write_csv("mixed.csv", at=clock + np.where(winter, "-08:00", "-07:00"), y=y), out="mixed", epochs=1)
    assert "utc_offset" in refusal("evaluate", "mixed", "naive.csv")


def test_16_bit_images_keep_their_narrow_range():
    rng = np.random.default_rng(0)
    files = {}
    for row in range(90):
        pixels = rng.integers(29_600, 29_630, (8, 8)).astype(np.uint16)
        pixels[2 * (row % 3)] += 40
        files[f"row{row % 3}/{row}.png"] = png(pixels)
    train(write_folder("scans", files), epochs=20)
    assert evaluate("scans")["accuracy"] == 1
    assert json.loads(Path("model/model.json").read_text())["format"] == 2


def test_a_label_that_training_lacked_counts_as_wrong_with_a_warning():
    write_csv("train.csv", a=[0, 9] * 30, y=["cat", "dog"] * 30)
    write_csv("test.csv", a=[0, 9, 0, 9], y=["cat", "dog", "owl", "dog"])
    printed = train("train.csv", "--validation", "test.csv", epochs=30)
    done = run("evaluate", "model", "test.csv")
    assert "accuracy 0.7500" in printed and json.loads(done.stdout)["accuracy"] == 0.75
    assert all('"owl", count as wrong: 1 of 4' in text for text in (printed, done.stderr))
    assert 'the class "Cat"' in refusal("evaluate", "model", write_csv("other.csv", a=[0], y=["Cat"]))


def test_every_bad_image_is_named_and_an_option_skips_them():
    write_folder("data", images("{}/{}.png", 3) | {"green/zero.jpg": b"", "red/cut.png": grey_png(1)[:45]})
    message = refusal("inspect", "data")
    skipped = inspect("data", "--skip-bad-images")
    assert "--skip-bad-images" in message and skipped["rows"] == 6
    assert all(name in text for name in ("green/zero.jpg", "red/cut.png") for text in (message, skipped["warnings"][0]))


@pytest.mark.parametrize("last", [["2024-01-13", "2024-02-14"], ["x", "x"], ["", ""]])
def test_an_upload_whose_last_column_is_no_target_lists_its_columns(server, last):
    file = Path(write_csv("data.csv", a=[1, 2], y=["p", "q"], last=last)).read_bytes()
    assert server.http.post("/datasets", files={"file": ("data", file)}).json()["columns"] == ["a", "y", "last"]


def test_odd_columns_get_their_own_reading_or_reason():
    rows = np.arange(60)
    clock = [f"{row % 24:02}:{row:02}" for row in rows]
    balance = [f"{row * 7}.5{'-' * (row % 2)}" for row in rows]
    found = inspect(write_csv("odd.csv", clock=clock, balance=balance, region=["EU", "NA", "APAC"] * 20))
    assert column_kinds(found) == {"clock": "date", "balance": "number", "region": "category"}
    assert '"NA"' in found["warnings"][0] and "--na" in found["warnings"][0]
    assert inspect("odd.csv", "--na", "")["classes"] == ["APAC", "EU", "NA"]
    write_file("twins.csv", "amount,amount,y\n1,2,p\n3,5,q\n")
    assert "`ignore` column 2" in refusal("inspect", "twins.csv")
    train("twins.csv", "--ignore", "2", epochs=1)
    assert len(predict("twins.csv")) == 2
