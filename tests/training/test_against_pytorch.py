"""Fashion-MNIST at full size, checked in PyTorch."""

import csv
import hashlib
import io
import os
import re
import signal

import numpy as np
import pytest

from harness.data import blobs, fashion_arrays, fashion_files, fashion_spec, npy, stripes
from harness.server import ROOT, Server

pytestmark = pytest.mark.pytorch


def test_fashion_mnist_reaches_088_and_pytorch_agrees(tmp_path):
    import torch
    from safetensors.torch import load

    from bench.torch_peer import build_model

    with Server(tmp_path) as server:
        validation = {"dataset": server.upload(*fashion_files("t10k"))}
        run = server.create(fashion_spec(server) | {"validation": validation, "epochs": 15})
        view = run.finish(timeout=600)
        files = {"validation": run.model(), "best_validation": run.model(at="best")}
    assert view["samples_seen"] == 15 * 60_000 and view["best_validation"]["accuracy"] >= 0.88

    model = build_model()
    images, labels = map(torch.from_numpy, fashion_arrays("t10k"))
    for key, file in files.items():
        model.load_state_dict(load(file))
        with torch.no_grad():
            logits = model(images)
        assert (logits.argmax(1) == labels).sum().item() == round(view[key]["accuracy"] * 10_000)
        assert torch.nn.functional.cross_entropy(logits, labels).item() == pytest.approx(view[key]["loss"], rel=1e-4)


def load_as_documented(run, folder, monkeypatch):
    """Runs the manual's lines on the run's folder, and returns the names that they define."""
    run.model_zip().extractall(folder / "model")
    monkeypatch.chdir(folder)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)[1], names := {})
    return names


def predicted_probabilities(run, **files):
    answers = run.server.http.post(f"{run.path}/predict", files=files).raise_for_status().text
    return np.array([row[1:] for row in csv.reader(io.StringIO(answers))][1:], dtype=float)


def test_the_cnn_reaches_090_in_five_epochs_under_churn_and_pytorch_agrees(tmp_path, monkeypatch):
    import torch

    with Server(tmp_path) as server:
        spec = {"model": {"type": "cnn"}, "validation": {"dataset": server.upload(*fashion_files("t10k"))}}
        spec = fashion_spec(server) | spec | {"epochs": 5, "workers": {"count": 2, "provider": "process"}}
        baseline = server.create(spec | {"max_steps": 60, "validation": None, "workers": {"count": 1}}).finish()
        run = server.create(spec | {"pause_at_step": 10})
        victim = run.until_world_size(2)[0]
        run.advance(50, lambda: os.kill(victim["pid"], signal.SIGKILL))
        assert hashlib.sha256(run.model()).hexdigest() == baseline["weights_sha256"]
        assert run.finish(timeout=1800)["best_validation"]["accuracy"] >= 0.90
        ours = predicted_probabilities(run, file=fashion_files("t10k")[0])
        model = load_as_documented(run, tmp_path, monkeypatch)["model"]
    with torch.no_grad():
        theirs = torch.cat([model(part) for part in torch.from_numpy(fashion_arrays("t10k")[0]).split(500)]).softmax(1)
    assert np.abs(ours - theirs.numpy()).max() < 1e-4


def test_the_manuals_lines_load_a_colour_cnn_and_a_table_model_with_dropout(server, tmp_path, monkeypatch):
    import torch

    images, labels = stripes(100)
    model = {"type": "cnn", "conv": [5, 7], "hidden": [9], "dropout": 0.3}
    cnn = server.train(dataset=server.upload(npy(images), npy(labels)), model=model, validation=None, epochs=20)
    table = server.train(model={"hidden": [9, 8], "dropout": 0.3}, epochs=5)
    cnn.finish()
    table.finish()
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).flatten(1) / 255
    theirs = load_as_documented(cnn, tmp_path, monkeypatch)["model"](pixels).softmax(1).detach().numpy()
    assert np.abs(predicted_probabilities(cnn, file=npy(images)) - theirs).max() < 1e-5

    names = load_as_documented(table, tmp_path, monkeypatch)
    features = blobs(20)[0]
    scaled = (features - [each["mean"] for each in names["encoder"]["inputs"]]) / [
        each["deviation"] for each in names["encoder"]["inputs"]
    ]
    rows = [{f"x{column}": value for column, value in enumerate(row)} for row in features]
    ours = [[row[f"p_{each}"] for each in range(3)] for row in table.call("POST", "predict", {"rows": rows})["rows"]]
    assert np.abs(ours - names["model"](torch.tensor(scaled).float()).softmax(1).detach().numpy()).max() < 1e-5
