"""A data set's rows as batches, with randomness that follows from a seed alone."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset, default_collate

from shoal.errors import Unsupported

SAMPLED_ROWS = 32


def seed_all(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)


def moved(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: moved(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))(moved(value, device) for value in batch)
    return batch


def contents(row: Any) -> Iterator[bytes]:
    """Floats count roughly, since their last bits may depend on the CPU that prepared them."""
    if isinstance(row, torch.Tensor):
        values = row.detach().cpu().to_dense()
        yield repr(tuple(row.shape)).encode()
        yield (values.bfloat16().float() if row.is_floating_point() else values).numpy().tobytes()
    elif isinstance(row, np.ndarray | np.generic) and row.dtype.kind in "biuf":
        yield from contents(torch.from_numpy(np.array(row)))
    elif isinstance(row, Mapping | tuple | list):
        for part in row.items() if isinstance(row, Mapping) else row:
            yield from contents(part)
    else:
        yield (repr(row) if isinstance(row, str | bytes | int | float) else type(row).__name__).encode()


class Rows:
    def __init__(self, name: str, dataset: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        if isinstance(dataset, IterableDataset) or not all(
            hasattr(dataset, each) for each in ("__len__", "__getitem__")
        ):
            raise Unsupported(f"{name} is a {type(dataset).__name__}, and must be a map-style data set with a length")
        if not len(dataset):
            raise Unsupported(f"{name} has no rows")
        self.dataset, self.collate, self.count = dataset, collate, len(dataset)

    def batch(self, rows: Sequence[int], device: torch.device) -> Any:
        if type(self.dataset) is TensorDataset and not self.collate:
            index = torch.from_numpy(np.array(rows))
            batch = [tensor.index_select(0, index.to(tensor.device)) for tensor in self.dataset.tensors]
        else:
            fetch = getattr(self.dataset, "__getitems__", None)
            batch = (self.collate or default_collate)(fetch(rows) if fetch else [self.dataset[row] for row in rows])
        return batch if device.type == "cpu" else moved(batch, device)

    def checksum(self) -> str:
        """Of some evenly spaced rows. One that raises is left for the run to find."""
        digest = hashlib.sha256()
        for row in sorted({place * (self.count - 1) // (SAMPLED_ROWS - 1) for place in range(SAMPLED_ROWS)}):
            seed_all(row, torch.device("cpu"))
            try:
                digest.update(b"".join(contents(self.dataset[row])))
            except Exception:
                digest.update(b"raises")
        return digest.hexdigest()[:12]
