"""`shoal train`, `inspect`, `predict` and `evaluate`."""

import csv
import io
import json
import os
import pty
import re
import signal
import subprocess

import httpx
import numpy as np
import pytest

from harness.commands import ENV, TRAIN, contents
from harness.data import customers, stripes
from harness.files import png
from harness.server import TOKEN, binary
from harness.waiting import until


@pytest.fixture
def shoal(tmp_path, monkeypatch):
    """A function that runs a command beside two CSV files, and returns its output, or its error if it is to fail."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sales.csv").write_bytes(customers(500))
    (tmp_path / "new.csv").write_bytes(customers(200, seed=1))

    def run(*arguments, code=0):
        done = subprocess.run([binary(), *arguments], capture_output=True, text=True, env=ENV)
        assert done.returncode == code, done.stderr
        return done.stderr if code else done.stdout

    return run


def test_train_writes_a_self_contained_model_that_predicts_the_files_own_labels(shoal, tmp_path):
    report = shoal(*TRAIN, "--out", "model")
    assert re.search(r"(?ms)^Trained \d+ steps.*On 100 validation rows: accuracy (0\.9|1\.0)", report)
    model = contents(tmp_path / "model")
    assert model.keys() == {"model.json", "model.safetensors"}
    assert "already holds" in shoal(*TRAIN, "--out", "model", "--workers", "3")
    assert "holds a different run" in shoal(*TRAIN, "--out", "model", "--seed", "1", code=1)
    assert contents((tmp_path / "model").rename("moved")) == model

    answers = list(csv.DictReader(io.StringIO(shoal("predict", "moved", "new.csv", "--keep", "churn"))))
    figures = json.loads(shoal("evaluate", "moved", "new.csv"))
    assert np.mean([each["prediction"] == each["churn"] for each in answers]) == figures["accuracy"] > 0.9
    assert -np.mean([np.log(float(each[f"p_{each['churn']}"])) for each in answers]) == pytest.approx(
        figures["loss"], rel=0.02
    )


def test_bad_input_is_named_and_leaves_no_folder(shoal, tmp_path):
    (tmp_path / "spec.json").write_text('{"epoch": 3}')
    cases = [
        (["train", "sales.csv", "--target", "chrun"], '"churn"'),
        (["train", "nothing.csv"], "cannot read nothing.csv"),
        ([*TRAIN, "--spec", "spec.json"], "spec.json: epoch"),
        ([*TRAIN, "--decimal", ";"], "--decimal"),
        ([*TRAIN, "--validation", "spec.json"], "spec.json"),
    ]
    for arguments, cause in cases:
        assert cause in shoal(*arguments, "--out", "model", code=1) and not (tmp_path / "model").exists()
    assert "is a pipe" in shoal("inspect", "-", code=1)
    assert "holds no model" in shoal("predict", ".", "new.csv", code=1)
    (tmp_path / "spec.json").write_text('{"optimizer": {"type": "sgd", "lr": 1e12}}')
    assert "diverged" in shoal(*TRAIN, "--spec", "spec.json", "--out", "model", code=1)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_train_resumes_and_ends_with_the_same_model(shoal, tmp_path, signal_number):
    (tmp_path / "spec.json").write_text('{"epochs": 20, "max_steps_per_second": 10}')
    command = [*TRAIN, "--spec", "spec.json", "--listen", "127.0.0.1:0", "--out"]
    terminal, screen = pty.openpty()
    with subprocess.Popen([binary(), *command, "model"], stderr=screen, env=ENV | {"TERM": "xterm"}) as first:
        shown = ""
        while not re.search(r"%, ETA .* step [1-9]", shown):
            shown += os.read(terminal, 4096).decode(errors="replace")
        url, path = re.search(r"(http://\S+)/#(\S+)", shown).groups()
        with httpx.Client(base_url=f"{url}/api/v1{path}", headers={"Authorization": f"Bearer {TOKEN}"}) as http:
            until(lambda: len(http.get("/steps").json()["items"]) > 3, "some steps")
            http.post("/pause").raise_for_status()
            http.put("/pace", json={"max_steps_per_second": None}).raise_for_status()
        first.send_signal(signal_number)
    assert "has not ended" in shoal("predict", "model", "new.csv", code=1)
    assert "different run that has not ended" in shoal(*command, "model", "--seed", "1", code=1)
    second = subprocess.run([binary(), *command, "model", "--workers", "3"], capture_output=True, text=True, env=ENV)
    assert re.search(r"Resuming at step [1-9]", second.stderr) and second.returncode == 0
    (tmp_path / "spec.json").write_text('{"epochs": 20}')
    shoal(*command, "baseline")
    assert contents(tmp_path / "model") == contents(tmp_path / "baseline")


def test_a_running_server_trains_the_same_model_and_its_zip_is_the_folder(shoal, server, tmp_path):
    command = [*TRAIN, "--validation", "new.csv", "--out"]
    assert "On 200 validation rows" in shoal(*command, "here")
    shoal(*command, "there", "--server", server.url)
    (view,) = server.items("/runs")
    folder = server.create(view["spec"]).model_zip()
    assert (
        contents(tmp_path / "here")
        == contents(tmp_path / "there")
        == {name: folder.read(name) for name in folder.namelist()}
    )
    assert json.loads(shoal("evaluate", "here", "new.csv"))["confusion"] == view["best_validation"]["confusion"]


def test_inspect_answers_as_an_upload_does(shoal, server):
    inspected = json.loads(shoal("inspect", "sales.csv", "--json"))
    uploaded = server.call("GET", f"/datasets/{server.upload(customers(500))}")
    assert inspected.pop("name") == "sales.csv" and inspected.items() <= uploaded.items() and "columns" in inspected
    assert re.search(r"5 +income +number +10\n", shoal("inspect", "sales.csv"))


def test_a_folder_of_images_trains_here_or_on_a_server(shoal, server, tmp_path):
    for number, (image, label) in enumerate(zip(*stripes(200), strict=True)):
        (folder := tmp_path / "pictures" / ("level", "upright")[label]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(png(image))
    (tmp_path / "spec.json").write_text('{"model": {"type": "cnn", "conv": [8, 8]}, "epochs": 30}')
    shoal("train", "pictures", "--spec", "spec.json", "--out", "here")
    shoal("train", "pictures", "--spec", "spec.json", "--out", "there", "--server", server.url)
    assert contents(tmp_path / "here")["model.safetensors"] == contents(tmp_path / "there")["model.safetensors"]
    answers = list(csv.DictReader(io.StringIO(shoal("predict", "here", "pictures/level", "--keep", "file"))))
    assert np.mean([each["prediction"] == "level" for each in answers]) > 0.9 and answers[0]["file"].endswith(".png")


@pytest.mark.parametrize(
    "command", ["", "train", "inspect", "predict", "evaluate", "demo", "serve", "worker", "param-server"]
)
def test_help_has_an_example(command):
    text = subprocess.check_output([binary(), *command.split(), "--help"], text=True)
    assert f"shoal {command}" in text.partition("Example")[2]


def test_bash_completes_a_commands_flags():
    script = 'source <("$0" completions bash); COMP_WORDS=(shoal train --tar) COMP_CWORD=2; _shoal shoal --tar train'
    assert subprocess.check_output(["bash", "-c", f"{script}; echo $COMPREPLY", binary()], text=True) == "--target\n"
