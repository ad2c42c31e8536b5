"""Which rows each step and each of its shards has."""

import itertools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
            _check_sampler(sampler)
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
        seed = derive_seed(self.seed, "sampler", epoch)
        seed_all(seed)
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        if hasattr(getattr(self._sampler, "generator", None), "manual_seed"):
            self._sampler.generator.manual_seed(seed)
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


def _check_sampler(sampler: Any) -> None:
    if not (hasattr(sampler, "__len__") and hasattr(sampler, "__iter__")):
        raise Unsupported(f"sampler is a {type(sampler).__name__}, and must have a length and be iterable")
    if getattr(sampler, "num_replicas", 1) > 1:
        raise Unsupported(
            f"sampler is a {type(sampler).__name__} for one rank; Shoal divides the rows, so leave it out"
        )
