"""Which rows each step and each of its shards has."""

import itertools
import operator
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import BatchSampler

from shoal._loop.seeds import derive_seed, seed_all
from shoal._native import hash_bytes, rows_at
from shoal.errors import Unsupported

MAX_EPOCHS = 1_000_000
# A sampler's order is held in memory, with 8 bytes for each row.
MAX_SAMPLED_ROWS = 1 << 30


def balanced_part(total: int, parts: int, index: int) -> range:
    """Cuts `range(total)` into parts, of which the first have one item more than the rest, and returns one of them."""
    size, remainder = divmod(total, parts)
    return range(index * size + min(index, remainder), (index + 1) * size + min(index + 1, remainder))


class Schedule:
    """Steps are numbered from 1, and epochs from 0. A step never crosses an epoch's end."""

    def __init__(self, rows: int, *, batch_size: int, shards: int, seed: int, drop_last: bool, sampler: Any) -> None:
        self.batch_size = batch_size
        self.shards = shards
        self.seed = seed
        self._sampler = sampler
        self._sampled: dict[int, NDArray[np.int64]] = {}
        if sampler is not None:
            _check_sampler("sampler", sampler)
        self._order_length = rows if sampler is None else len(sampler)
        self.epoch_rows = self._order_length - (self._order_length % batch_size if drop_last else 0)
        if not self.epoch_rows:
            raise Unsupported(f"an epoch has {self._order_length} rows, which make no batch of {batch_size}")
        self.epoch_steps = -(-self.epoch_rows // batch_size)
        self.epochs = 1
        self.max_steps: int | None = None

    def set_length(self, epochs: int | None, max_steps: int | None) -> None:
        self.epochs = epochs or min(-(-(max_steps or 1) // self.epoch_steps), MAX_EPOCHS)
        self.max_steps = max_steps

    @property
    def total_steps(self) -> int:
        steps = self.epochs * self.epoch_steps
        return min(steps, self.max_steps or steps)

    def epoch(self, step: int) -> int:
        return (step - 1) // self.epoch_steps

    def index_in_epoch(self, step: int) -> int:
        return (step - 1) % self.epoch_steps

    def _positions(self, step: int) -> range:
        start = self.index_in_epoch(step) * self.batch_size
        return range(start, min(start + self.batch_size, self.epoch_rows))

    def step_rows(self, step: int) -> int:
        return len(self._positions(step))

    def shard_size(self, step: int, shard: int) -> int:
        return len(balanced_part(self.step_rows(step), self.shards, shard))

    def shard_rows(self, step: int, shard: int) -> list[int]:
        """Returns the rows' indices in the data set. With a sampler, this may reseed the global generators."""
        positions = self._positions(step)
        part = balanced_part(len(positions), self.shards, shard)
        start = positions.start + part.start
        if self._sampler is None:
            return rows_at(self._order_length, self.seed, self.epoch(step), start, start + len(part))
        return list(self.sampled_order(self.epoch(step))[start : start + len(part)].tolist())

    def facts(self) -> dict[str, str]:
        facts = {"the number of rows in an epoch": str(self.epoch_rows)}
        if self._sampler is not None:
            first_batch = self.sampled_order(0)[: self.batch_size]
            facts["the checksum of the sampler's first batch"] = hash_bytes(first_batch.view(np.uint8))[:12]
        return facts

    def sampled_order(self, epoch: int) -> NDArray[np.int64]:
        """Returns what the sampler yields in an epoch, as far as the run can come."""
        if epoch not in self._sampled:
            self._sampled = {other: order for other, order in self._sampled.items() if abs(other - epoch) == 1}
            self._sampled[epoch] = self._sample(epoch)
        return self._sampled[epoch]

    def _sample(self, epoch: int) -> NDArray[np.int64]:
        _begin_epoch(self._sampler, self.seed, epoch)
        # A sampler may be nearly endless, for a run that `max_steps` ends.
        length = min(self._order_length, self.total_steps * self.batch_size)
        if length > MAX_SAMPLED_ROWS:
            raise Unsupported(f"sampler has {length} rows, and the limit is {MAX_SAMPLED_ROWS}; pass a lower max_steps")
        rows = itertools.islice(self._sampler, length + (length == self._order_length))
        try:
            order = np.fromiter(map(operator.index, rows), np.int64)
        except TypeError as error:
            raise Unsupported(f"sampler must yield the indices of single rows, and not batches ({error})") from error
        if len(order) != length:
            raise Unsupported(
                f"sampler has the length {self._order_length}, and yields another number in epoch {epoch}"
            )
        return order


class BatchSchedule(Schedule):
    """Each shard is one batch of a batch sampler. If those are of uneven sizes, the steps' sizes are estimates."""

    def __init__(self, rows: int, batch_sampler: Any, *, shards: int, seed: int) -> None:
        _check_sampler("batch_sampler", batch_sampler)
        self._batch_sampler = batch_sampler
        self._epoch_batches = len(batch_sampler)
        if not self._epoch_batches:
            raise Unsupported("batch_sampler has no batches; with drop_last, the data must fill at least one")
        shard_rows = getattr(batch_sampler, "batch_size", None) or -(-rows // self._epoch_batches)
        rows = shard_rows * self._epoch_batches
        if type(batch_sampler) is BatchSampler:
            rows = min(rows, len(batch_sampler.sampler))  # type: ignore[arg-type]
        super().__init__(rows, batch_size=shard_rows * shards, shards=shards, seed=seed, drop_last=False, sampler=None)
        # For each epoch at hand, all of its rows, and the place in them at which each batch starts.
        self._batches: dict[int, tuple[NDArray[np.int64], NDArray[np.int64]]] = {}

    def shard_size(self, step: int, shard: int) -> int:
        """This may reseed the global generators."""
        return len(self._batch(step, shard))

    def shard_rows(self, step: int, shard: int) -> list[int]:
        return list(self._batch(step, shard).tolist())

    def facts(self) -> dict[str, str]:
        return {
            "the number of batches in an epoch": str(self._epoch_batches),
            "the checksum of the sampler's first batch": hash_bytes(self._batch(1, 0).view(np.uint8))[:12],
        }

    def _batch(self, step: int, shard: int) -> NDArray[np.int64]:
        epoch = self.epoch(step)
        if epoch not in self._batches:
            self._batches = {other: kept for other, kept in self._batches.items() if abs(other - epoch) == 1}
            self._batches[epoch] = self._sample_batches(epoch)
        order, starts = self._batches[epoch]
        index = self.index_in_epoch(step) * self.shards + shard
        return order[starts[index] : starts[index + 1]] if index + 1 < len(starts) else order[:0]

    def _sample_batches(self, epoch: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        _begin_epoch(self._batch_sampler, self.seed, epoch)
        count = min(self._epoch_batches, self.total_steps * self.shards)
        order = array("q")
        starts = array("q", [0])
        for batch in itertools.islice(self._batch_sampler, count + (count == self._epoch_batches)):
            try:
                order.extend(map(operator.index, batch))
            except TypeError as error:
                raise Unsupported(f"batch_sampler must yield lists of the rows' indices ({error})") from error
            if not starts[-1] < len(order) <= MAX_SAMPLED_ROWS:
                raise Unsupported(f"batch_sampler yields an empty batch, or over {MAX_SAMPLED_ROWS} rows in an epoch")
            starts.append(len(order))
        if len(starts) - 1 != count:
            problem = f"has the length {self._epoch_batches}, and yields another number in epoch {epoch}"
            raise Unsupported(f"batch_sampler {problem}")
        return np.frombuffer(order, np.int64), np.frombuffer(starts, np.int64)


def _with_inner_samplers(sampler: Any) -> Iterator[Any]:
    """Yields a sampler, and each one that it wraps."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def _begin_epoch(outermost: Any, run_seed: int, epoch: int) -> None:
    seed = derive_seed(run_seed, "sampler", epoch)
    seed_all(seed)
    for sampler in _with_inner_samplers(outermost):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        if hasattr(getattr(sampler, "generator", None), "manual_seed"):
            sampler.generator.manual_seed(seed)


def _check_sampler(name: str, outermost: Any) -> None:
    if not (hasattr(outermost, "__len__") and hasattr(outermost, "__iter__")):
        raise Unsupported(f"{name} is a {type(outermost).__name__}, and must have a length and be iterable")
    for sampler in _with_inner_samplers(outermost):
        if getattr(sampler, "num_replicas", 1) > 1:
            raise Unsupported(
                f"sampler is a {type(sampler).__name__} for one rank; Shoal divides the rows, so leave it out"
            )
