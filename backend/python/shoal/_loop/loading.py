"""Loads rows as batches, with randomness that depends only on a seed, in this process or ahead in others."""

import contextlib
import copy
import hashlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from shoal._loop.schedule import Schedule
from shoal._loop.seeds import derive_seed, seed_all
from shoal.errors import Unsupported

CHECKSUM_ROWS = 32
COLLATED_CHECKSUM_ROWS = 8
# Loading is tried again for this long. An OSError usually comes from a network or a disk, which may take longer.
RETRY_SECONDS = 3.0
OS_ERROR_RETRY_SECONDS = 30.0
FIRST_RETRY_DELAY = 0.05
# A batch that differs from the processes' is loaded this often, to tell a change from chance.
CONFIRMING_LOADS = 16
# New processes would share any file that a row has opened in the script's process, so none are started.
DATA_SET_CHANGED = (
    "the data set gives other rows here than in the loader's processes, which copied it when the loop began, so this "
    "worker now loads its rows itself, as with num_workers=0"
)

Collate = Callable[[list[Any]], Any]
# A step and one of its shards.
ShardKey = tuple[int, int]


def to_device(batch: Any, device: torch.device | None) -> Any:
    if device is None or device.type == "cpu":
        return batch
    if isinstance(batch, torch.Tensor):
        return batch.to(device, non_blocking=True)
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        # A named tuple is built from an iterable by `_make`.
        return getattr(batch, "_make", type(batch))(to_device(value, device) for value in batch)
    return batch


def _checksum_input(row: Any, reads_attributes: bool = False) -> Iterator[bytes]:
    """Yields the bytes that identify a row. Floats are rounded, since their last bits may depend on the CPU."""
    if isinstance(row, torch.Tensor):
        values = row.detach().cpu().to_dense()
        yield repr(tuple(row.shape)).encode()
        yield (values.bfloat16().float() if row.is_floating_point() else values).numpy().tobytes()
    elif isinstance(row, np.ndarray | np.generic) and row.dtype.kind in "biuf":
        yield from _checksum_input(torch.from_numpy(np.array(row)))
    elif isinstance(row, Mapping | tuple | list):
        for part in row.items() if isinstance(row, Mapping) else row:
            yield from _checksum_input(part, reads_attributes)
    elif reads_attributes and hasattr(row, "__dict__"):
        yield from _checksum_input(list(vars(row).values()))
    else:
        yield (repr(row) if isinstance(row, str | bytes | int | float) else type(row).__name__).encode()


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """A loader's processes have one thread each, and the bits of a sum may depend on that."""
    threads = torch.get_num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


def _with_retries(load: Callable[[], Any]) -> Any:
    started = time.monotonic()
    delay = FIRST_RETRY_DELAY
    while True:
        try:
            return load()
        except Exception as error:
            limit = OS_ERROR_RETRY_SECONDS if isinstance(error, OSError) else RETRY_SECONDS
            remaining = started + limit - time.monotonic()
            if remaining <= 0:
                error.add_note(f"Loading these rows was tried for {limit:g} s.")
                raise
            if delay == FIRST_RETRY_DELAY:
                print(f"warning: loading raised {error!r}, and is tried again for {limit:g} s", file=sys.stderr)
        time.sleep(min(delay, remaining))
        delay *= 2


