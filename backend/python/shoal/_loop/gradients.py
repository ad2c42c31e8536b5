"""The arithmetic of a pass: each shard's gradient is cast to f32 and multiplied by its weight, those are added along
the tree, and the root is divided once. Every operation is rounded by itself.

The pass's vector is a row of *slots*, each for one parameter or one group of running statistics. A *piece* maps the
slots that some of its shards have used to their sums.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from shoal import _native

# A finished subtree moves to the host if its GPU has room for fewer than this many more of its size.
MIN_FREE_PIECES = 2


class Term:
    """One slot of a piece. Its values are still to be multiplied by `weight`, which saves a pass over the memory."""

    __slots__ = ("values", "weight")

    def __init__(self, values: Tensor, weight: float) -> None:
        self.values = values.detach().float().contiguous()
        self.weight = weight

    def array(self) -> NDArray[Any]:
        return self.values.numpy().reshape(-1)

    def weighted(self, device: torch.device) -> Tensor:
        """Returns the product, on a GPU, in the term's own memory."""
        values = self.values.to(device, non_blocking=True)
        return values if self.weight == 1 else values.mul_(self.weight)


Piece = dict[int, Term]
# An offset in the pass's vector, the values from there on, and their weight.
Segment = tuple[int, NDArray[Any], float]


def halves(start: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the children of a node of the tree, which splits at the largest power of two below its length."""
    middle = start + (1 << (end - start - 1).bit_length() - 1)
    return (start, middle), (middle, end)


def add(left: Piece, right: Piece) -> Piece:
    """Returns the sum, in the memory of the two pieces."""
    on_host = []
    for slot, other in right.items():
        term = left.setdefault(slot, other)
        if term is other:
            continue
        if term.values.is_cpu and other.values.is_cpu:
            on_host.append((term.array(), term.weight, other.array(), other.weight))
        else:
            device = other.values.device if term.values.is_cpu else term.values.device
            term.values = term.weighted(device).add_(other.weighted(device))
        term.weight = 1.0
    _native.add_weighted(on_host)
    return left


def move_to_host(piece: Piece) -> None:
    """Copies what is on a GPU to pinned memory, in the order of the script's own stream."""
    devices = {term.values.device for term in piece.values() if not term.values.is_cpu}
    for term in piece.values() if devices else ():
        term.values = term.values.to("cpu", non_blocking=True)
    for device in devices:
        torch.cuda.current_stream(device).record_event().synchronize()


def spill_if_short(piece: Piece) -> None:
    """Call this on a piece that waits while its sibling is computed."""
    device = next((term.values.device for term in piece.values() if term.values.is_cuda), None)
    if device is not None:
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        size = sum(term.values.nbytes for term in piece.values())
        if cached < MIN_FREE_PIECES * size and torch.cuda.mem_get_info(device)[0] + cached < MIN_FREE_PIECES * size:
            move_to_host(piece)


def divide(root: Piece, divisors: Sequence[float]) -> tuple[dict[int, Tensor], bool]:
    """Returns each slot's mean, in the root's own memory, and whether all of them are finite."""
    on_host = []
    checks = []
    for slot, term in root.items():
        if term.values.is_cpu:
            on_host.append((term.array(), term.weight, divisors[slot]))
        else:
            device = term.values.device
            # On a GPU, a division by a Python number is a multiplication by its reciprocal.
            divisor = torch.full((), divisors[slot], dtype=torch.float32, device=device)
            checks.append(term.weighted(device).div_(divisor).isfinite().all())
    is_finite = _native.multiply_and_divide(on_host) and all(checks)
    return {slot: term.values for slot, term in root.items()}, is_finite


class Layout:
    """Where each slot lies in the pass's vector. `tensors` has one of the slot's shape, on the slot's device."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self.offsets = list(itertools.accumulate((tensor.numel() for tensor in tensors), initial=0))
        self.length = self.offsets[-1]
        self.blocks = range(-(-self.length // _native.BLOCK_VALUES))

    def segments(self, piece: Piece) -> list[Segment]:
        """Returns a piece in the form in which it is pushed, and moves it to the host for that."""
        move_to_host(piece)
        return [(self.offsets[slot], term.array(), term.weight) for slot, term in sorted(piece.items())]

    def take_sum(
        self, link: _native.Link, committed: _native.Round, used: Sequence[int], divisors: Sequence[float], spare: Piece
    ) -> tuple[dict[int, Tensor], bool]:
        """Like `divide`, for the sum that the slices have sent. It reuses the memory of `spare`."""
        means = {}
        for slot in used:
            like = self._tensors[slot]
            if slot in spare and spare[slot].values.is_cpu:
                means[slot] = spare[slot].values
            else:
                means[slot] = torch.empty(like.shape, dtype=torch.float32, device="cpu", pin_memory=like.is_cuda)
        parts = [(self.offsets[slot], mean.numpy().reshape(-1), divisors[slot]) for slot, mean in means.items()]
        return means, link.take_sum(committed, parts)


def set_gradient(parameter: Tensor, mean: Tensor) -> None:
    """Gives a parameter a gradient of its own type, device and strides."""
    if mean.dtype != parameter.dtype or mean.device != parameter.device or mean.stride() != parameter.stride():
        mean = torch.empty_like(parameter).copy_(mean, non_blocking=True)
    parameter.grad = mean
