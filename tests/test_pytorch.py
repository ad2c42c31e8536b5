"""Fashion-MNIST at full size, checked in PyTorch."""

import pytest

from harness.data import fashion_arrays, fashion_files, fashion_spec
from harness.server import Server

pytestmark = pytest.mark.pytorch


def test_fashion_mnist_reaches_088_and_pytorch_agrees(tmp_path):
    import torch
    from safetensors.torch import load

    from bench.torch_peer import build_model

    with Server(tmp_path) as server:
        validation = {"dataset": server.upload(*fashion_files("t10k"))}
        run = server.create(fashion_spec(server) | {"validation": validation, "epochs": 15})
        view = run.finish(patience=600)
        files = {"validation": run.model(), "best_validation": run.model(at="best")}
    assert view["samples_seen"] == 15 * 60_000 and view["best_validation"]["accuracy"] >= 0.88

    model, (images, labels) = build_model(), map(torch.from_numpy, fashion_arrays("t10k"))
    for key, file in files.items():
        model.load_state_dict(load(file))
        with torch.no_grad():
            logits = model(images)
        assert (logits.argmax(1) == labels).sum().item() == round(view[key]["accuracy"] * 10_000)
        assert torch.nn.functional.cross_entropy(logits, labels).item() == pytest.approx(view[key]["loss"], rel=1e-4)
