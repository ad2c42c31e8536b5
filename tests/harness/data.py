"""Data sets: small made-up ones, and Fashion-MNIST as Debian's dataset-fashion-mnist installs it."""

import gzip
import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.run import Json
from harness.server import Server

FASHION = Path("/usr/share/datasets/fashion-mnist")
FEATURES, CLASSES = 12, 3
CENTRES = np.random.default_rng(99).normal(size=(CLASSES, FEATURES))


def blobs(rows: int, seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Overlapping clusters, sorted by label."""
    labels = np.arange(rows) * CLASSES // rows
    return (CENTRES[labels] + np.random.default_rng(seed).normal(scale=1.5, size=(rows, FEATURES))).round(3), labels


def blobs_csv(rows: int, seed: int = 0) -> bytes:
    file, header = io.BytesIO(), ",".join([*(f"x{column}" for column in range(FEATURES)), "y"])
    np.savetxt(file, np.column_stack(blobs(rows, seed)), fmt="%g", delimiter=",", header=header, comments="")
    return file.getvalue()


def fashion_files(split: str) -> tuple[bytes, bytes]:
    """The gzipped images and labels of "train" or "t10k"."""
    images, labels = ((FASHION / f"{split}-{kind}-ubyte.gz").read_bytes() for kind in ("images-idx3", "labels-idx1"))
    return images, labels


def fashion_arrays(split: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    images, labels = map(gzip.decompress, fashion_files(split))
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784).astype(np.float32) / np.float32(255)
    return pixels, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def fashion_spec(server: Server) -> Json:
    """The `mlp` workload, with every other setting at its default."""
    return {
        "dataset": server.upload(*fashion_files("train")),
        "model": {"type": "mlp", "hidden": [256, 128, 100]},
        "optimizer": {"type": "adam", "lr": 0.001},
        "batch_size": 128,
    }
