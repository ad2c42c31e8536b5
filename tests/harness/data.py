"""Data sets: small synthetic ones, and Fashion-MNIST as Debian's dataset-fashion-mnist installs it."""

import gzip
import io
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.run import Json
from harness.server import Server

FASHION = Path(os.environ.get("SHOAL_FASHION", "/usr/share/datasets/fashion-mnist"))
FEATURES = 12
CLASSES = 3
CENTRES = np.random.default_rng(99).normal(size=(CLASSES, FEATURES))


def blobs(rows: int, seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Returns the features and the labels of overlapping clusters, sorted by label."""
    labels = np.arange(rows) * CLASSES // rows
    return (CENTRES[labels] + np.random.default_rng(seed).normal(scale=1.5, size=(rows, FEATURES))).round(3), labels


def blobs_csv(rows: int, seed: int = 0) -> bytes:
    file = io.BytesIO()
    header = ",".join([*(f"x{column}" for column in range(FEATURES)), "y"])
    np.savetxt(file, np.column_stack(blobs(rows, seed)), fmt="%g", delimiter=",", header=header, comments="")
    return file.getvalue()


def customers(rows: int, seed: int = 0) -> bytes:
    """Returns a CSV whose targets are `spend` and `churn`.

    Its other columns are an id, a date, a category, a boolean, and numbers with gaps.
    """
    rng = np.random.default_rng(seed)
    lines = ["customer id,joined,plan,autopay,income,visits,spend,churn"]
    for row in range(rows):
        day = rng.integers(700)
        plan = rng.integers(3)
        autopay = rng.random() < 0.5
        visits = rng.integers(30)
        income = rng.normal(50_000, 15_000)
        spend = 1000 + income / 100 + 200 * plan + day / 2 + rng.normal(0, 20)
        churn = "leaves" if visits + 10 * autopay - 5 * plan < 14 else "stays"
        joined = np.datetime64("2022-01-01") + day
        income_text = "NA" if row % 50 == 7 else f"{income:.2f}"
        name = ("basic", "plus", "pro, yearly")[plan]
        lines.append(f'C{seed}-{row:05},{joined},"{name}",{autopay},{income_text},{visits},{spend:.2f},{churn}')
    return "\n".join([*lines, ""]).encode()


def stripes(rows: int, seed: int = 0) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Returns noisy colour images of 9 by 11, and their labels. Each has a horizontal (0) or vertical (1) line."""
    rng = np.random.default_rng(seed)
    images = rng.integers(120, size=(rows, 9, 11, 3), dtype=np.uint8)
    labels = rng.integers(2, size=rows, dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        (image.swapaxes(0, 1) if label else image)[rng.integers(8)] += 130
    return images, labels


def npy(array: NDArray[np.generic]) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def fashion_files(split: str) -> tuple[bytes, bytes]:
    """Returns the gzipped images and labels of "train" or "t10k"."""
    images, labels = ((FASHION / f"{split}-{kind}-ubyte.gz").read_bytes() for kind in ("images-idx3", "labels-idx1"))
    return images, labels


def fashion_arrays(split: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    images, labels = map(gzip.decompress, fashion_files(split))
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784).astype(np.float32) / np.float32(255)
    return pixels, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def fashion_spec(server: Server) -> Json:
    """Uploads Fashion-MNIST, and returns the spec of the `mlp` workload, with every other setting at its default."""
    return {
        "dataset": server.upload(*fashion_files("train")),
        "model": {"type": "mlp", "hidden": [256, 128, 100]},
        "optimizer": {"type": "adam", "lr": 0.001},
        "batch_size": 128,
    }