class BatchSource(Dataset[Any]):
    """Collates chosen rows of a map-style data set. `name` is the argument that errors blame."""

    def __init__(self, name: str, dataset: Any, collate: Collate | None) -> None:
        if isinstance(dataset, DataLoader):
            raise Unsupported(
                f"{name} is a DataLoader; pass its data set, and settings such as batch_size as arguments"
            )
        is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if isinstance(dataset, IterableDataset) or not is_map_style:
            raise Unsupported(
                f"{name} is a {type(dataset).__name__}, and must be a map-style data set, with __len__ and "
                "__getitem__, so that any worker can load any row"
            )
        if not len(dataset):
            raise Unsupported(f"{name} has no rows")
        self.dataset = dataset
        self.collate = collate
        self.row_count = len(dataset)

    def load_once(self, rows: Sequence[int], seed: int) -> Any:
        if type(self.dataset) is TensorDataset and not self.collate:
            index = torch.from_numpy(np.array(rows))
            return [tensor.index_select(0, index.to(tensor.device)) for tensor in self.dataset.tensors]
        seed_all(seed)
        with _one_thread():
            get_items = getattr(self.dataset, "__getitems__", None)
            samples = get_items(rows) if get_items else [self.dataset[row] for row in rows]
            return (self.collate or default_collate)(samples)

    def load(self, rows: Sequence[int], seed: int) -> Any:
        return _with_retries(lambda: self.load_once(rows, seed))

    def __getitem__(self, request: tuple[list[int], int]) -> Any:
        """A loader's process calls this. It returns None after an error, which the script's own attempt reports."""
        try:
            return self.load_once(*request)
        except Exception:
            return None

    def facts(self, name: str) -> dict[str, str]:
        """Returns what identifies the data. A row that raises is not reported here, but when the run reaches it."""
        rows = sorted({index * (self.row_count - 1) // (CHECKSUM_ROWS - 1) for index in range(CHECKSUM_ROWS)})
        collated = rows[:: CHECKSUM_ROWS // COLLATED_CHECKSUM_ROWS]
        return {
            f"the length of {name}": str(self.row_count),
            f"the checksum of some rows of {name}": _stable_checksum(rows, self.dataset.__getitem__),
            f"the checksum of a batch of {name}": _stable_checksum([0], lambda seed: self.load_once(collated, seed)),
        }


def _stable_checksum(keys: list[int], load: Callable[[int], Any]) -> str:
    def load_unless_broken(key: int) -> bytes:
        seed_all(key)
        try:
            return b"".join(_checksum_input(load(key)))
        except OSError:
            raise
        except Exception:
            return b"raises"

    def checksum() -> str:
        digest = hashlib.sha256()
        for key in keys:
            digest.update(_with_retries(lambda key=key: load_unless_broken(key)))  # type: ignore[misc]
        return digest.hexdigest()[:12]

    # Rows that come from a generator which Shoal does not seed cannot be compared.
    return first if (first := checksum()) == checksum() else "different each time"


def _prepare_loader_process(_index: int) -> None:
    # The script finishes its step after one of these signals, and needs its rows for that.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def exit_with_script() -> None:
        # This process has copies of the script's sockets, so the run sees the script's death only once it is gone too.
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    threading.Thread(target=exit_with_script, daemon=True).start()


def _unchanged(value: Any) -> Any:
    return value


class ShardLoader:
    """Loads the shards of a run's steps. It expects each step to bring the same shards as the one before."""

    def __init__(self, source: BatchSource, schedule: Schedule, num_workers: int, device: torch.device | None) -> None:
        self._source = source
        self._schedule = schedule
        self._device = device
        self._step = 0
        self._expected_shards: Sequence[int] = range(schedule.shards)
        # The shards that have been requested from the processes, in the order in which they will arrive.
        self._requested: deque[ShardKey] = deque()
        self._loaded: dict[ShardKey, Any] = {}
        # Whether steps have several passes, so that a batch is worth keeping until the step ends.
        self._keeps_batches = False
        self._prefetched: Iterator[Any] | None = None
        # The latest epoch in which a batch from the processes has been compared with this process's own.
        self._compared_epoch: int | None = None
        # Rows that come from a generator which Shoal does not seed cannot be compared.
        self._has_own_randomness = False
        if num_workers:
            loader = DataLoader(
                source,
                batch_size=None,
                sampler=self._requests(),
                num_workers=num_workers,
                collate_fn=_unchanged,
                pin_memory=device is not None and device.type == "cuda",
                worker_init_fn=_prepare_loader_process,
                prefetch_factor=max(2, -(-schedule.shards // num_workers)),
                generator=torch.Generator(),
            )
            self._prefetched = iter(loader)

    def close(self) -> None:
        """Ends the processes."""
        self._prefetched = None
        self._loaded.clear()

    def expect(self, shards: Sequence[int]) -> None:
        self._expected_shards = shards or [0]

    def keep_batches(self) -> None:
        self._keeps_batches = True

    def _request(self, step: int, shard: int) -> tuple[list[int], int]:
        return self._schedule.shard_rows(step, shard), derive_seed(self._schedule.seed, "load", step, shard)

    def _requests(self) -> Iterator[tuple[list[int], int]]:
        step = 0
        while (step := max(step, self._step) + 1) <= self._schedule.total_steps:
            for shard in self._expected_shards:
                if self._schedule.shard_size(step, shard):
                    self._requested.append((step, shard))
                    yield self._request(step, shard)

    def load(self, step: int, shard: int) -> Any:
        """Returns the shard's batch. This may reseed the global generators."""
        return to_device(self._take(step, shard, keeps_copy=self._keeps_batches), self._device)

    def preview(self, step: int) -> Any:
        """Returns a copy of the first batch that this worker expects in a step. This may reseed the generators."""
        shard = self._expected_shards[0]
        return self._take(step, shard if self._schedule.shard_size(step, shard) else 0, keeps_copy=True)

    def _take(self, step: int, shard: int, keeps_copy: bool) -> Any:
        key = (step, shard)
        if step != self._step:
            self._step = step
            self._loaded = {other: batch for other, batch in self._loaded.items() if other[0] >= step}
        while (
            self._prefetched is not None
            and self._requested
            and (key in self._requested or self._requested[0][0] < step)
        ):
            self._loaded[self._requested.popleft()] = next(self._prefetched)
        batch = self._loaded.pop(key, None)
        if batch is not None and self._prefetched is not None and self._is_outdated(batch, step, shard):
            print(f"warning: {DATA_SET_CHANGED}", file=sys.stderr)
            self.close()
            batch = None
        if batch is None:
            batch = self._source.load(*self._request(step, shard))
        if keeps_copy:
            # The script may change its batch in place.
            self._loaded[key] = copy.deepcopy(batch)
        return batch

    def _is_outdated(self, batch: Any, step: int, shard: int) -> bool:
        """Checks once in an epoch whether the script has changed its data set since the processes copied it."""
        epoch = self._schedule.epoch(step)
        if epoch == self._compared_epoch or self._has_own_randomness:
            return False
        self._compared_epoch = epoch

        def identity(loaded: Any) -> list[bytes]:
            return list(_checksum_input(loaded, reads_attributes=True))

        own_loads = (identity(self._source.load_once(*self._request(step, shard))) for _ in range(CONFIRMING_LOADS))
        try:
            own = next(own_loads)
            if own == identity(batch):
                return False
            self._has_own_randomness = any(again != own for again in own_loads)
            return not self._has_own_randomness
        except Exception:
            return False
