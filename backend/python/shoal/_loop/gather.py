"""`run.gather`: a function's results for all rows of a data set, computed by all replicas and given to each."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shoal._loop.encoding import pack, unpack
from shoal._loop.loading import BatchSource, to_device
from shoal._loop.membership import Membership
from shoal._loop.schedule import balanced_part
from shoal._loop.seeds import derive_seed, seed_all
from shoal._loop.state import TrainingState
from shoal.client import Json
from shoal.errors import Unsupported

MAX_RESULT_BYTES = 1 << 30
# The results cross the server in passes of about this size.
PASS_BYTES = 64 << 20


@dataclass
class Gathering:
    source: BatchSource
    function: Callable[[Any], Any]
    batch_size: int
    shards: int
    seed: int
    device: torch.device | None

    def run(self, state: TrainingState, membership: Membership, next_point: Callable[[], Json | None]) -> Any:
        """`next_point` returns the place in the loop of each further pass, or None outside a step."""
        batches = -(-self.source.row_count // self.batch_size)
        results: list[Any] = []
        size = 0
        with evaluating(state):
            while len(results) < batches:
                # The first pass has one batch, which shows how large the results are.
                count = max(1, PASS_BYTES * len(results) // size) if size else 1
                wanted = range(len(results), min(len(results) + count, batches))
                layout = f"of {self.source.row_count} rows"
                shared, shared_bytes = share(wanted, self._compute, self.shards, membership, next_point(), layout)
                results += shared
                size += shared_bytes
                _check_size(size)
        return _joined(results, "the result")

    def _compute(self, batch: int) -> Any:
        rows = range(batch * self.batch_size, min((batch + 1) * self.batch_size, self.source.row_count))
        loaded = self.source.load(list(rows), derive_seed(self.seed, "gather load", batch))
        seed_all(derive_seed(self.seed, "gather", batch))
        return _as_plain(self.function(to_device(loaded, self.device)))


def share(
    batches: range, compute: Callable[[int], Any], shards: int, membership: Membership, point: Json | None, layout: str
) -> tuple[list[Any], int]:
    """Returns `compute(batch)` for each batch, from one pass in which the replicas divide them, and the results' size.

    `layout` describes the data, and must be the same in every replica. Without a `point`, this one computes them all.
    """
    notes: dict[int, bytes] = {}

    def note(shard: int) -> bytes:
        if shard not in notes:
            results = [compute(batches[at]) for at in balanced_part(len(batches), shards, shard)]
            notes[shard] = pack(results, "result") if results else b""
            _check_size(sum(map(len, notes.values())))
        return notes[shard]

    committed = None
    if point:
        shape = {"kind": "gather", "rows": len(batches), "values": 0, "layout": layout}
        membership.report_pass(point, shape)
        if membership.await_pass(point, shape):
            committed = _answer_tasks(membership, note)
    whole = committed or [note(shard) for shard in range(shards)]
    return [result for each in whole if each for result in unpack(each)], sum(map(len, whole))


def _answer_tasks(membership: Membership, note: Callable[[int], bytes]) -> list[bytes] | None:
    """Returns every shard's note, or None if the replica has lost its group."""
    while (message := membership.next_in_pass())["type"] != "lost":
        if message["type"] == "commit":
            return list(message["attachment"].notes)
        if message["type"] == "task":
            task = message["attachment"]
            started = time.perf_counter()
            shards = range(task.pieces[0][0], task.pieces[-1][1])
            answers = [note(shard) for shard in shards if membership.link.is_wanted(task)]
            if len(answers) == len(shards):
                membership.link.answer(task, answers, time.perf_counter() - started)
            else:
                membership.link.skip(task)
    return None


def _check_size(size: int) -> None:
    if size > MAX_RESULT_BYTES:
        raise Unsupported("gather's results take more than 1 GiB; return less for each row, such as its argmax")


@contextlib.contextmanager
def evaluating(state: TrainingState) -> Iterator[None]:
    modes = [(module, module.training) for _, module in state.submodules()]
    try:
        for root in state.modules.values():
            root.eval()
        with torch.no_grad():
            yield
    finally:
        # A module may do more in `train` than set its flag.
        for root in state.modules.values():
            root.train(next(training for module, training in modes if module is root))
        for module, training in modes:
            module.training = training


def _as_plain(result: Any) -> Any:
    """Returns the result with each tensor in host memory of its own."""
    if isinstance(result, Tensor):
        return result.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    if isinstance(result, np.ndarray | np.number | int | float):
        return torch.from_numpy(np.array(result))
    if isinstance(result, Mapping):
        return {key: _as_plain(value) for key, value in result.items()}
    if isinstance(result, list) and _has_one_value_a_row(result):
        return result
    if isinstance(result, tuple | list):
        return (tuple if isinstance(result, tuple) else list)(map(_as_plain, result))
    kinds = "tensors, lists of strings, or tuples, lists and dicts of them"
    raise Unsupported(f"gather's function returned a {type(result).__name__}, and must return {kinds}")


def _has_one_value_a_row(values: list[Any]) -> bool:
    return all(type(value) in (str, int, float, bool) for value in values)


def _joined(parts: list[Any], path: str) -> Any:
    """Joins the batches' results along their first dimension. A single number for each batch makes one row."""
    first = parts[0]
    if any(type(part) is not type(first) for part in parts):
        raise Unsupported(f"gather's function must return the same kind of value for every batch, and {path} differs")
    if isinstance(first, Tensor):
        if len({part.shape[1:] for part in parts}) > 1:
            raise Unsupported(f"{path} of gather's function has rows of different shapes; pad them to one size")
        return torch.cat([torch.atleast_1d(part) for part in parts])  # type: ignore[no-untyped-call]
    if isinstance(first, list) and all(map(_has_one_value_a_row, parts)):
        return [value for part in parts for value in part]
    keys = list(first) if isinstance(first, dict) else list(range(len(first)))
    if any(len(part) != len(first) or (isinstance(part, dict) and part.keys() != first.keys()) for part in parts):
        raise Unsupported(f"gather's function must return the same keys for every batch, and those of {path} differ")
    joined = [_joined([part[key] for part in parts], f"{path}[{key!r}]") for key in keys]
    return dict(zip(keys, joined, strict=True)) if isinstance(first, dict) else type(first)(joined)
