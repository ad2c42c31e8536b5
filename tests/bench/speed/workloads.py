"""The models, batches and data that every contender trains."""

import io
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data import fashion_arrays, fashion_files
from harness.run import Json

SIDE = 28
CLASSES = 10
TABLE_ROWS = 60_000


class Data(Enum):
    """A data set. Its value is its number of inputs."""

    FASHION = SIDE * SIDE
    TABLE = 14
    # Python's help topics, as rows of bytes, each with the bytes that follow them.
    TEXT = 64

    def arrays(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        if self is Data.FASHION:
            return fashion_arrays("train")
        if self is Data.TEXT:
            text = np.frombuffer("".join(topics.values()).encode(), np.uint8).astype(np.int64)
            rows = text[: len(text) - len(text) % (self.value + 1)].reshape(-1, self.value + 1)
            return rows[:, :-1].copy(), rows[:, 1:].copy()
        # The clusters overlap, so that the gradients never vanish.
        rng = np.random.default_rng(0)
        centres = rng.normal(scale=0.5, size=(CLASSES, self.value))
        labels = rng.integers(CLASSES, size=TABLE_ROWS)
        return (centres[labels] + rng.normal(size=(TABLE_ROWS, self.value))).astype(np.float32), labels

    def files(self) -> tuple[bytes, bytes | None]:
        """Returns the files to upload: the rows, and their labels if those are in a file of their own."""
        if self is Data.FASHION:
            return fashion_files("train")
        file = io.BytesIO()
        header = ",".join([*(f"x{column}" for column in range(self.value)), "y"])
        formats = ["%.6f"] * self.value + ["class-%d"]
        np.savetxt(file, np.column_stack(self.arrays()), fmt=formats, delimiter=",", header=header, comments="")
        return file.getvalue(), None


@dataclass(frozen=True)
class Workload:
    name: str
    hidden: tuple[int, ...]
    batch: int
    # The channels of each padded 3 by 3 convolution, which a ReLU and 2 by 2 max pooling follow.
    conv: tuple[int, ...] = ()
    lr: float = 0.001
    # With a momentum the optimizer is SGD, and without one it is Adam.
    momentum: float = 0
    data: Data = Data.FASHION

    @property
    def widths(self) -> list[int]:
        """The dense layers' input, and then each one's output."""
        inputs = self.conv[-1] * (SIDE >> len(self.conv)) ** 2 if self.conv else self.data.value
        return [inputs, *self.hidden, CLASSES]

    @property
    def products(self) -> list[tuple[int, int, int]]:
        """Each layer as a matrix product for one sample: its positions, inputs and outputs."""
        convolutions = enumerate(pairwise([1, *self.conv]))
        return [
            *(((SIDE >> depth) ** 2, 9 * inputs, outputs) for depth, (inputs, outputs) in convolutions),
            *((1, inputs, outputs) for inputs, outputs in pairwise(self.widths)),
        ]

    @property
    def parameters(self) -> int:
        return sum((inputs + 1) * outputs for _, inputs, outputs in self.products)

    @property
    def flop(self) -> int:
        """The FLOP for one sample: three products a layer, less the first layer's input gradient, which is unused."""
        forward = [2 * positions * inputs * outputs for positions, inputs, outputs in self.products]
        return 3 * sum(forward) - forward[0]

    @property
    def spec(self) -> Json:
        """The workload as a spec. Every key that it leaves out is at Shoal's default."""
        model: Json = {"type": "cnn", "conv": self.conv} if self.conv else {"type": "mlp"}
        optimizer: Json = {"type": "sgd", "momentum": self.momentum} if self.momentum else {"type": "adam"}
        return {
            "model": model | {"hidden": self.hidden},
            "optimizer": optimizer | {"lr": self.lr},
            "batch_size": self.batch,
        }


MLP = Workload("mlp", (256, 128, 100), 128)
WIDE = Workload("wide", (1024, 1024), 512, lr=0.05, momentum=0.9)
CNN = Workload("cnn", (128,), 128, conv=(32, 64))
# Only PyTorch computes these three. The first two are the examples' models.
RESNET = Workload("resnet", (), 128, lr=0.05, momentum=0.9)
GPT = Workload("gpt", (), 32, data=Data.TEXT)
LARGE = Workload("large", (4096, 4096, 4000), 128)
UNTUNED = [
    Workload(f"{data.name.lower()}-{batch}", (300, 77), batch, data=data)
    for data in (Data.FASHION, Data.TABLE)
    for batch in (50, 1000)
] + [Workload("cnn-100", (77,), 100, conv=(24, 40))]
WORKLOADS = {workload.name: workload for workload in (MLP, WIDE, CNN, RESNET, GPT, LARGE, *UNTUNED)}
