"""Starts every shard of a pass from the same state, and combines what the shards have done to its buffers.

Running statistics are averaged, and their counters advance as for one batch. Any other value is kept if all shards
agree on it. Every other change inside a pass would make the model depend on who computed what, and is refused.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from shoal._loop.state import TrainingState
from shoal._loop.tensors import checksum, hash_tensor
from shoal.client import Json
from shoal.errors import Unsupported

# A larger buffer is compared by its values only in a careful pass, or once it has been seen to change.
SMALL_BUFFER_VALUES = 1 << 16
RULE = "code inside `for batch in step` runs once for each shard, on any worker"


@dataclass
class GuardSettings:
    """What lasts from one pass to the next."""

    # The patterns of the names of the buffers that the script wants the mean of.
    averaged: Sequence[str]
    # The names of the buffers that have changed in an earlier pass.
    changing: set[str] = field(default_factory=set)


class _Buffer:
    """A module's buffer, which the script may change in place or replace."""

    def __init__(self, name: str, module: nn.Module, key: str) -> None:
        self.name = name
        self._buffers = module._buffers
        self._key = key
        self.original = module._buffers[key]
        self.version = 0
        self.saved: Tensor | None = None

    @property
    def current(self) -> Tensor | None:
        return self._buffers.get(self._key)

    def bind(self, tensor: Tensor | None) -> None:
        self._buffers[self._key] = tensor


class _BufferGroup:
    """Buffers of one type and device, which are read and written as one flat tensor."""

    def __init__(self, buffers: list[_Buffer]) -> None:
        self._buffers = buffers
        self._tensors = [buffer.original for buffer in buffers if buffer.original is not None]
        self.before = torch.cat([tensor.reshape(-1) for tensor in self._tensors])
        self._before_parts = self._split(self.before)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([tensor.numel() for tensor in self._tensors])  # type: ignore[no-untyped-call]
        return [
            part if like.ndim == 1 else part.view(like.shape) for part, like in zip(parts, self._tensors, strict=True)
        ]

    def read(self) -> Tensor:
        parts = []
        for buffer, like in zip(self._buffers, self._tensors, strict=True):
            current = buffer.current
            if current is None or (current is not like and current.shape != like.shape):
                raise Unsupported(f"a pass changes the shape of {buffer.name}, so its shards' values have no mean")
            parts.append(current if current.ndim == 1 else current.reshape(-1))
        return torch.cat(parts)

    def write(self, flat: Tensor | None = None) -> None:
        """Gives the buffers these values, or else those that they had before the pass."""
        for buffer in self._buffers:
            buffer.bind(buffer.original)
        torch._foreach_copy_(self._tensors, self._before_parts if flat is None else self._split(flat))


def _grouped(buffers: list[_Buffer]) -> list[_BufferGroup]:
    groups: dict[object, list[_Buffer]] = {}
    for buffer in buffers:
        assert buffer.original is not None
        groups.setdefault((buffer.original.device, buffer.original.dtype), []).append(buffer)
    return [_BufferGroup(group) for group in groups.values()]


def _is_same(tensor: Tensor | None, other: Tensor | None) -> bool:
    if tensor is None or other is None or (tensor.shape, tensor.dtype) != (other.shape, other.dtype):
        return tensor is other
    # A NaN is not equal to itself.
    return torch.equal(tensor, other) or checksum(tensor) == checksum(other)


def _identity(tensor: Tensor | None) -> str:
    return "none" if tensor is None else f"{tensor.dtype} {list(tensor.shape)} {hash_tensor(tensor)}"


