"""A small model for `shoal.fit`. As a script it takes `arguments`' keywords as JSON, and prints its result."""

import dataclasses
import json
import os
import sys

import torch
from torch import nn

import shoal

ROWS = 203


class Model(nn.Module):
    """A model with a frozen layer, a tied one, one that nothing uses, and one that only some batches use."""

    def __init__(self, width):
        super().__init__()
        self.frozen = nn.Linear(6, width).requires_grad_(False)
        self.first, self.tied, self.unused = (nn.Linear(width, width) for _ in range(3))
        self.tied.weight = self.first.weight
        self.rare = nn.Linear(6, 3)
        self.head = nn.Linear(width, 3)

    def forward(self, features):
        logits = self.head(self.tied(self.first(self.frozen(features)).tanh()).tanh())
        rare = features[:, :1] > 2
        return logits + rare * self.rare(features) if rare.any() else logits


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, seed=0, raises=None):
        """Loading the row with the index `raises` raises a KeyError."""
        self.features = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
        self.raises = raises

    def __len__(self):
        return len(self.features)

    def __getitem__(self, row):
        if row == self.raises:
            raise KeyError(f"row {row} is <b>torn</b>")
        return {"features": self.features[row], "label": self.features[row, :3].argmax()}


def loss(model, batch):
    return nn.functional.cross_entropy(model(batch["features"]), batch["label"])


def accuracy(model, batch):
    return (model(batch["features"]).argmax(1) == batch["label"]).float().mean()


def margin(model, batch):
    first, second = model(batch["features"]).topk(2).values.T
    return (first - second).mean()


def arguments(width=16, rows=ROWS, data_seed=0, raises=None, lr=0.05, **changes):
    """Returns the keyword arguments of `shoal.fit`, with a new model."""
    torch.manual_seed(0)
    model = Model(width)
    return {
        "model": model,
        "train_set": Rows(rows, data_seed, raises),
        "loss": loss,
        "optimizer": torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9, weight_decay=0.01),
        "batch_size": 21,
        "shards": 4,
        "epochs": 5,
        "validation": Rows(50, seed=9),
        "metrics": {"accuracy": accuracy, "margin": margin},
    } | changes


if __name__ == "__main__":
    changes = json.loads(sys.argv[1])
    os.chdir(changes.pop("chdir", "."))
    print(json.dumps(dataclasses.asdict(shoal.fit(**arguments(**changes)))))
