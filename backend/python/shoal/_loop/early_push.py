"""Pushes a piece's blocks while the backward pass of its last shard still runs.

A hook takes each parameter's gradient as soon as autograd has it. The script may yet change that, as with a second
`backward`, so each one is checksummed then and again at the shard's end. If one differs, the push must be retracted.
"""

import bisect
import contextlib
import functools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from shoal._loop.gradients import Layout, Piece, Segment, Term
from shoal._loop.tensors import hash_tensor
from shoal._native import BLOCK_VALUES

# This pushes a range of blocks, from segments that cover them. It returns False if they are not finite.
PushBlocks = Callable[[range, list[Segment]], bool]


def _checksum(values: Tensor) -> str | Tensor:
    """A GPU's checksum stays there, so that the backward pass need not wait for it."""
    return hash_tensor(values) if values.is_cpu else values.view(torch.int32).sum()


class EarlyPush:
    """`siblings` are the finished pieces that are added to the shard, in their order up the tree. None is changed."""

    def __init__(self, layout: Layout, parameters: Sequence[Tensor], siblings: list[Piece], push: PushBlocks) -> None:
        self._offsets = layout.offsets
        self._parameters = parameters
        self._siblings = siblings
        self._push = push
        self._is_finite = True
        self._checksums: dict[int, str | Tensor] = {}
        # The slots whose values are on their way from a GPU, each with the event that follows the copy.
        self._copying: deque[tuple[int, list[Term], torch.Event]] = deque()
        # What is to be added up for each slot that is in host memory.
        self._operands: dict[int, list[Term]] = {}
        # For each block at the start or the end of a slot, the number of its slots that are still missing.
        self._missing = Counter(block for slot in range(len(self._offsets) - 1) for block in self._edge_blocks(slot))

    def _edge_blocks(self, slot: int) -> set[int]:
        start, end = self._offsets[slot : slot + 2]
        return {start // BLOCK_VALUES, (end - 1) // BLOCK_VALUES} if end > start else set()

    @contextlib.contextmanager
    def hooks(self, weight: float) -> Iterator[None]:
        """Call `backward` in this context. `weight` is the shard's."""
        handles = [
            parameter.register_post_accumulate_grad_hook(functools.partial(self._take_gradient, slot, weight))  # type: ignore[no-untyped-call]
            for slot, parameter in enumerate(self._parameters)
            if slot not in self._checksums
        ]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    @torch.no_grad()
    def _take_gradient(self, slot: int, weight: float, parameter: Tensor) -> None:
        if slot not in self._checksums and parameter.grad is not None and not parameter.grad.is_sparse:
            term = Term(parameter.grad, weight)
            self._add_slot(slot, term)
            self._checksums[slot] = _checksum(term.values)
            self._push_copied(waits=False)

    def finish(self, last: Piece) -> bool | None:
        """Pushes the rest, with the shard's piece. Returns whether all is finite, or None if a gradient changed."""
        same = [slot in last and _checksum(last[slot].values) == early for slot, early in self._checksums.items()]
        if not all(same):
            return None
        for slot in reversed(range(len(self._offsets) - 1)):
            if slot not in self._checksums:
                self._add_slot(slot, last.get(slot))
        self._push_copied(waits=True)
        return self._is_finite

    def _add_slot(self, slot: int, term: Term | None) -> None:
        operands = [each for each in (term, *(piece.get(slot) for piece in self._siblings)) if each]
        device = next((each.values.device for each in operands if not each.values.is_cpu), None)
        if device is None:
            self._push_slot(slot, operands)
            return
        products = (each.values.to(device, non_blocking=True) * each.weight for each in operands)
        on_host = functools.reduce(Tensor.add_, products).to("cpu", non_blocking=True)
        self._copying.append((slot, [Term(on_host, 1.0)], torch.accelerator.current_stream(device).record_event()))

    def _push_copied(self, waits: bool) -> None:
        while self._copying and (waits or self._copying[0][2].query()):
            slot, operands, copied = self._copying.popleft()
            copied.synchronize()
            self._push_slot(slot, operands)

    def _push_slot(self, slot: int, operands: list[Term]) -> None:
        """Pushes the blocks that lacked only this slot."""
        self._operands[slot] = operands
        edges = self._edge_blocks(slot)
        self._missing.subtract(edges)
        if not edges or not self._is_finite:
            return
        first, last = min(edges), max(edges)
        blocks = range(first + bool(self._missing[first]), last + 1 - bool(self._missing[last]))
        if blocks:
            first_slot = bisect.bisect_right(self._offsets, blocks.start * BLOCK_VALUES) - 1
            end_slot = bisect.bisect_left(self._offsets, min(blocks.stop * BLOCK_VALUES, self._offsets[-1]))
            segments = [
                (self._offsets[each], term.array(), term.weight)
                for each in range(first_slot, end_slot)
                for term in self._operands.get(each, ())
            ]
            self._is_finite = self._push(blocks, segments)
