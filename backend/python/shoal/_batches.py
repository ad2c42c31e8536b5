"""Loads a data set's rows as batches, with randomness that depends only on a seed."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset, default_collate

from shoal.errors import Unsupported

CHECKSUM_ROWS = 32


def seed_all(seed: int, device: torch.device) -> None:
    """Seeds the global generators of PyTorch, NumPy and Python."""
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


def _to_device(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: _to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        # A named tuple is built from an iterable by `_make`.
        return getattr(batch, "_make", type(batch))(_to_device(value, device) for value in batch)
    return batch


def _checksum_input(row: Any) -> Iterator[bytes]:
    """Yields the bytes that identify a row. Floats are rounded, since their last bits may depend on the CPU."""
    if isinstance(row, torch.Tensor):
        values = row.detach().cpu().to_dense()
        yield repr(tuple(row.shape)).encode()
        yield (values.bfloat16().float() if row.is_floating_point() else values).numpy().tobytes()
    elif isinstance(row, np.ndarray | np.generic) and row.dtype.kind in "biuf":
        yield from _checksum_input(torch.from_numpy(np.array(row)))
    elif isinstance(row, Mapping | tuple | list):
        for part in row.items() if isinstance(row, Mapping) else row:
            yield from _checksum_input(part)
    else:
        yield (repr(row) if isinstance(row, str | bytes | int | float) else type(row).__name__).encode()


class BatchLoader:
    """Collates chosen rows of a map-style data set. `name` is the argument that errors blame."""

    def __init__(self, name: str, dataset: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not is_map_style:
            raise Unsupported(f"{name} is a {type(dataset).__name__}, and must be a map-style data set with a length")
        if not len(dataset):
            raise Unsupported(f"{name} has no rows")
        self.dataset = dataset
        self.collate = collate
        self.row_count = len(dataset)

    def load(self, rows: Sequence[int], device: torch.device) -> Any:
        """Returns the rows with these indexes as one batch on `device`."""
        if type(self.dataset) is TensorDataset and not self.collate:
            index = torch.from_numpy(np.array(rows))
            batch = [tensor.index_select(0, index.to(tensor.device)) for tensor in self.dataset.tensors]
        else:
            get_items = getattr(self.dataset, "__getitems__", None)
            samples = get_items(rows) if get_items else [self.dataset[row] for row in rows]
            batch = (self.collate or default_collate)(samples)
        return batch if device.type == "cpu" else _to_device(batch, device)

    def checksum(self) -> str:
        """Hashes some evenly spaced rows. A row that raises is not reported here, but when the run reaches it."""
        digest = hashlib.sha256()
        for row in sorted({index * (self.row_count - 1) // (CHECKSUM_ROWS - 1) for index in range(CHECKSUM_ROWS)}):
            seed_all(row, torch.device("cpu"))
            try:
                digest.update(b"".join(_checksum_input(self.dataset[row])))
            except Exception:
                digest.update(b"raises")
        return digest.hexdigest()[:12]