class PassGuard:
    """A careful pass compares all values in its first shard. Others trust the version counters of large tensors."""

    @torch.no_grad()
    def __init__(
        self, state: TrainingState, parameters: Mapping[str, Tensor], settings: GuardSettings, is_careful: bool
    ) -> None:
        self._state = state
        self._settings = settings
        self._parameters = parameters
        self._parameter_data = [(each.detach(), each._version) for each in parameters.values()]
        self._checksums = [checksum(each) for each in parameters.values()] if is_careful else None
        self._plain_values = state.capture_plain_values() if is_careful else None
        # What the latest shard has made of each tensor that is kept if all shards agree.
        self._proposed: dict[str, Tensor | None] = {}
        # Whether a change could not be undone, so that the state is no longer the run's.
        self.is_spoilt = False

        statistics = []
        counters = []
        self._others: list[_Buffer] = []
        for prefix, module in state.submodules():
            for key, tensor in module._buffers.items():
                buffer = _Buffer(prefix + key, module, key)
                is_norms = tensor is not None and isinstance(module, _NormBase)
                if is_norms and key == "num_batches_tracked":
                    counters.append(buffer)
                elif (is_norms and key in ("running_mean", "running_var")) or self._is_averaged(buffer):
                    statistics.append(buffer)
                else:
                    self._others.append(buffer)
                    if tensor is not None:
                        buffer.version = tensor._version
                        if is_careful or tensor.numel() <= SMALL_BUFFER_VALUES or buffer.name in settings.changing:
                            buffer.saved = tensor.clone()
        self._statistics = _grouped(statistics)
        self._counters = _grouped(counters)

    def _is_averaged(self, buffer: _Buffer) -> bool:
        is_float = buffer.original is not None and buffer.original.is_floating_point()
        return is_float and any(fnmatchcase(buffer.name, pattern) for pattern in self._settings.averaged)

    def statistics(self) -> list[Tensor]:
        """Returns each group of averaged buffers as it was before the pass."""
        return [group.before for group in self._statistics]

    @torch.no_grad()
    def end_shard(self) -> tuple[list[Tensor], Json]:
        """Undoes a shard's changes. Returns those of the statistics, and a note of the others."""
        self._proposed = {}
        self._check_parameters()
        self._check_plain_values()
        deltas = [group.read().float() - group.before.float() for group in self._statistics]
        counts = [(group.read() - group.before).tolist() for group in self._counters]
        for buffer in self._others:
            if self._has_changed(buffer):
                self._settings.changing.add(buffer.name)
                self._proposed[buffer.name] = None if buffer.current is None else buffer.current.clone()
        self.restore()
        return deltas, {"counts": counts, "changed": {name: _identity(value) for name, value in self._proposed.items()}}

    def _has_changed(self, buffer: _Buffer) -> bool:
        if buffer.original is None or buffer.saved is not None:
            return not _is_same(buffer.current, buffer.saved)
        if buffer.original._version != buffer.version:
            raise self._spoilt(f"a pass has begun to change {buffer.name} in place; change it outside the pass")
        return buffer.current is not buffer.original and not _is_same(buffer.current, buffer.original)

    def _check_parameters(self) -> None:
        checksums = self._checksums
        self._checksums = None
        for index, (name, parameter) in enumerate(self._parameters.items()):
            data, version = self._parameter_data[index]
            if parameter._version != version or (checksums and checksum(data) != checksums[index]):
                remedy = "change it after optimizer.step(), in place of an option such as Embedding's max_norm"
                raise self._spoilt(f"the pass changes {name} in place; {remedy}")
            if parameter.data_ptr() == data.data_ptr():
                continue
            if _is_same(parameter, data):
                # The same values have moved, as they do in an LSTM's `flatten_parameters`.
                self._parameter_data[index] = (parameter.detach(), version)
            else:
                self._proposed[name] = parameter.detach()

    def _check_plain_values(self) -> None:
        if self._plain_values is None:
            return
        before = self._plain_values
        self._plain_values = None
        for name, value in self._state.capture_plain_values().items():
            if value != before[name]:
                raise self._spoilt(
                    f"the pass changes state[{name!r}]; change it after the pass, where step.loss is known"
                )

    def _spoilt(self, problem: str) -> Unsupported:
        self.is_spoilt = True
        return Unsupported(f"{problem}, since {RULE}")

    @torch.no_grad()
    def restore(self) -> None:
        """Puts back what the state was before the pass."""
        for group in (*self._statistics, *self._counters):
            group.write()
        for buffer in self._others:
            buffer.bind(buffer.original)
            if buffer.original is not None and buffer.saved is not None and not _is_same(buffer.original, buffer.saved):
                buffer.original.resize_(buffer.saved.shape).copy_(buffer.saved)
        for parameter, (data, _) in zip(self._parameters.values(), self._parameter_data, strict=True):
            if parameter.data_ptr() != data.data_ptr():
                parameter.data = data

    @torch.no_grad()
    def commit(self, mean_deltas: Sequence[Tensor], notes: Sequence[Json]) -> None:
        """Applies the pass. `notes` has one for each shard with rows, and this replica must have computed one."""
        agreed = notes[0]["changed"]
        for note in notes:
            if note["changed"] != agreed:
                name = next(name for name in agreed | note["changed"] if agreed.get(name) != note["changed"].get(name))
                raise Unsupported(
                    f"the pass changes {name}, and its shards disagree on the new value, since {RULE}; change it "
                    "outside the pass, or name it in join's average_buffers if the shards' mean is right for it"
                )
        for group, delta in zip(self._statistics, mean_deltas, strict=True):
            group.write(group.before.float() + delta.to(group.before.device))
        for index, group in enumerate(self._counters):
            counts = [max(counts) for counts in zip(*(note["counts"][index] for note in notes), strict=True)]
            group.write(group.before + group.before.new_tensor(counts))
        buffers = {buffer.name: buffer for buffer in self._others} if self._proposed else {}
        for name, value in self._proposed.items():
            target = buffers[name].original if name in buffers else self._parameters[name]
            if target is not None and value is not None and (target.shape, target.dtype) == (value.shape, value.dtype):
                target.copy_(value)
            elif name in buffers:
                buffers[name].bind(value)
