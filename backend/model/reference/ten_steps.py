"""Prints ten_steps.json: what PyTorch makes of one small batch in ten steps of each optimizer."""

import copy
import json
from typing import Any

import torch
from torch import nn

OPTIMIZERS: list[dict[str, Any]] = [
    {"type": "sgd", "lr": 0.1, "dampening": 0.5},
    {"type": "sgd", "lr": 0.1, "momentum": 0.9},
    {"type": "sgd", "lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.05},
    {"type": "sgd", "lr": 0.1, "momentum": 0.8, "nesterov": True},
    {"type": "adam"},
    {"type": "adam", "lr": 0.02, "betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1},
    {"type": "adamw", "lr": 0.02},
]
CLASSES = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


def flat(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.9g}") for value in tensor.detach().flatten().tolist()]


def train(model: nn.Module, x: torch.Tensor, y: torch.Tensor, spec: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in spec.items() if key != "type"}
    optimizer = CLASSES[spec["type"]](model.parameters(), **options)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        torch.autograd.backward(loss)
        optimizer.step()
        losses += flat(loss)
    final = {name: flat(tensor) for name, tensor in model.state_dict().items()}
    return {"optimizer": spec, "losses": losses, "final": final}


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3))
    x = torch.randn(10, 4)
    y = torch.randint(3, (10,))
    reference = {
        "torch": torch.__version__,
        # The values are in the order of Shoal's flat buffer, where each weight matrix is transposed.
        "initial": [value for tensor in model.parameters() for value in flat(tensor.t())],
        "features": flat(x),
        "labels": y.tolist(),
        "cases": [train(copy.deepcopy(model), x, y, spec) for spec in OPTIMIZERS],
    }
    print(json.dumps(reference))


if __name__ == "__main__":
    main()
